"""`solve` and σJ together on large sparse models, against quantecon's value alone.

quantecon races all its settings up to 10,000 states, and the three fastest past that. Its runs
alternate with ours.
"""

import argparse
from collections.abc import Sequence
from typing import Any

import torchup as tu
from experiments.benchmarks import peers, problems
from experiments.benchmarks.measuring import (
    check_agreement,
    medians,
    print_header,
    print_row,
    seconds,
    timed,
)
from experiments.benchmarks.problems import GAMMA

RACED_STATES = 10_000
ESTIMATORS = ("given", "Dirichlet", "Empirical")


def solve(model: tu.Model) -> tuple[tu.Solution, tu.Estimate]:
    solution = tu.solve(model, gamma=GAMMA)
    return solution, solution.expected_return()


def measure(
    table: problems.Branches, names: Sequence[str], settings: list[peers.Setting], quick: bool
) -> dict[str, float]:
    """Seconds for these models, which share their frequencies, and for the peers.

    It puts the fastest of quantecon's `settings` first.
    """
    models = [problems.model_of(table, name) for name in names]
    given, states = names[0] == "given", len(table.p)
    peer = peers.Quantecon(table if given else problems.observed(table))
    for model in models:
        solution, _ = solve(model)
        best = model.backup(solution.v, GAMMA).amax(-1)
        check_agreement("The best Q", best, solution.v, peers.ACCURACY * (1 - GAMMA))
    v, size = solution.v, float(solution.v.abs().max())
    raced = slice(None if states <= RACED_STATES else 3)
    settings[raced] = peers.fastest(peer, settings[raced], size, 2 if states < 10**6 else 1)

    def run() -> list[float]:
        theirs, values = peer.solve(settings[0], size)
        if given:
            check_agreement("quantecon", values, v, peers.ACCURACY)
        return [theirs, *(timed(lambda model=model: solve(model))[0] for model in models)]

    times = dict(zip(["quantecon", *names], medians(run, quick), strict=True))
    if given and (quick or states == RACED_STATES):
        times["mdpsolver"] = peers.mdpsolver_time(table, v, quick)
    return times


def main(argv: list[str] | None = None) -> list[dict[str, Any]]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kinds", nargs="+", choices=problems.KINDS, default=problems.KINDS)
    parser.add_argument("--states", nargs="+", type=int, default=[10**3, 10**4, 10**5, 10**6])
    parser.add_argument("--quick", action="store_true", help="100 states")
    options = parser.parse_args(argv)
    quick, results = options.quick, []
    if not quick:
        # The warm-up. A small model uses the kernels only once they are loaded.
        solve(problems.given_model(problems.branches("garnet", RACED_STATES)))
    print_header("Model", "States", "`solve` and σJ", "quantecon", "Its k", "Ratio", "÷ mdpsolver")
    for kind in options.kinds:
        settings = [*peers.Quantecon.settings[-1 if quick else 0 :]]
        sizes = [100] if quick else sorted({RACED_STATES, *options.states})
        for states in sizes:
            table = problems.branches(kind, states)
            for names in (ESTIMATORS[:1], ESTIMATORS[1:]):
                times = measure(table, names, settings, quick)
                results += [_report(kind, len(table.p), name, times, settings[0]) for name in names]
    return results


def _report(
    kind: str, states: int, name: str, times: dict[str, float], setting: peers.Setting
) -> dict[str, Any]:
    ratios = {
        peer: times[name] / times[peer] for peer in ("quantecon", "mdpsolver") if peer in times
    }
    print_row(
        *(f"{kind}, {name}", f"{states:,}", seconds(times[name]), seconds(times["quantecon"])),
        *(str(setting["k"]), f"{ratios['quantecon']:.2f}"),
        f"{ratios['mdpsolver']:.2f}" if "mdpsolver" in ratios else "",
    )
    return {"model": f"{kind}, {name}", "states": states} | ratios


if __name__ == "__main__":
    main()
