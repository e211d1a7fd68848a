"""A folder of its own for each logged run."""

import re
from datetime import datetime
from itertools import count
from pathlib import Path

from torchup.io.files import PathLike, reporting

_LONGEST_WORD = 60


def new_folder(logdir: PathLike, *words: str) -> Path:
    """A folder under `logdir`, named by the words and the time, that no other run has."""
    safe = (re.sub(r"[^\w.=+-]+", "-", word).strip("-")[:_LONGEST_WORD] for word in words)
    name = "_".join([*safe, f"{datetime.now():%Y%m%d-%H%M%S}"])
    parent = Path(logdir).expanduser()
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
