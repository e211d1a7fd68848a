"""Finished cells on disk, one file each."""

import warnings
from pathlib import Path

import torch

from torchup import io
from torchup.errors import InputError, TorchupWarning
from torchup.sweeps.cell import Cell, CellResult

_KIND, _VERSION = "sweep cell", 1
_FIELDS = ("regret", "episode_return", "error")


def load(folder: Path, cell: Cell) -> CellResult | None:
    if not (path := folder / f"{cell.key}.safetensors").exists():
        return None
    try:
        saved = io.load_container(path, _KIND, _VERSION)
    except InputError as error:
        warnings.warn(f"This cell runs again: {error}", TorchupWarning, stacklevel=2)
        return None
    totals = tuple(saved.tensors["totals"].tolist())
    return CellResult(totals, **{name: saved.metadata[name] for name in _FIELDS})


def save(folder: Path, cell: Cell, outcome: CellResult) -> None:
    tensors = {"totals": torch.tensor(outcome.totals, dtype=torch.float64, device="cpu")}
    metadata = {name: getattr(outcome, name) for name in _FIELDS}
    metadata["cell"] = cell.labels | {"seed": cell.seed}
    io.save_container(folder / f"{cell.key}.safetensors", _KIND, _VERSION, tensors, metadata)
