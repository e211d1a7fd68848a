"""Figures 3 to 6 of Hans, Duell and Udluft (2011): which score picks the best of 25 policies?

    python experiments/self_assessment.py [--quick]

Each policy is optimal for its own random log, and is scored on that log. Its true quality is its
exact mean reward over 1,000 steps.
"""

import argparse
import json
from pathlib import Path
from typing import NamedTuple

import torch
from matplotlib.figure import Figure
from torch import Tensor

import torchup as tu

GAMMA, ALPHA, XI = 0.975, 0.01, 3.0
POLICIES = 25
EVALUATION_STEPS = 1000
# Each domain with its reward_max.
DOMAINS = {"archery": 1.0, "wet-chicken": 19.0, "trap:slip=0.2": 10.0}
SIZES = (300, 500, 1000, 2000)
# Small batches stay in the processor's cache.
SETS_A_BATCH = 10
COLOURS = {
    "J": "#000000",
    "J_u, DUIPI": "#999999",
    "J_u, full": "#0072b2",
    "Bound": "#009e73",
    "Bound, floored": "#d55e00",
}
QUALITY_EDGES = (0.45, 0.35, 0.2)


class Outcome(NamedTuple):
    """The true quality and the scores of a setting's policies, each (sets, 25)."""

    quality: Tensor
    scores: dict[str, Tensor]

    def mean_of_best(self, name: str) -> Tensor:
        """(sets, 25) the mean quality of the m policies that a score ranks best."""
        order = self.scores[name].argsort(dim=-1, descending=True, stable=True)
        return self.quality.gather(-1, order).cumsum(-1) / torch.arange(1, POLICIES + 1)


def mean_reward(domain: tu.domains.Domain, policy: Tensor) -> Tensor:
    """(B,) the expected reward a step of (B, S, A) policies, run from the start without restart."""
    model, n = domain.model(), domain.n_states
    # One step of the chain, with an extra coordinate that adds up the rewards.
    step = policy.new_zeros(len(policy), n + 1, n + 1)
    step[:, :n, :n] = torch.einsum("bsa,sat->bst", policy, model.tensors()[0])
    step[:, :n, n] = (policy * model.mean_reward).sum(-1)
    step[:, n, n] = 1
    total = torch.linalg.matrix_power(step, EVALUATION_STEPS)[:, :n, n]
    return total @ domain.start / EVALUATION_STEPS


def assess(domain: tu.domains.Domain, reward_max: float, counts: tuple[Tensor, ...]) -> Outcome:
    visits, reward_mean, reward_ss = counts
    estimator = tu.Dirichlet(ALPHA, reward_max)
    model = tu.estimate_from_counts(visits, reward_mean, reward_ss, estimator)
    full = tu.solve(model, gamma=GAMMA)
    duipi = tu.evaluate(model, full.policy, gamma=GAMMA, method="duipi")
    # Three hits in three shots have no sample variance; this keeps them uncertain.
    wary = tu.estimate_from_counts(visits, reward_mean, reward_ss + reward_max**2, estimator)
    floored = tu.evaluate(wary, full.policy, gamma=GAMMA)
    scores = (
        tu.score(full, "return"),
        tu.score(duipi, "quantile", xi=XI),
        tu.score(full, "quantile", xi=XI),
        tu.score(full, "bound", xi=XI, start=domain.start),
        tu.score(floored, "bound", xi=XI, start=domain.start),
    )
    return Outcome(mean_reward(domain, full.policy), dict(zip(COLOURS, scores, strict=True)))


def run(name: str, size: int, sets: int, seed: int) -> Outcome:
    domain, parts = tu.domains.make(name), []
    seeds = torch.Generator().manual_seed(seed)
    for done in range(0, sets, SETS_A_BATCH):
        logs = min(SETS_A_BATCH, sets - done) * POLICIES
        own_seed = int(torch.randint(2**31, (), generator=seeds))
        counts = tu.domains.sample_counts(domain, logs=logs, steps=size, seed=own_seed)
        parts.append(assess(domain, DOMAINS[name], counts))
    quality = torch.cat([part.quality for part in parts]).view(sets, POLICIES)
    scores = {key: torch.cat([part.scores[key] for part in parts]) for key in COLOURS}
    return Outcome(quality, {key: each.view_as(quality) for key, each in scores.items()})


