"""`solve`, σJ and probes on large sparse models, against quantecon and mdpsolver.

Each library and model gets a fresh process, whose peak memory includes its imports and making the
model. The peers race all their settings on the smallest model; each larger one keeps the faster.
"""

import argparse
import warnings
from typing import Any

import torchup as tu
from experiments.benchmarks import problems
from experiments.benchmarks.measuring import (
    check_agreement,
    in_fresh_process,
    medians,
    peak_memory,
    print_header,
    print_row,
    seconds,
    timed,
)
from experiments.benchmarks.problems import GAMMA

# mdpsolver takes nested Python lists, which take too long to build past this size.
LARGEST_FOR_MDPSOLVER = 100_000


def measure(kind: str, states: int, estimated: bool, quick: bool) -> dict[str, Any]:
    """Each timing starts from a model, or a solution, that has not done that job before."""
    if estimated:
        model = tu.estimate(problems.log_statistics(problems.branches(kind, states)))
    else:
        model = problems.given_model(problems.branches(kind, states))
    latest: list[tu.Solution] = []

    def run() -> tuple[float, float]:
        latest.clear()
        solving, solution = timed(lambda: tu.solve(model, gamma=GAMMA))
        latest.append(solution)
        return solving, timed(solution.expected_return)[0]

    solving, std = medians(run, quick, patience=6)
    (probes,) = medians(
        lambda: [timed(lambda: latest[0].probe_std(probes=16, seed=0))[0]], quick, 2
    )
    v, policy = latest[0].v, latest.pop().policy
    check_agreement("The backup", model.backup(v, GAMMA).amax(-1), v, 1e-12)
    result = {"solve": solving, "std": std, "probes": probes, "v": v.numpy()}
    if estimated:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", tu.TorchupWarning)
            result["compare"], comparison = timed(
                lambda: tu.compare(model, policy, "logged", gamma=GAMMA)
            )
        result["budget"], _ = timed(lambda: tu.budget(comparison, observations=10_000))
    return result | {"memory": peak_memory()}


def main(argv: list[str] | None = None) -> list[dict[str, Any]]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kinds", nargs="+", choices=problems.KINDS, default=problems.KINDS)
    parser.add_argument("--states", nargs="+", type=int, default=[10**4, 10**5, 10**6])
    parser.add_argument("--quick", action="store_true", help="500 states, all in this process")
    options = parser.parse_args(argv)
    from experiments.benchmarks import peers

    quick = options.quick
    call = (lambda job, *arguments: job(*arguments)) if quick else in_fresh_process
    print_header(
        *("Model", "States", "`solve`", "÷ quantecon", "÷ mdpsolver", "σJ ÷ `solve`"),
        *("16 probes ÷ `solve`", "Peak memory", "Notes"),
    )
    results = []
    for kind in options.kinds:
        settings = {
            peers.quantecon_race: peers.QUANTECON_ON_GRIDS if kind == "grid" else peers.QUANTECON,
            peers.mdpsolver_race: peers.MDPSOLVER,
        }
        for states in [500] if quick else sorted(options.states):
            given, races = call(measure, kind, states, False, quick), {}
            for name, race in (
                ("quantecon", peers.quantecon_race),
                ("mdpsolver", peers.mdpsolver_race),
            ):
                if name == "quantecon" or states <= LARGEST_FOR_MDPSOLVER:
                    races[name] = call(race, kind, states, given["v"], settings[race], quick)
                    settings[race] = races[name].settings[: max(1, len(settings[race]) // 3)]
            results.append(_report(kind, given, races))
            results.append(
                _report(f"{kind}, estimated", call(measure, kind, states, True, quick), {})
            )
    return results


def _report(name: str, result: dict[str, Any], races: dict[str, Any]) -> dict[str, Any]:
    states, solving = len(result.pop("v")), result["solve"]
    ratios = {peer: solving / race.seconds for peer, race in races.items()}
    notes = [f"`{job}` {seconds(result[job])}" for job in ("compare", "budget") if job in result]
    notes += [
        f"{peer} {' '.join(map(str, race.settings[0].values()))}: {seconds(race.seconds)}, "
        f"{race.memory:.2f} GB, off by {race.error:.0e}"
        for peer, race in races.items()
    ]
    print_row(
        *(name, f"{states:,}", seconds(solving)),
        *(f"{ratios[peer]:.2f}" if peer in ratios else "" for peer in ("quantecon", "mdpsolver")),
        *(f"{result[job] / solving:.2f}" for job in ("std", "probes")),
        *(f"{result['memory']:.2f} GB", "; ".join(notes)),
    )
    return {"model": name, "states": states} | result | ratios


if __name__ == "__main__":
    main()
