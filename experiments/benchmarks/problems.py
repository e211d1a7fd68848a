"""The large models of the benchmarks: 4 actions, 5 successors, and γ = 0.99."""

from typing import NamedTuple

import torch
from torch import Tensor

import torchup as tu

GAMMA = 0.99
OBSERVATIONS = 20
KINDS = ("garnet", "grid")


class Branches(NamedTuple):
    """(S, A, 5), with each pair's successors in order."""

    successor: Tensor
    p: Tensor
    r: Tensor

    def index(self) -> tuple[Tensor, Tensor, Tensor]:
        """(E,) state, action and next state."""
        n_states, n_actions, _ = shape = self.successor.shape
        state = torch.arange(n_states, dtype=torch.int32)[:, None, None].expand(shape)
        action = torch.arange(n_actions, dtype=torch.int32)[:, None].expand(shape)
        return state.flatten(), action.flatten(), self.successor.flatten()


def branches(kind: str, states: int) -> Branches:
    """A garnet, which mixes fast, or the square grid nearest in size, which mixes slowly."""
    if kind == "garnet":
        domain = tu.domains.garnet(states=states, actions=4, successors=5)
    else:
        domain = tu.domains.grid(size=round(states**0.5))
    successor, order = domain.successor.int().sort(-1)
    return Branches(successor, *(x.gather(-1, order) for x in (domain.probability, domain.reward)))


def given_model(
    table: Branches, device: str = "cpu", dtype: torch.dtype = torch.float64
) -> tu.Model:
    """The true probabilities, as uncertain as 20 observations a pair leave them."""
    n_states, n_actions, _ = table.p.shape
    p, r = table.p.flatten().to(device, dtype), table.r.flatten()
    return tu.Model.from_entries(
        *table.index(), p, r, n_states=n_states, n_actions=n_actions, counts=OBSERVATIONS
    )


def log_statistics(table: Branches) -> tu.Statistics:
    """Those of a log with about 20 observations a pair, in which every transition occurs."""
    n_states, n_actions, _ = table.p.shape
    state, action, outcome = table.index()
    return tu.Statistics.from_entries(
        state=state,
        action=action,
        outcome=outcome,
        count=_counts(table).flatten(),
        reward_mean=table.r.flatten(),
        states=range(n_states),
        actions=range(n_actions),
    )


def observed(table: Branches) -> Branches:
    """With the frequencies of that log."""
    counts = _counts(table).double()
    return table._replace(p=counts / counts.sum(-1, keepdim=True))


def model_of(table: Branches, name: str) -> tu.Model:
    """The model "given", or that of the estimator "Empirical" or "Dirichlet" from that log."""
    if name == "given":
        return given_model(table)
    # A stronger prior would make the grid mix fast, and so the job easier than the peers'.
    estimator = tu.Empirical() if name == "Empirical" else tu.Dirichlet(0.01 / len(table.p))
    return tu.estimate(log_statistics(table), estimator, storage="sparse")


def _counts(table: Branches) -> Tensor:
    return (table.p * (OBSERVATIONS - 2)).long().add_(1)
