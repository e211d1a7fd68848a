"""How often 95% intervals hold the true value, and how wide they are.

    python experiments/calibration.py                  # everything; about 20 minutes
    python experiments/calibration.py --only small     # without ICU-Sepsis; about a minute

A cell is the coverage, and the median σ over the true spread of the error. The default is shown
beside DUIPI, the papers' Dirichlet prior and a bootstrap of the default estimate. For gains, a
second table counts the verdicts of `compare`.
"""

import argparse
import json
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import torchup as tu
from torchup import domains

METHODS = ("default", "DUIPI", "papers' prior", "bootstrap")
PRIOR = tu.Dirichlet(0.01)


@dataclass
class Row:
    """The errors and σ of each method, and the verdicts, for one quantity in one setting."""

    errors: dict[str, list[Tensor]] = field(default_factory=lambda: defaultdict(list))
    stds: dict[str, list[Tensor]] = field(default_factory=lambda: defaultdict(list))
    verdicts: list[tuple[str, float]] = field(default_factory=list)

    def add(self, method: str, estimate: tu.Estimate, truth: Tensor) -> None:
        self.errors[method].append((estimate.value - truth).flatten())
        self.stds[method].append(estimate.std.flatten())

    def summary(self, method: str) -> dict[str, float]:
        error, std = torch.cat(self.errors[method]), torch.cat(self.stds[method])
        spread = torch.cat(self.errors[method if method == "papers' prior" else "default"]).std()
        low, high = tu.Estimate(error, std).interval()
        coverage = ((low <= 0) & (high >= 0)).double().mean()
        return {
            "logs": len(std),
            "bias": float(error.mean()),
            "std": float(std.median()),
            "coverage": float(coverage),
            "ratio": float(std.median() / spread),
        }


def value_of(model: tu.Model, policy: Any, domain: domains.Domain) -> Tensor:
    return tu.score(tu.evaluate(model, policy, gamma=domain.gamma), "return", start=domain.start)


def resampled(count: Tensor, mean: Tensor, ss: Tensor, rng: torch.Generator) -> tuple[Tensor, ...]:
    """A Poisson bootstrap of the transitions. Here, a reward that varies is either 0 or 1."""
    count = torch.poisson(count.double(), rng)
    paid = torch.binomial(count, mean.clamp(0, 1), rng)
    return count, torch.where(ss > 1e-9, paid / count.clamp(min=1), mean)


def small_settings(seed: int, garnets: int) -> Iterator[tuple[str, Any, int, Any, dict[str, Any]]]:
    """Name, domain, steps, logging policy, and the policies to assess."""
    for per_pair in (5, 20, 100):
        for number in range(garnets):
            garnet = domains.garnet(states=50, actions=4, successors=4, seed=seed + number)
            weights = torch.empty(50, 4, dtype=torch.float64)
            weights.exponential_(generator=torch.Generator().manual_seed(seed + number))
            policies = {"random": weights / weights.sum(-1, keepdim=True), "optimal": None}
            yield f"Garnet, {per_pair} a pair", garnet, 200 * per_pair, None, policies
    river = domains.make("wet-chicken-2d")
    for steps in (1000, 10_000):
        swim = [[0.2, 0.8]] * 6
        yield f"RiverSwim, {steps:,}", domains.make("river-swim"), steps, swim, {"optimal": None}
    for steps in (1000, 10_000):
        policies = {"logging policy": river.logging_policy, "logged": "logged", "optimal": None}
        yield f"wet-chicken-2d, {steps:,}", river, steps, None, policies
    for name in ("archery", "trap", "wet-chicken", "grid:size=5", "deep-sea:size=4"):
        for steps in (500, 5000):
            yield f"{name}, {steps:,}", domains.make(name), steps, None, {"optimal": None}
    # These logs often miss the place where the optimal policy earns its reward.
    yield "wet-chicken, 200", domains.make("wet-chicken"), 200, None, {"optimal": None}
    yield "RiverSwim, 2,000 at random", domains.make("river-swim"), 2000, None, {"optimal": None}


