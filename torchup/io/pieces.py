"""Serve a large text file to duckdb in pieces, so that several threads can follow its episodes.

duckdb runs a query that looks at neighbouring rows on one thread, but runs several such queries
side by side. So that each row keeps its neighbours, pieces overlap. Every piece but the first
starts with the header, the file's first row and the row before its own, and every piece but the
last ends with the row after its own.
"""

import datetime
import io
import re
from pathlib import Path
from typing import Any

from fsspec import AbstractFileSystem

from torchup.io.limits import MAX_LINE_BYTES

Piece = tuple[Path, list[range]]


def cut(path: Path, n_pieces: int) -> list[Piece]:
    """The byte ranges of each piece, or none if the file has no plain rows to cut at.

    A cut inside a quoted cell leaves a quote open in the piece before it, which duckdb reports.
    """
    size = path.stat().st_size
    with path.open("rb") as file:
        lines = [file.readline(MAX_LINE_BYTES) for _ in range(2)]
        top, start = range(file.tell()), file.tell()
        pieces = []
        for i in range(1, n_pieces):
            file.seek(max(size * i // n_pieces, file.tell()))
            file.readline(MAX_LINE_BYTES)
            overlap = file.tell()
            lines += [file.readline(MAX_LINE_BYTES) for _ in range(2)]
            pieces.append((path, [top, range(start, file.tell())]))
            start = overlap
    return [*pieces, (path, [top, range(start, size)])] if all(map(_is_plain_row, lines)) else []


def _is_plain_row(line: bytes) -> bool:
    whole = line.endswith(b"\n") and b"\r" not in line[:-2] and line.count(b'"') % 2 == 0
    return whole and re.search(rb"[0-9A-Za-z]", line) is not None


class PieceFileSystem(AbstractFileSystem):
    """The paths piece://0, piece://1 and so on."""

    protocol = "piece"
    cachable = False

    def __init__(self) -> None:
        super().__init__()
        self._served: list[Piece] = []

    def add(self, piece: Piece) -> str:
        self._served.append(piece)
        return f"piece://{len(self._served) - 1}"

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        ranges = self._served[int(self._strip_protocol(path))][1]
        return {"name": path, "type": "file", "size": sum(map(len, ranges))}

    def modified(self, path: str) -> datetime.datetime:
        return datetime.datetime.fromtimestamp(0, datetime.UTC)

    def _open(self, path: str, *_: Any, **__: Any) -> "_PieceFile":
        return _PieceFile(*self._served[int(path)])


class _PieceFile(io.RawIOBase):
    def __init__(self, path: Path, ranges: list[range]) -> None:
        self._path, self._ranges, self._position = path, ranges, 0

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, sum(map(len, self._ranges)))[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        parts, skip = [], self._position
        left = size if size >= 0 else sum(map(len, self._ranges))
        with self._path.open("rb") as file:
            for span in self._ranges:
                if wanted := span[skip : skip + left]:
                    file.seek(wanted.start)
                    parts.append(file.read(len(wanted)))
                skip, left = max(skip - len(span), 0), left - len(wanted)
        self._position += sum(map(len, parts))
        return b"".join(parts)
