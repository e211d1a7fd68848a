"""quantecon and mdpsolver on the large models. Building their input is not timed."""

from collections.abc import Callable
from typing import Any, NamedTuple

import mdpsolver
import numpy as np
from quantecon.markov import DiscreteDP
from scipy.sparse import csr_matrix

from experiments.benchmarks.measuring import AGREEMENT, check_agreement, medians, peak_memory, timed
from experiments.benchmarks.problems import GAMMA, branches

Setting = dict[str, Any]

QUANTECON = [{"method": "mpi", "k": k} for k in (2, 5, 10, 20, 50, 100)] + [{"method": "vi"}]
# Its policy iteration factors the matrix, which fills in completely on a garnet.
QUANTECON_ON_GRIDS = [*QUANTECON, {"method": "pi"}]
MDPSOLVER = [
    *({"algorithm": "mpi", "parIterLim": limit} for limit in (10, 100)),
    {"algorithm": "pi"},
]


class Race(NamedTuple):
    """A peer's settings from the fastest down, with the time and error of the fastest."""

    settings: list[Setting]
    seconds: float
    error: float
    memory: float


def quantecon_problem(kind: str, states: int) -> DiscreteDP:
    successor, p, r = (x.numpy() for x in branches(kind, states))
    n_states, n_actions, width = p.shape
    pairs = np.arange(n_states * n_actions)
    starts = np.arange(0, p.size + 1, width, dtype=np.int32)
    matrix = csr_matrix((p.ravel(), successor.ravel(), starts), (len(pairs), n_states))
    return DiscreteDP((p * r).sum(-1).ravel(), matrix, GAMMA, *np.divmod(pairs, n_actions))


def quantecon_race(
    kind: str, states: int, expected: np.ndarray, settings: list[Setting], quick: bool
) -> Race:
    """Also checks `expected`, by quantecon's own Bellman operator."""
    problem = quantecon_problem(kind, states)
    check_agreement("torchup's backup", problem.bellman_operator(expected), expected, 1e-12)
    # Compile before timing. The error of its values is at most half of epsilon.
    problem.solve("mpi", max_iter=1, k=1)
    epsilon = 2 * AGREEMENT * np.abs(expected).max()

    def solve(setting: Setting) -> tuple[float, Any]:
        return timed(lambda: problem.solve(epsilon=epsilon, max_iter=10**6, **setting).v)

    return _race("quantecon", solve, expected, settings, quick)


def mdpsolver_race(
    kind: str, states: int, expected: np.ndarray, settings: list[Setting], quick: bool
) -> Race:
    successor, p, r = branches(kind, states)
    lists = {
        "rewards": (p * r).sum(-1).tolist(),
        "tranMatProbs": p.tolist(),
        "tranMatColumns": successor.tolist(),
    }
    tolerance = AGREEMENT * np.abs(expected).max()

    def solve(setting: Setting) -> tuple[float, Any]:
        # A used model would start from its last answer.
        problem = mdpsolver.model()
        problem.mdp(discount=GAMMA, **lists)
        seconds, _ = timed(lambda: problem.solve(tolerance=tolerance, **setting))
        return seconds, problem.getValueVector()

    return _race("mdpsolver", solve, expected, settings, quick)


def _race(
    name: str,
    solve: Callable[[Setting], tuple[float, Any]],
    expected: np.ndarray,
    settings: list[Setting],
    quick: bool,
) -> Race:
    errors = {}

    def run(setting: Setting) -> float:
        seconds, v = solve(setting)
        errors[str(setting)] = check_agreement(f"{name} with {setting}", v, expected)
        return seconds

    order = sorted(settings, key=run) if len(settings) > 1 else settings
    (seconds,) = medians(lambda: [run(order[0])], quick)
    return Race(order, seconds, errors[str(order[0])], peak_memory())
