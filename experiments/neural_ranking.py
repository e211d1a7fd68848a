"""The self-assessment paper's ranking experiment, with neural fitted Q policies.

    python experiments/neural_ranking.py          # about 8 minutes

Each policy is learned on its own run of continuous wet-chicken under uniform actions, and scored on
that same run. Sets of 25 are ranked by J and by J − 3σJ, with all positions as equal starts. The
truth is a policy's long-run reward a step. A fit that does not converge is counted and replaced.
"""

import argparse
import json
import warnings
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

import torchup as tu
from torchup import neural
from torchup.domains import ContinuousWetChicken

RIVER = ContinuousWetChicken()
GAMMA, XI = 0.975, 3.0
STARTS = torch.arange(20.0)[:, None] + 0.5
BY_RETURN, BY_BOUND = "by J", "by J − 3σJ"


class Standardise(nn.Module):
    def forward(self, position: Tensor) -> Tensor:
        return (position - 10) / 5


def learned(steps: int, failures: list[int]) -> Iterator[neural.Fit]:
    for seed in count(1000 * steps):
        torch.manual_seed(seed)
        network = nn.Sequential(Standardise(), nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, 3))
        try:
            yield neural.solve(network, RIVER.sample(steps, seed=seed), gamma=GAMMA)
        except tu.ConvergenceError:
            failures.append(seed)


def one_set(fits: list[neural.Fit]) -> dict[str, Tensor]:
    """The mean true reward of the best 1, 2, ... policies under each ranking."""
    truth = torch.stack([RIVER.mean_reward(fit.policy) for fit in fits])
    ranking = neural.rank(fits, xi=XI, start_states=STARTS)
    orders = {BY_RETURN: ranking.returns.value.argsort(descending=True), BY_BOUND: ranking.order}
    sizes = torch.arange(1, len(fits) + 1)
    curves = {name: truth[order].cumsum(0) / sizes for name, order in orders.items()}
    cautious = torch.stack([RIVER.mean_reward(fit.greedy(xi=1)) for fit in fits])
    return curves | {"cautious": cautious}


def mean(rows: Tensor) -> tu.Estimate:
    return tu.Estimate(rows.mean(0), rows.std(0) / len(rows) ** 0.5)


def table(curves: dict[str, Tensor]) -> dict[str, tu.Estimate]:
    random, by_j, by_bound = (
        curves[BY_RETURN][:, -1],
        curves[BY_RETURN][:, 0],
        curves[BY_BOUND][:, 0],
    )
    columns = {
        "random pick": random,
        BY_RETURN: by_j,
        BY_BOUND: by_bound,
        "gain over J": by_bound - by_j,
        "gain over a random pick": by_bound - random,
        "gain of acting on Q − σQ": curves["cautious"].mean(1) - random,
    }
    return {name: mean(values) for name, values in columns.items()}


def draw(results: dict[int, dict[str, Tensor]]) -> Figure:
    figure = Figure(figsize=(8, 3), layout="constrained")
    panels = figure.subplots(1, len(results), squeeze=False, sharey=True)[0]
    for axes, (steps, curves) in zip(panels, results.items(), strict=True):
        for name, colour in ((BY_BOUND, "#0072b2"), (BY_RETURN, "#d55e00")):
            curve = mean(curves[name])
            best = range(1, len(curve.value) + 1)
            axes.errorbar(best, curve.value, curve.std, color=colour, label=name, elinewidth=0.6)
        axes.axhline(float(curve.value[-1]), color="grey", linestyle=":", label="random pick")
        axes.set(title=f"{steps:,} transitions", xlabel="policies picked")
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("true reward a step")
    panels[-1].legend(frameon=False, loc="lower right")
    return figure


def main(argv: list[str] | None = None) -> dict[int, dict[str, Any]]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="two sets of two policies")
    parser.add_argument("--out", type=Path, default=Path("runs/neural_ranking"))
    args = parser.parse_args(argv)
    sizes, sets, policies = ((200,), 2, 2) if args.quick else ((500, 2000), 12, 25)
    # Poor fits warn; finding them by their σ is the experiment.
    warnings.simplefilter("ignore", tu.TorchupWarning)
    results, summary = {}, {}
    for steps in sizes:
        failures: list[int] = []
        fits = learned(steps, failures)
        rows = [one_set(list(islice(fits, policies))) for _ in range(sets)]
        results[steps] = {name: torch.stack([row[name] for row in rows]) for name in rows[0]}
        print(f"{steps:,} transitions, {sets} sets, {len(failures)} fits did not converge")
        summary[steps] = {"failures": len(failures)}
        for name, each in table(results[steps]).items():
            print(f"  {name}: {each}", flush=True)
            summary[steps][name] = [float(each.value), float(each.std)]
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "results.json").write_text(json.dumps(summary, indent=1))
    draw(results).savefig(args.out / "neural-ranking.png", dpi=100)
    return summary


if __name__ == "__main__":
    main()
