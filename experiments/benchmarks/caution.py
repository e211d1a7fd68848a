"""Cautious and curious policies at 100,000 states, against quantecon's solve for the value alone.

A gain is that over the policy for ξ = 0: in J − 3σJ for ξ = 3, and in Σ μ(V + σV) for ξ = −1. Past
5,000 states, σV comes from probes, which are the same for both policies.
"""

import argparse
from typing import Any

import torchup as tu
from experiments.benchmarks import peers, problems
from experiments.benchmarks.measuring import median_time, print_header, print_row, seconds, timed
from experiments.benchmarks.problems import GAMMA

# quantecon's fastest, as the case `sparse` finds it.
SETTINGS = {"garnet": {"method": "mpi", "k": 10}, "grid": {"method": "mpi", "k": 100}}


def score(solution: tu.Solution, xi: float) -> float:
    if xi > 0:
        j = solution.expected_return()
        return float(j.value - xi * j.std)
    std = (solution if solution.has_exact_std else solution.probe_std(probes=32, seed=0)).v_std
    return float(solution.start @ (solution.v - xi * std))


def measure(kind: str, states: int, quick: bool) -> list[dict[str, Any]]:
    table = problems.branches(kind, states)
    model, peer = problems.given_model(table), peers.Quantecon(table)
    neutral = tu.solve(model, gamma=GAMMA)
    size = float(neutral.v.abs().max())
    theirs = median_time(lambda: peer.solve(SETTINGS[kind], size), quick)
    # The warm-up.
    tu.solve(model, gamma=GAMMA, xi=-1, max_iterations=1)
    rows = []
    for xi in (3, -1):
        time, found = timed(lambda xi=xi: tu.solve(model, gamma=GAMMA, xi=xi))
        gain = score(found, xi) - score(neutral, xi)
        print_row(
            kind,
            f"{model.n_states:,}",
            str(xi),
            seconds(time),
            f"{time / theirs:.0f}",
            f"{gain:+.3g}",
        )
        rows.append({"model": kind, "xi": xi, "ratio": time / theirs, "gain": gain})
    return rows


def main(argv: list[str] | None = None) -> list[dict[str, Any]]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kinds", nargs="+", choices=problems.KINDS, default=problems.KINDS)
    parser.add_argument("--states", type=int, default=100_000)
    parser.add_argument("--quick", action="store_true", help="16 states")
    options = parser.parse_args(argv)
    states = 16 if options.quick else options.states
    print_header("Model", "States", "ξ", "`solve`", "÷ quantecon", "Gain")
    return [row for kind in options.kinds for row in measure(kind, states, options.quick)]


if __name__ == "__main__":
    main()
