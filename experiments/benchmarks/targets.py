"""The error bar's cost on garnets, as ratios to a peer's value alone. It takes about 3 minutes.

Each job alternates with its peer. quantecon runs its three best settings, and the fastest counts.
Both clocks are given: on a busy machine only that of the CPU, on one thread, can be trusted.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

import torchup as tu
from experiments.benchmarks import problems
from experiments.benchmarks.measuring import (
    check_agreement,
    in_fresh_process,
    peak_memory,
    print_header,
    print_row,
    seconds,
)
from experiments.benchmarks.problems import GAMMA

HORIZON, ACCURACY = 50, 1e-9
Job = Callable[[], Any]


def race(ours: Job, theirs: Sequence[Job], runs: int, prepare: Job = lambda: None) -> np.ndarray:
    """Median seconds by wall and CPU clock: ours, and the fastest of theirs."""
    times = np.empty((runs, 1 + len(theirs), 2))
    for run in times:
        prepare()
        for each, job in zip(run, (ours, *theirs), strict=True):
            start = time.perf_counter(), time.process_time()
            job()
            each[:] = np.subtract((time.perf_counter(), time.process_time()), start)
    median = np.median(times, 0)
    return np.array([median[0], median[1:].min(0)])


def soft(q: Tensor, p: Tensor, r: Tensor, policy: Any, gamma: Any, at_next: Any) -> Tensor:
    return (p * (r + gamma * at_next(q.logsumexp(-1)))).sum(-1)


def own_operator(states: int, runs: int) -> tuple[np.ndarray, float]:
    """The times, and the peak memory. The plain loop stops sooner, once a sweep moves Q by 1e-9."""
    table = problems.branches("garnet", states)
    model, successor, found = problems.given_model(table), table.successor.flatten().long(), {}

    def at_next(v: Tensor) -> Tensor:
        return v.index_select(0, successor).view(table.p.shape)

    def iterate() -> None:
        q, before = torch.zeros_like(table.p[..., 0]), table.p[..., 0]
        while (q - before).abs().max() > ACCURACY * q.abs().max():
            q, before = soft(q, table.p, table.r, None, GAMMA, at_next), q
        found["plain"] = q

    def ours() -> None:
        solution = tu.solve(model, gamma=GAMMA, operator=soft)
        found["ours"], _ = solution.q, solution.expected_return()

    times = race(ours, [iterate], runs)
    check_agreement("The plain loop", found["plain"], found["ours"], 1.01 * ACCURACY / (1 - GAMMA))
    return times, peak_memory()


def on_a_garnet(states: int, name: str, runs: int, all_jobs: bool) -> dict[str, np.ndarray]:
    threads = torch.get_num_threads()
    from quantecon.markov import backward_induction

    from experiments.benchmarks.peers import Quantecon

    table = problems.branches("garnet", states)
    model = problems.model_of(table, name)
    peer = Quantecon(table if name == "given" else problems.observed(table))
    # quantecon starts numba's OpenMP pool, which sets torch's number of threads too.
    torch.set_num_threads(threads)
    found, exact = (tu.solve(model, gamma=GAMMA, **each) for each in ({}, {"tolerance": 0}))
    check_agreement("The values", found.v, exact.v, ACCURACY)
    check_agreement("σJ", found.expected_return().std, exact.expected_return().std, 1e-3)
    size = float(exact.v.abs().max())
    theirs = [partial(peer.solve, {"method": "mpi", "k": k}, size) for k in (5, 10, 20)]
    if name == "given":
        check_agreement("quantecon", theirs[1]()[1], exact.v, ACCURACY)
    solve = partial(tu.solve, model, gamma=GAMMA)
    times = {"`solve` and σJ": race(lambda: solve().expected_return(), theirs, runs)}
    if all_jobs:
        times["`solve` at ξ = 3"] = race(partial(solve, xi=3), theirs, min(runs, 3))
        induction, solved = partial(backward_induction, peer.problem, HORIZON), []
        check_agreement("quantecon's steps", solve(horizon=HORIZON).v, induction()[0][:-1])
        times[f"`solve` at H = {HORIZON}"] = race(
            partial(solve, horizon=HORIZON), [induction], runs
        )
        times[f"σJ at H = {HORIZON}"] = race(
            lambda: solved.pop().expected_return(),
            [induction],
            runs,
            lambda: solved.append(solve(horizon=HORIZON)),
        )
    return times


def main(argv: list[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="100 states")
    quick, ratios = parser.parse_args(argv).quick, {}

    def report(work: str, times: np.ndarray) -> None:
        wall, cpu = times[0] / times[1]
        print_row(work, *map(seconds, times[:, 0]), f"{wall:.2f}", f"{cpu:.2f}")
        ratios[work] = wall

    print(f"Threads: {torch.get_num_threads()}\n")
    print_header("Work", "torchup", "Peer", "Ratio", "By CPU time")
    # A small model uses the kernels only once a larger one has loaded them, so that comes first.
    for states, runs in (
        {100: 1}.items() if quick else {10**4: 31, 10**3: 61, 10**5: 7, 10**6: 3}.items()
    ):
        for name in ("given", "Empirical"):
            all_jobs = name == "given" and states in (100, 10**5)
            for work, times in on_a_garnet(states, name, runs, all_jobs).items():
                report(f"{work}, {states:,} states, {name}", times)
    times, memory = own_operator(25, 1) if quick else in_fresh_process(own_operator, 50_000, 3)
    report(f"A soft operator and σJ, in {memory:.2f} GB", times)
    return ratios


if __name__ == "__main__":
    main()
