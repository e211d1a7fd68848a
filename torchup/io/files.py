"""Find input files, and write output files without losing anything."""

import glob
import gzip
import hashlib
import os
import secrets
import shutil
import stat
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from torchup.errors import InputError

PathLike = str | os.PathLike[str]


def expand(patterns: Iterable[PathLike]) -> list[Path]:
    """The files that paths and globs stand for. A file that exists is never taken as a glob."""
    paths: dict[Path, Path] = {}
    for pattern in patterns:
        literal = Path(pattern).expanduser()
        # Path.glob takes no absolute pattern.
        matches = (
            [literal]
            if os.path.exists(literal)  # noqa: PTH110 (false, not an error, for an unusable name)
            else sorted(map(Path, glob.glob(str(literal), recursive=True)))  # noqa: PTH207
        )
        if not matches:
            raise InputError(f"There is no file {os.fspath(pattern)}.")
        for path in matches:
            if path.resolve() in paths:
                raise InputError(f"{path} is named twice, so its rows would count twice.")
            paths[path.resolve()] = path
    return list(paths.values())


def leading_bytes(path: Path) -> bytes:
    """Enough of a file's start to tell its format."""
    with reporting("read", path), path.open("rb") as file:
        return file.read(256)


def is_gzipped(path: Path) -> bool:
    return leading_bytes(path).startswith(b"\x1f\x8b")


@contextmanager
def open_text(path: Path, name: str, encoding: str | None) -> Iterator[TextIO]:
    """A text file, plain or gzipped, without its byte-order mark. Messages call it `name`."""
    opener = gzip.open if is_gzipped(path) else open
    try:
        with reporting("read", name), opener(path, "rt", encoding=encoding or "utf-8-sig") as file:
            yield file
    except UnicodeError as error:
        raise InputError(
            f"{name} is not {encoding or 'UTF-8'} text. Name its encoding, as in --encoding "
            "cp1252 (Excel's CSV) or --encoding utf-16 (Excel's Unicode text, PowerShell), or "
            "save it as UTF-8."
        ) from error
    except (EOFError, zlib.error) as error:
        raise InputError(f"{name} is cut short or damaged: {error}.") from error


@contextmanager
def reporting(verb: str, path: PathLike) -> Iterator[None]:
    """Turn a failure of the file system into a message."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot {verb} {path}: {error.strerror or error}.") from error


def check_output(out: PathLike | None, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse an output path that is one of the inputs, by any name, or that cannot be written."""
    if out is None:
        return
    target = Path(out).expanduser()
    with reporting("write", out):
        if target.is_dir():
            raise InputError(f"{out} is a folder. Name a file to write.")
        if not target.resolve().parent.is_dir():
            raise InputError(f"Cannot write {out}: there is no folder {target.parent}.")
        if not target.is_file():
            return
        for path in (Path(path).expanduser() for path in inputs):
            if path.exists() and any(map(path.samefile, [target, *target.resolve().parents])):
                raise InputError(f"Writing {out} would overwrite the input {path}. Name another.")


def digest(path: Path) -> str | None:
    """The SHA-256 of a file, or of the files in a folder. A pipe has none."""
    files = (
        [file for file in sorted(path.rglob("*")) if file.is_file()] if path.is_dir() else [path]
    )
    if not all(file.is_file() for file in files):
        return None
    found = []
    for file in files:
        with reporting("read", file), file.open("rb") as stream:
            found.append(hashlib.file_digest(stream, "sha256").hexdigest())
    return hashlib.sha256("".join(found).encode()).hexdigest() if path.is_dir() else found[0]


@contextmanager
def locked(path: PathLike) -> Iterator[None]:
    """Wait until no other process holds this path's lock, which ends with its holder."""
    from filelock import FileLock

    check_output(path)
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        yield
        return
    with reporting("lock", path):
        (lock := FileLock(target.with_name(f".{target.name}.lock"))).acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only once the block has succeeded."""
    check_output(path)
    target = Path(path).expanduser()
    with reporting("write", path):
        if target.exists() and not target.is_file():
            # A pipe or a device is written to, never replaced.
            with tempfile.TemporaryDirectory() as folder:
                yield (temporary := Path(folder, target.name))
                with temporary.open("rb") as finished, target.open("wb") as stream:
                    shutil.copyfileobj(finished, stream)
            return
        target = target.resolve()
        temporary = target.with_name(f".partial-{secrets.token_hex(4)}{target.suffix}")
        temporary.touch(exist_ok=False)
        try:
            mode = (target if target.exists() else temporary).stat().st_mode
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            temporary.chmod(stat.S_IMODE(mode))
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
