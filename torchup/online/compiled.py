"""Hands agents to the compiled loops of `kernels`, the trials shared out among threads."""

import importlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from torchup.domains.domain import Domain
from torchup.errors import InputError, MissingExtraError, import_extra
from torchup.online.experience import TABLES
from torchup.online.trials import TabularTrials, Trajectory

if TYPE_CHECKING:
    from torchup.online.agent import Agent

World = tuple[np.ndarray, ...]

COUNTING, DUIPI, DUIPI_QM, FULL, AUTO = range(5)
# Starting a thread costs about as much as this many backups.
_WORTH_A_THREAD = 100_000
# With one share each, all threads would wait for the one that the system held up.
_SHARES_A_THREAD = 16


class Kernel(NamedTuple):
    """Which compiled planner stands for an agent's `plan`, and its constants."""

    kind: int
    xi: float = 0.0
    prior: float = 0.0
    unseen: float = 0.0
    unseen_std: float = 0.0
    certain_rewards: bool = False
    known_after: int = 0
    bonus: float = 0.0
    gamma: float = 0.0
    n_outcomes: int = 0
    sweeps: int = 0
    replan_every: int = 0


def decide(agent: "Agent") -> bool:
    """Whether the agent runs compiled. Asking for it where it cannot is an error."""
    if agent.compiled is not None and not agent.compiled:
        return False
    # A subclass may change what the kernels hard-code.
    built_in = type(agent).__module__.startswith(f"{__package__}.agents.")
    possible = built_in and agent._has_kernel and agent.q.is_cpu and agent.dtype == torch.float64
    if not possible and agent.compiled:
        raise InputError(
            "compiled=True needs the CPU, float64, and a built-in agent other than psrl or full "
            "with autodiff. Leave it out."
        )
    try:
        return possible and bool(import_extra("numba", "fast"))
    except MissingExtraError:
        if agent.compiled:
            raise
        return False


def plan(agent: "Agent") -> None:
    """The twin of `agent.plan()`."""
    _run(agent, 1, lambda kernels, kind: kernels.planner(kind), agent.steps)


def world_tables(domain: Domain) -> World:
    """A domain as the compiled loop reads it."""
    from torchup.online.agent import allowing_some

    allowed = domain.available
    if allowed is None:
        allowed = torch.ones_like(domain.terminated[..., 0])
    tables = (_cumulative(domain.probability), domain.successor, domain.reward, domain.terminated)
    world = (
        *(table.flatten(0, 1) for table in tables),
        _cumulative(domain.start),
        allowing_some(allowed).flatten(),
    )
    return tuple(table.contiguous().numpy() for table in world)


def advance(
    agent: "Agent", trials: TabularTrials, world: World, trajectory: Trajectory, stop: int
) -> None:
    """Act, step and observe until the agent has `stop` observations."""
    record = trials.state, trials.age, trajectory.totals, trajectory.moves, trajectory.rewards
    _run(
        agent,
        stop - agent.steps,
        lambda kernels, kind: kernels.explorer(kind),
        agent.steps,
        stop,
        trials.horizon,
        world,
        tuple(table.numpy() for table in record),
    )
    agent.steps = trials.steps = stop


def _cumulative(probability: torch.Tensor) -> torch.Tensor:
    total = probability.cumsum(-1)
    return total / total[..., -1:]


def _run(agent: "Agent", steps: int, choose: Callable[[Any, int], Any], *arguments: Any) -> None:
    kernel = agent._kernel()._replace(
        gamma=agent.gamma,
        n_outcomes=agent.n_states + agent.episodic,
        sweeps=agent.sweeps,
        replan_every=agent.replan_every,
    )
    loop = choose(importlib.import_module(f"{__package__}.kernels"), kernel.kind)
    # New tensors, as in the plain path: a table that the user has kept stays as it was.
    agent.q = agent.q.clone(memory_format=torch.contiguous_format)
    if agent.q_std is not None:
        agent.q_std = agent.q_std.clone(memory_format=torch.contiguous_format)
    q_std = torch.zeros_like(agent.q) if agent.q_std is None else agent.q_std
    seen = (getattr(agent.experience, name) for name in TABLES)
    outcome, *tables = (t.flatten(1, 2).numpy() for t in (*seen, agent.q, q_std, agent.available))
    # Unsigned indices spare the loops the test for negative ones.
    learners = (outcome.view(np.uint64), *tables, agent._draws.keys.numpy())

    def share(bounds: tuple[int, int]) -> None:
        loop(kernel, agent.n_actions, *bounds, learners, *arguments)

    backups = agent.q.numel() * agent.sweeps * steps
    threads = max(min(torch.get_num_threads(), agent.trials, backups // _WORTH_A_THREAD), 1)
    if threads == 1:
        share((0, agent.trials))
        return
    shares = min(_SHARES_A_THREAD * threads, agent.trials, backups // _WORTH_A_THREAD)
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(share, pairwise(agent.trials * i // shares for i in range(shares + 1))))