def mean_and_error(samples: Tensor) -> tuple[Tensor, Tensor]:
    return samples.mean(0), samples.std(0) / len(samples) ** 0.5


def summary(outcome: Outcome) -> dict[str, dict[str, float]]:
    """The true quality of a random pick, of each score's first pick, and of the best policy."""
    picks = {"Random": outcome.quality.mean(-1)}
    picks |= {name: outcome.mean_of_best(name)[:, 0] for name in outcome.scores}
    picks["Oracle"] = outcome.quality.amax(-1)
    return {
        name: dict(zip(("mean", "sem"), map(float, mean_and_error(quality)), strict=True))
        for name, quality in picks.items()
    }


def ranking_figure(outcomes: dict[int, Outcome], title: str) -> Figure:
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    selected = torch.arange(1, POLICIES + 1)
    panels = figure.subplots(1, len(outcomes), squeeze=False)[0]
    for axes, (size, outcome) in zip(panels, outcomes.items(), strict=True):
        for name, colour in COLOURS.items():
            mean, error = mean_and_error(outcome.mean_of_best(name))
            axes.plot(selected, mean, color=colour, lw=1.3, label=name)
            axes.fill_between(selected, mean - error, mean + error, color=colour, alpha=0.15, lw=0)
        axes.set_title(f"{size:,} observations", fontsize=10)
        axes.set(xlabel="policies selected", xticks=[1, 5, 10, 15, 20, 25])
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(title, x=0.01, ha="left", fontweight="bold")
    panels[0].set_ylabel("true mean reward a step")
    entries = panels[0].get_legend_handles_labels()
    figure.legend(*entries, loc="outside lower center", ncols=len(COLOURS), frameon=False)
    return figure


def histogram_figure(outcome: Outcome) -> Figure:
    """The paper's Figure 4: each score's distribution, for policies from good to bad."""
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    names = list(COLOURS)[:3]
    panels = figure.subplots(len(QUALITY_EDGES) + 1, len(names), sharex="col")
    edges = (torch.inf, *QUALITY_EDGES, -torch.inf)
    for column, name in enumerate(names):
        score = outcome.scores[name]
        limits = score.quantile(0.005).item(), score.quantile(0.995).item()
        panels[-1, column].set_xlabel(name)
        for axes, high, low in zip(panels[:, column], edges, edges[1:], strict=False):
            chosen = score[(outcome.quality > low) & (outcome.quality <= high)]
            axes.hist(chosen.numpy(), bins=50, range=limits, color=COLOURS[name])
            axes.spines[["top", "right", "left"]].set_visible(False)
            axes.set_yticks([])
            if column == 0:
                span = f"{max(low, 0):g} to {min(high, 0.5):g}"
                axes.set_ylabel(f"true {span}\n{len(chosen):,} policies", rotation=0, ha="right")
    return figure


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="4 sets of policies, at one size")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("runs/self-assessment"))
    options = parser.parse_args(argv)
    sets, sizes = (4, SIZES[:1]) if options.quick else (400, SIZES)
    options.out.mkdir(parents=True, exist_ok=True)

    columns = ["Domain", "Observations", "Random", *COLOURS, "Oracle"]
    print("| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|")
    results = []
    for name in DOMAINS:
        title, outcomes = name.partition(":")[0], {}
        for size in sizes:
            outcomes[size] = run(name, size, sets, options.seed * 10_000 + size)
            picks = summary(outcomes[size])
            results.append({"domain": title, "observations": size, "picks": picks})
            digits = 2 if title == "wet-chicken" else 3
            cells = [f"{p['mean']:.{digits}f} ± {p['sem']:.{digits}f}" for p in picks.values()]
            print(f"| {title} | {size:,} | " + " | ".join(cells) + " |", flush=True)
        ranking_figure(outcomes, title).savefig(options.out / f"{title}.png", dpi=90)
        if title == "archery":
            histogram_figure(outcomes[sizes[-1]]).savefig(options.out / "histograms.png", dpi=90)
    (options.out / "results.json").write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
