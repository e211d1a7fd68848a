"""A folder of its own for each logged run."""

import os
import re
from datetime import datetime
from itertools import count
from pathlib import Path

from torchup.errors import InputError
from torchup.io.files import PathLike, reporting

_LONGEST_WORD = 60


def local_folder(logdir: PathLike) -> Path:
    """Refuses an address such as s3://bucket, which would become a folder named `s3:`."""
    # A Path has folded the two slashes into one. A Windows drive has a single letter.
    if scheme := re.match(r"([A-Za-z][A-Za-z0-9+.-]+):[/\\]", os.fspath(logdir)):
        raise InputError(
            f"Cannot log to {scheme[1]}://, as the logs must go to a folder on this machine. "
            "Name one, and copy it there afterwards."
        )
    return Path(logdir).expanduser()


def new_folder(logdir: PathLike, *words: str) -> Path:
    """A folder under `logdir`, named by the words and the time, that no other run has."""
    safe = (re.sub(r"[^\w.=+-]+", "-", word).strip("-")[:_LONGEST_WORD] for word in words)
    name = "_".join([*safe, f"{datetime.now():%Y%m%d-%H%M%S}"])
    parent = local_folder(logdir)
    with reporting("make a folder in", logdir):
        parent.mkdir(parents=True, exist_ok=True)
        for attempt in count(1):
            folder = parent / (name if attempt == 1 else f"{name}-{attempt}")
            try:
                folder.mkdir()
                break
            except FileExistsError:
                continue
    return folder
