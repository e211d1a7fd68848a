"""The self-assessment paper's ranking experiment, with neural fitted Q policies.

    python experiments/neural_ranking.py          # about 2 minutes

Each policy is learned on its own run of continuous wet-chicken under uniform actions, and scored on
that same run. Every set of 25 from a pool is ranked by the corrected J and by J − 3σJ, with all
positions as equal starts. The truth is a policy's long-run reward a step. A fit that does not
converge is counted and replaced.
"""

import argparse
import json
import warnings
from collections.abc import Iterator
from functools import cache
from itertools import count, islice
from math import comb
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


def measured(fits: list[neural.Fit]) -> dict[str, Tensor]:
    """Each policy's two scores, its true reward, and that of acting on Q − σQ instead."""
    ranking = neural.rank(fits, xi=XI, start_states=STARTS, audit=False)
    return {
        BY_RETURN: ranking.returns.value,
        BY_BOUND: ranking.scores,
        "truth": torch.stack([RIVER.mean_reward(fit.policy) for fit in fits]),
        "cautious": torch.stack([RIVER.mean_reward(fit.greedy(xi=1)) for fit in fits]),
    }


def picks(scores: Tensor, truth: Tensor, size: int) -> Tensor:
    """The mean truth of the best 1, 2, ... by score, over all sets of `size` from the pool."""
    by_place = _shares(len(truth), size) @ truth[scores.argsort(descending=True)]
    return by_place.cumsum(0) / torch.arange(1, size + 1)


@cache
def _shares(n: int, size: int) -> Tensor:
    """(size, n): the share of sets whose j-th best is the pool's k-th best."""
    sets = comb(n, size)
    return torch.tensor(
        [
            [comb(k, j) * comb(n - 1 - k, size - 1 - j) / sets for k in range(n)]
            for j in range(size)
        ],
        dtype=torch.float64,
    )


def statistics(pool: dict[str, Tensor], size: int) -> dict[str, Tensor]:
    """Curves over the number of policies picked, whose first entries make the table."""
    truth = pool["truth"]
    by_j, by_bound = (picks(pool[name], truth, size) for name in (BY_RETURN, BY_BOUND))
    return {
        "random pick": truth.mean()[None],
        BY_RETURN: by_j,
        BY_BOUND: by_bound,
        "oracle": picks(truth, truth, size),
        "gain over J": by_bound - by_j,
        "gain over a random pick": by_bound - truth.mean(),
        "gain of acting on Q − σQ": (pool["cautious"] - truth).mean()[None],
    }


def with_errors(pool: dict[str, Tensor], size: int) -> dict[str, tu.Estimate]:
    """The sets overlap, so the standard errors come from redrawing the pool."""
    n = len(pool["truth"])
    redraws = torch.randint(n, (1000, n), generator=torch.Generator().manual_seed(0))
    again = [statistics({k: v[rows] for k, v in pool.items()}, size) for rows in redraws]
    return {
        name: tu.Estimate(value, torch.stack([each[name] for each in again]).std(0))
        for name, value in statistics(pool, size).items()
    }


def draw(results: dict[int, dict[str, tu.Estimate]]) -> Figure:
    figure = Figure(figsize=(8, 3), layout="constrained")
    panels = figure.subplots(1, len(results), squeeze=False, sharey=True)[0]
    for axes, (steps, curves) in zip(panels, results.items(), strict=True):
        for name, colour in ((BY_BOUND, "#0072b2"), (BY_RETURN, "#d55e00")):
            curve = curves[name]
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
    parser.add_argument("--quick", action="store_true", help="sets of two, from three policies")
    parser.add_argument("--pool", type=int, default=100, help="the number of policies")
    parser.add_argument("--out", type=Path, default=Path("runs/neural_ranking"))
    args = parser.parse_args(argv)
    sizes, policies, size = ((200,), 3, 2) if args.quick else ((500, 2000), args.pool, 25)
    # Poor fits warn; finding them by their σ is the experiment.
    warnings.simplefilter("ignore", tu.TorchupWarning)
    args.out.mkdir(parents=True, exist_ok=True)
    results, summary = {}, {}
    for steps in sizes:
        failures: list[int] = []
        pool = measured(list(islice(learned(steps, failures), policies)))
        torch.save(pool, args.out / f"pool-{steps}.pt")
        results[steps] = with_errors(pool, size)
        print(f"{steps:,} transitions, {policies} policies, {len(failures)} fits did not converge")
        summary[steps] = {"failures": len(failures)}
        for name, curve in results[steps].items():
            best = tu.Estimate(curve.value[0], curve.std[0])
            print(f"  {name}: {best}", flush=True)
            summary[steps][name] = [float(best.value), float(best.std)]
    (args.out / "results.json").write_text(json.dumps(summary, indent=1))
    draw(results).savefig(args.out / "neural-ranking.png", dpi=100)
    return summary


if __name__ == "__main__":
    main()
