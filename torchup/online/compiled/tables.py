"""What the compiled loops are given. They index these arrays without checks."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchup.domains.domain import Domain
from torchup.domains.environment import allowing_some
from torchup.numerics.compiling import loop

# These loops allocate nothing, so numba need not count the references to their arrays.
trial_loop = partial(loop, _nrt=False)
# On a small model, a call that hands over this many arrays would cost as much as its work.
inlined_loop = partial(trial_loop, forceinline=True)

COUNTING, DUIPI, DUIPI_QM, FULL, AUTO = range(5)
PAIR_FIGURES = range(11)
# Of a pair: its slots in use, the P of an unseen outcome, Σ P R, Σ P² σR² and 1 / (α₀ + 1).
USED, BASE, REWARD, NOISE, SCALE = PAIR_FIGURES[:5]
# For `auto`: its visits, its rewards' centred squares, its largest R, and three terms of a plan.
VISITS, SS, BEST, NEGLECT, UNSEEN, SPREAD = PAIR_FIGURES[5:]

# The (N, S·A, K) `TABLES` of an agent's experience, its (N, S·A) `q`, `q_std` and `available`, its
# (N, S) `ended_in`, and its (N,) random keys.
AgentTables = tuple[Tensor, ...]


class Constants(NamedTuple):
    """Which compiled planner stands for an agent's `plan`, and its settings."""

    kind: int
    gamma: float
    n_actions: int
    n_outcomes: int
    sweeps: int
    replan_every: int
    xi: float = 0.0
    prior: float = 0.0
    unseen: float = 0.0
    unseen_std: float = 0.0
    certain_rewards: bool = False
    known_after: int = 0
    bonus: float = 0.0
    low: float = 0.0
    high: float = 0.0
    ceiling: float = 0.0


def world_tables(domain: Domain) -> tuple[Tensor, ...]:
    """A domain, flat over the pairs. Without Gaussian rewards, their σ has no rows."""
    allowed = domain.available
    if allowed is None:
        allowed = torch.ones_like(domain.terminated[..., 0])
    std = domain.reward[:0] if domain.reward_std is None else domain.reward_std
    chances = _cumulative(domain.probability)
    branches = chances, domain.successor, domain.reward, std, domain.terminated
    world = (
        *(table.flatten(0, 1) for table in branches),
        _cumulative(domain.start),
        allowing_some(allowed).flatten(),
    )
    return tuple(table.contiguous() for table in world)


def scratch_shapes(c: Constants, tables: AgentTables) -> list[tuple[tuple[int, ...], Any]]:
    """The shape and dtype of each array that one running trial works in.

    The extra entry of the values, and row of the inverse, is the end of an episode: always 0.
    """
    _, n_pairs, width = tables[0].shape
    n_states = n_pairs // c.n_actions
    size = n_states if c.kind == FULL else 0
    shapes = [(n_pairs, width), (n_pairs, len(PAIR_FIGURES)), (n_states + 1,), (n_states + 1,)]
    shapes += [(size + 1, size), (size,), (size,)]
    return [*((shape, "float64") for shape in shapes), ((size,), "int64")]


def as_arrays(value: Any, convert: Callable[[Tensor], Any]) -> Any:
    """Nested tuples, with each tensor converted to an array that shares its memory."""
    if isinstance(value, tuple):
        return tuple(as_arrays(each, convert) for each in value)
    return convert(value) if isinstance(value, Tensor) else value


def _cumulative(probability: Tensor) -> Tensor:
    total = probability.cumsum(-1)
    return total / total[..., -1:]