def run_small(rows: dict[str, Row], args: argparse.Namespace) -> None:
    rng, garnets = torch.Generator().manual_seed(args.seed), 1 if args.quick else 5
    for number, (name, domain, steps, logging, policies) in enumerate(
        small_settings(args.seed, garnets)
    ):
        if args.quick and not 500 <= steps <= 1000:
            continue
        logs = args.logs // garnets if domain.name == "garnet" else args.logs
        data = domains.sample_counts(
            domain, logs=logs, steps=steps, policy=logging, seed=args.seed + number
        )
        fit = partial(tu.estimate_from_counts, start=domain.start)
        model, exact = fit(*data), domain.model()
        few = [column[: max(logs // 5, 2)] for column in data]
        optimal = tu.solve(exact, gamma=domain.gamma).policy
        policies = {label: optimal if each is None else each for label, each in policies.items()}
        drawn = defaultdict(list)
        for _ in range(2 * args.resamples):
            resample = fit(*resampled(*few, rng))
            for label, policy in policies.items():
                drawn[label].append(value_of(resample, policy, domain))
        with_prior = fit(*data, PRIOR)
        for label, policy in policies.items():
            truth = value_of(exact, domain.logging_policy if label == "logged" else policy, domain)
            row = rows[f"{name}: {label}"]
            assess = partial(tu.evaluate, policy=policy, gamma=domain.gamma)
            default = assess(model).expected_return()
            row.add("default", default, truth)
            row.add("DUIPI", assess(model, method="duipi").expected_return(), truth)
            row.add("papers' prior", assess(with_prior).expected_return(), truth)
            std = torch.stack(drawn[label]).std(0)
            row.add("bootstrap", tu.Estimate(default.value[: len(std)], std), truth)


def bootstrap(comparison: tu.Comparison, old: Any, resamples: int, seed: int) -> list[tu.Estimate]:
    """The two returns and the gain of a comparison, with the σ of a bootstrap."""
    data, rng = comparison.new.model.statistics, torch.Generator().manual_seed(seed)
    values = []
    for _ in range(resamples):
        count, mean = resampled(data.count, data.reward_mean, data.reward_ss, rng)
        index = {name: getattr(data, name) for name in ("state", "action", "outcome")}
        drawn = tu.Statistics.from_entries(
            **index, count=count, reward_mean=mean, states=data.states, actions=data.actions
        )
        model = tu.estimate(drawn, dead_ends="unknown")
        new_value, old_value = (
            tu.evaluate(model, policy, gamma=1).v @ comparison.new.start
            for policy in (comparison.new.policy, old)
        )
        values.append(torch.stack([new_value, old_value, new_value - old_value]))
    stds = torch.stack(values).std(0)
    return [tu.Estimate(e.value, std) for e, std in zip(parts(comparison), stds, strict=True)]


def parts(comparison: tu.Comparison) -> list[tu.Estimate]:
    return [comparison.new_return, comparison.old_return, comparison.gain]


def run_sepsis(rows: dict[str, Row], args: argparse.Namespace) -> None:
    domain = domains.make("icu-sepsis")
    exact, expert = domain.model(), domain.logging_policy
    optimal, expert_value = tu.solve(exact, gamma=1).policy, value_of(exact, expert, domain)
    optimal_value = value_of(exact, optimal, domain)
    labels = "optimal", "expert", "gain of the optimal policy"
    truths = optimal_value, expert_value, optimal_value - expert_value
    for episodes in args.episodes:
        for number in range(args.sepsis_logs):
            seed = args.seed + episodes + number
            log = domains.sample(domain, episodes=episodes, seed=seed)
            result = tu.compare(log, optimal, expert, gamma=1, seed=seed)
            again = partial(tu.compare, new=optimal, old=expert, gamma=1, start=result.new.start)
            found = {
                "default": parts(result),
                "DUIPI": parts(again(result.new.model, method="duipi")),
                "papers' prior": parts(again(result.new.model.statistics, estimator=PRIOR)),
            }
            if number < max(args.sepsis_logs // 10, 1):
                found["bootstrap"] = bootstrap(result, expert, args.resamples, seed)
            for place, label in enumerate(labels):
                row = rows[f"ICU-Sepsis, {episodes:,}: {label}"]
                for method, estimates in found.items():
                    row.add(method, estimates[place], truths[place])
            row.verdicts.append((result.verdict, float(truths[2])))


def count_verdicts(verdicts: list[tuple[str, float]]) -> dict[str, float]:
    logs = len(verdicts)
    return {
        "true gain": sum(gain for _, gain in verdicts) / logs,
        "says better": sum(said == "better" for said, _ in verdicts) / logs,
        "wrongly": sum(said == "better" and gain <= 0 for said, gain in verdicts) / logs,
    }


def main(argv: list[str] | None = None) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=("small", "icu-sepsis"))
    parser.add_argument("--logs", type=int, default=1000, help="logs a setting")
    parser.add_argument("--sepsis-logs", type=int, default=200)
    parser.add_argument("--episodes", type=int, nargs="+", default=[1000, 10_000, 100_000])
    parser.add_argument("--resamples", type=int, default=16, help="twice this in small domains")
    parser.add_argument("--seed", type=int, default=5_100_000)
    parser.add_argument("--out", type=Path, default=Path("runs/calibration"))
    parser.add_argument("--quick", action="store_true", help="a few logs of the smallest sizes")
    args = parser.parse_args(argv)
    if args.quick:
        args.logs, args.sepsis_logs, args.resamples, args.episodes = 40, 2, 2, [1000]

    rows: dict[str, Row] = defaultdict(Row)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tu.TorchupWarning)
        if args.only != "small":
            run_sepsis(rows, args)
        if args.only != "icu-sepsis":
            run_small(rows, args)

    results = {name: {m: row.summary(m) for m in METHODS} for name, row in rows.items()}
    print("| Setting | " + " | ".join(METHODS) + " |\n" + "|---" * 5 + "|")
    for name, cells in results.items():
        shown = (f"{cell['coverage']:.2f} / {cell['ratio']:.2g}" for cell in cells.values())
        print(f"| {name} | " + " | ".join(shown) + " |")
    verdicts = {name: count_verdicts(row.verdicts) for name, row in rows.items() if row.verdicts}
    if verdicts:
        print("\n| Setting | True gain | Says better | Wrongly |\n" + "|---" * 4 + "|")
    for name, counted in verdicts.items():
        print(f"| {name} | " + " | ".join(f"{value:.3f}" for value in counted.values()) + " |")
    args.out.mkdir(parents=True, exist_ok=True)
    output = {"intervals": results, "verdicts": verdicts}
    (args.out / f"{args.only or 'all'}.json").write_text(json.dumps(output, indent=1))
    return output


if __name__ == "__main__":
    main()
