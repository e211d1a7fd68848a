"""quantecon and mdpsolver on the large models. Building their input is not timed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from quantecon.markov import DiscreteDP
from scipy.sparse import csr_matrix

from experiments.benchmarks.measuring import check_agreement, timed
from experiments.benchmarks.problems import GAMMA, Branches

Setting = dict[str, Any]
# What a peer is asked for, relative to the largest value.
ACCURACY = 1e-9


class Quantecon:
    """Its policy iteration is left out: it factors the matrix, which fills in on a garnet."""

    settings = tuple({"method": "mpi", "k": k} for k in (2, 5, 10, 20, 50, 100, 200))

    def __init__(self, table: Branches) -> None:
        successor, p, r = (x.numpy() for x in table)
        n_states, n_actions, width = p.shape
        pairs = np.arange(n_states * n_actions)
        starts = np.arange(0, p.size + 1, width, dtype=np.int32)
        matrix = csr_matrix((p.ravel(), successor.ravel(), starts), (len(pairs), n_states))
        rewards = (p * r).sum(-1).ravel()
        self.problem = DiscreteDP(rewards, matrix, GAMMA, *np.divmod(pairs, n_actions))
        # It compiles on its first call.
        self.problem.solve("mpi", max_iter=1, k=1)

    def solve(self, setting: Setting, size: float) -> tuple[float, Any]:
        """The time and the values, whose error is at most half of epsilon."""
        epsilon = 2 * ACCURACY * size
        return timed(lambda: self.problem.solve(epsilon=epsilon, max_iter=10**6, **setting).v)


class Mdpsolver:
    settings = (*({"algorithm": "mpi", "parIterLim": k} for k in (10, 100)), {"algorithm": "pi"})

    def __init__(self, table: Branches) -> None:
        self._lists = {
            "rewards": (table.p * table.r).sum(-1).tolist(),
            "tranMatProbs": table.p.tolist(),
            "tranMatColumns": table.successor.tolist(),
        }

    def solve(self, setting: Setting, size: float, parallel: bool = True) -> tuple[float, Any]:
        import mdpsolver

        # A used model would start from its last answer.
        problem = mdpsolver.model()
        problem.mdp(discount=GAMMA, **self._lists)
        options = {"tolerance": ACCURACY * size, "parallel": parallel, **setting}
        return timed(lambda: problem.solve(**options))[0], problem.getValueVector()


def fastest(peer: Quantecon, settings: Sequence[Setting], size: float, runs: int) -> list[Setting]:
    """The settings from the fastest down, each by the best of so many runs."""
    if len(settings) == 1:
        return [*settings]
    return sorted(settings, key=lambda each: min(peer.solve(each, size)[0] for _ in range(runs)))


def mdpsolver_time(table: Branches, expected: Any, quick: bool) -> float:
    """With its fastest setting. Its threads crawl on a busy machine, so `quick` uses none."""
    peer, times = Mdpsolver(table), []
    for setting in peer.settings[: 1 if quick else None]:
        seconds, v = peer.solve(setting, float(expected.abs().max()), parallel=not quick)
        check_agreement("mdpsolver", v, expected, ACCURACY)
        times.append(seconds)
    return min(times)
