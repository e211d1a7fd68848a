"""Versioned safetensors files with JSON metadata. Nothing in them is ever unpickled."""

import json
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from torchup.data.labels import plain_label
from torchup.errors import InputError
from torchup.io.files import PathLike, atomic_write, leading_bytes


@dataclass(frozen=True)
class Container:
    """What a file holds. The tensors are on the CPU."""

    version: int
    tensors: dict[str, Tensor]
    metadata: dict[str, Any]


def is_container(path: Path) -> bool:
    """Whether a file is named as a safetensors file, or starts as one: a length, then JSON."""
    if not path.is_file():
        return False
    return path.suffix.lower() == ".safetensors" or leading_bytes(path)[4:9] == b"\0\0\0\0{"


def save_container(
    path: PathLike,
    kind: str,
    version: int,
    tensors: Mapping[str, Tensor],
    metadata: Mapping[str, Any],
) -> None:
    """Write tensors and JSON metadata atomically, as version `version` of the format `kind`."""
    from safetensors import SafetensorError
    from safetensors.torch import save_file

    # safetensors refuses views and tensors that share memory.
    stored = {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    text = json.dumps(metadata, sort_keys=True)
    header = {
        "torchup.kind": kind,
        "torchup.version": str(version),
        "torchup.metadata": text,
        "torchup.crc32": _checksum(text, stored),
    }
    with atomic_write(path) as temporary:
        try:
            save_file(stored, temporary, header)
        except SafetensorError as error:
            raise InputError(f"Cannot write {path}: {error}") from error


def load_container(path: PathLike, kind: str, version: int) -> Container:
    """Read a file of the format `kind`. `version` is the newest that the caller understands."""
    from safetensors import SafetensorError, safe_open

    file = Path(path).expanduser()
    start = leading_bytes(file)
    try:
        with safe_open(file, "pt", device="cpu") as stored:
            header = stored.metadata() or {}
            found = _check_format(path, header, kind, version)
            # A copy outlives the file, which an update replaces.
            tensors = {name: stored.get_tensor(name).clone() for name in list(stored.keys())}
    except SafetensorError as error:
        if len(start) > 8 and start[4:9] != b"\0\0\0\0{":
            raise InputError(f"{path} is not a torchup {kind} file.") from error
        raise InputError(f"{path} is cut short or damaged: {error}") from error
    text = header.get("torchup.metadata", "")
    if header.get("torchup.crc32") != _checksum(text, tensors):
        raise InputError(f"{path} is damaged: its content does not match its checksum.")
    return Container(found, tensors, json.loads(text))


def labels_to_json(labels: Iterable[Any]) -> list[Any]:
    """Labels as JSON values. A tuple becomes a list, and anything unusual its text."""

    def convert(label: Any) -> Any:
        if isinstance(label, tuple):
            return list(map(convert, label))
        return label if isinstance(label, str | int | float) else str(label)

    return [convert(plain_label(label)) for label in labels]


def labels_from_json(values: Iterable[Any]) -> list[Any]:
    """The inverse of `labels_to_json`."""
    return [tuple(labels_from_json(v)) if isinstance(v, list) else v for v in values]


def _check_format(path: PathLike, header: Mapping[str, str], kind: str, newest: int) -> int:
    found, version = header.get("torchup.kind"), header.get("torchup.version", "")
    if found is None or not version.isdecimal():
        raise InputError(f"{path} is a safetensors file, but not a torchup {kind} file.")
    if found != kind:
        raise InputError(f"{path} is a torchup {found} file, not a {kind} file.")
    if int(version) > newest:
        raise InputError(
            f"{path} has format version {version}, but this torchup reads up to version {newest}. "
            "It was written by a newer torchup: upgrade to read it."
        )
    return int(version)


def _checksum(text: str, tensors: Mapping[str, Tensor]) -> str:
    total = zlib.crc32(text.encode())
    for name in sorted(tensors):
        if tensors[name].numel():
            total = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, total)
    return f"{total:08x}"
