"""The peak memory and the times of a whole analysis, on a model estimated for a million states.

Each model gets a fresh process, whose peak includes its imports and making the log's statistics.
"""

import argparse
import warnings
from collections.abc import Callable
from typing import Any

import torchup as tu
from experiments.benchmarks import problems
from experiments.benchmarks.measuring import (
    in_fresh_process,
    peak_memory,
    print_header,
    print_row,
    seconds,
    timed,
)
from experiments.benchmarks.problems import GAMMA

JOBS = ("`estimate`", "`solve`", "16 probes", "`compare`", "`budget`")


def measure(kind: str, states: int) -> list[tuple[float, float]]:
    """The seconds of each job, and the peak memory after it. All results are kept to the end."""
    figures = []

    def run(job: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        time, result = timed(lambda: job(*arguments, **options))
        figures.append((time, peak_memory()))
        return result

    model = run(tu.estimate, problems.log_statistics(problems.branches(kind, states)))
    solution = run(tu.solve, model, gamma=GAMMA)
    _probed = run(solution.probe_std, probes=16, seed=0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tu.TorchupWarning)
        comparison = run(tu.compare, model, solution.policy, "logged", gamma=GAMMA)
    run(tu.budget, comparison, observations=10_000)
    return figures


def main(argv: list[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kinds", nargs="+", choices=problems.KINDS, default=problems.KINDS)
    parser.add_argument("--quick", action="store_true", help="100 states, in this process")
    options = parser.parse_args(argv)
    print_header("Model", *JOBS)
    peaks = {}
    for kind in options.kinds:
        figures = measure(kind, 100) if options.quick else in_fresh_process(measure, kind, 10**6)
        print_row(kind, *(f"{seconds(time)}, {peak:.2f} GB" for time, peak in figures))
        peaks[kind] = figures[-1][1]
    return peaks


if __name__ == "__main__":
    main()
