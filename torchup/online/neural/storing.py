"""A trial of the neural agent as tensors, and as a log."""

import numpy as np
import torch
from torch import Tensor

from torchup.data.transitions import Transitions
from torchup.errors import InputError
from torchup.online import formats
from torchup.online.neural.cells import NO_CELL
from torchup.online.neural.memory import NO_ACTION
from torchup.online.neural.planning import Plan
from torchup.online.neural.trial import Trial

_OF_CELLS = ("centres", "low", "high", "radius")
_OF_TRIAL = (
    *("visits", "origin", "width", "largest_return", "scale", "recent_return", "unplanned"),
    "ended",
)


def state_of(trial: Trial) -> dict[str, Tensor]:
    """All that the trial has learned, without copies."""
    arrays = {name: getattr(trial, name) for name in _OF_TRIAL}
    arrays |= {f"cells.{name}": getattr(trial.cells, name) for name in _OF_CELLS}
    arrays |= {f"plan.{name}": table for name, table in trial.plan._asdict().items()}
    arrays |= {f"memory.{name}": trial.memory[name] for name in trial.memory.names}
    tensors = {name: torch.from_numpy(np.asarray(array)) for name, array in arrays.items()}
    return tensors | formats.prefixed("network", trial.regressor.tensors())


def restore(trial: Trial, saved: dict[str, Tensor]) -> None:
    """Put the trial where `state_of` found it."""
    own, stored = trial.regressor.tensors(), formats.group_of("network", saved)
    if {k: x.shape for k, x in own.items()} != {k: x.shape for k, x in stored.items()}:
        raise InputError("The network does not have the layers of the saved one.")
    for name, tensor in own.items():
        formats.fill(tensor, stored[name])
    trial.memory.resize(len(saved["memory.cell"]))
    for name in trial.memory.names:
        formats.fill(torch.from_numpy(trial.memory[name]), saved[f"memory.{name}"])
    for owner, prefix, names in ((trial, "", _OF_TRIAL), (trial.cells, "cells.", _OF_CELLS)):
        for name in names:
            tensor = saved[prefix + name]
            setattr(owner, name, tensor.numpy().copy() if tensor.ndim else tensor.item())
    trial.plan = Plan(*(saved[f"plan.{name}"].numpy().copy() for name in Plan._fields))


def transitions(trial: Trial, shape: tuple[int, ...]) -> Transitions:
    memory, rows = trial.memory, trial.memory.rows()
    states = memory["observation"].reshape(-1, *shape)
    terminated, ended = memory["cell"][rows + 1] == NO_CELL, memory["action"][rows + 1] == NO_ACTION
    ended[-1:] = trial.ended
    return Transitions(
        *(states[rows], memory["action"][rows], memory["reward"][rows], states[rows + 1]),
        terminated=terminated,
        truncated=ended & ~terminated,
        episode=ended.cumsum() - ended,
        n_actions=trial.visits.shape[1],
    )
