"""Finished cells on disk, one file each."""

import warnings
from pathlib import Path

import torch

from torchup import io
from torchup.errors import InputError, TorchupWarning
from torchup.io.files import reporting
from torchup.sweeps.cell import Cell, CellResult

_KIND, _VERSION = "sweep cell", 1
_FIELDS = ("regret", "episode_return", "error")


class Store:
    def __init__(self, logdir: Path) -> None:
        self._folder = logdir / "cells"
        with reporting("make a folder in", logdir):
            self._folder.mkdir(parents=True, exist_ok=True)

    def load(self, cell: Cell) -> CellResult | None:
        if not (path := self._path(cell)).exists():
            return None
        try:
            saved = io.load_container(path, _KIND, _VERSION)
        except InputError as error:
            warnings.warn(f"This cell runs again: {error}", TorchupWarning, stacklevel=2)
            return None
        totals = tuple(saved.tensors["totals"].tolist())
        return CellResult(totals, **{name: saved.metadata[name] for name in _FIELDS})

    def save(self, cell: Cell, outcome: CellResult) -> None:
        totals = torch.tensor(outcome.totals, dtype=torch.float64, device="cpu")
        metadata = {name: getattr(outcome, name) for name in _FIELDS}
        metadata["cell"] = cell.labels | {"seed": cell.seed}
        io.save_container(self._path(cell), _KIND, _VERSION, {"totals": totals}, metadata)

    def _path(self, cell: Cell) -> Path:
        return self._folder / f"{cell.key}.safetensors"
