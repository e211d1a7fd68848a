"""A trial of the neural agent as tensors, and as a log."""

import numpy as np
import torch
from torch import Tensor, nn

from torchup.data.transitions import Transitions
from torchup.errors import InputError
from torchup.learners.network import DefaultNetwork
from torchup.online import formats
from torchup.online.neural.cells import NO_CELL
from torchup.online.neural.memory import NO_ACTION
from torchup.online.neural.planning import Plan
from torchup.online.neural.trial import Trial

_OF_CELLS = ("centres", "low", "high", "radius")
_OF_TRIAL = (
    *("visits", "origin", "width", "input_range", "largest_return", "scale"),
    *("recent_return", "unplanned", "ceiling", "ended"),
)


def state_of(trial: Trial) -> dict[str, Tensor]:
    """All that the trial has learned, without copies."""
    arrays = {name: getattr(trial, name) for name in _OF_TRIAL}
    arrays |= {f"cells.{name}": getattr(trial.cells, name) for name in _OF_CELLS}
    arrays |= {f"plan.{name}": table for name, table in trial.plan._asdict().items()}
    arrays |= {f"memory.{name}": trial.memory[name] for name in trial.memory.names}
    tensors = {name: torch.from_numpy(np.asarray(array)) for name, array in arrays.items()}
    return tensors | formats.prefixed("network", trial.network.state_dict())


def restore(trial: Trial, saved: dict[str, Tensor]) -> None:
    """Put the trial where `state_of` found it."""
    if "plan.spread" in saved:
        saved = _from_version_2(saved)
    stored = formats.group_of("network", saved)
    if isinstance(trial.network, DefaultNetwork) and "1.weight" in stored:
        # The default network of version 2 stays with its agent.
        first, second, last = trial.network.layers
        trial.network = nn.Sequential(nn.Flatten(), first, nn.ReLU(), second, nn.ReLU(), last)
    own = trial.network.state_dict()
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


def _from_version_2(saved: dict[str, Tensor]) -> dict[str, Tensor]:
    """It kept Adam's moments, values in units of `scale`, and σQ without its prior."""
    visits = saved["visits"][: len(saved["plan.tried"])] * saved["plan.tried"]
    std = (0.05 / (0.05 + visits.sqrt())).hypot(saved["plan.spread"])
    unscaled = {name: saved[name] for name in ("plan.level", "plan.correction", "memory.target")}
    weights = formats.group_of("module", formats.group_of("network", saved))
    return (
        {name: x for name, x in saved.items() if not name.startswith("network.")}
        | formats.prefixed("network", weights)
        | {name: saved["scale"] * x for name, x in (unscaled | {"plan.std": std}).items()}
        | {"ceiling": std.new_tensor(0.0), "input_range": std.new_tensor(5.0)}
    )


def transitions(trial: Trial) -> Transitions:
    memory, rows = trial.memory, trial.memory.rows()
    states = memory["observation"].reshape(-1, *trial.shape)
    terminated, ended = memory["cell"][rows + 1] == NO_CELL, memory["action"][rows + 1] == NO_ACTION
    ended[-1:] = trial.ended
    return Transitions(
        *(states[rows], memory["action"][rows], memory["reward"][rows], states[rows + 1]),
        terminated=terminated,
        truncated=ended & ~terminated,
        episode=ended.cumsum() - ended,
        n_actions=trial.visits.shape[1],
    )
