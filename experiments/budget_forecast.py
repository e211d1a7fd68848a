"""Gather data as `budget` advises, and set the σ that results beside its forecast.

    python experiments/budget_forecast.py     # about a minute

Each log is doubled in two ways: as advised, and with more of the old policy's data. The σ are
medians over the logs. "Error" is the root mean square distance of the estimate from the truth.
"""

import argparse
import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import torchup as tu
from torchup import domains

Subject = Callable[[tu.Model], tu.Solution | tu.Comparison]


def trial(
    domain: domains.Domain, logging: Any, subject: Subject, steps: int, seed: int
) -> list[float]:
    def assess(statistics: tu.Statistics) -> tu.Estimate:
        return tu.budget(subject(tu.estimate(statistics))).estimate

    log, more = (
        domains.sample(domain, steps=steps, policy=logging, seed=seed + k).statistics()
        for k in (0, 1)
    )
    plan = tu.budget(subject(tu.estimate(log)), observations=steps)
    advised = assess(
        log.merge(domains.sample_pairs(domain, plan.extra, seed=seed + 2).statistics())
    )
    logged = assess(log.merge(more))
    stds = plan.estimate.std, plan.std_after, advised.std, plan.std_after_logging, logged.std
    return [float(each) for each in (*stds, advised.value, logged.value)]


def study(name: str, steps: int, quantity: str, logs: int, seed: int) -> dict[str, float]:
    domain = domains.make(name)
    logging = [[0.2, 0.8]] * 6 if name == "river-swim" else domain.logging_policy
    options = {"gamma": domain.gamma, "start": domain.start}
    optimal = tu.solve(domain.model(), **options).policy

    def subject(model: tu.Model) -> tu.Solution | tu.Comparison:
        if quantity == "gain":
            return tu.compare(model, optimal, logging, **options)
        return tu.evaluate(model, optimal, **options)

    exact = subject(domain.model())
    truth = (exact.gain if quantity == "gain" else exact.expected_return()).value
    trials = [trial(domain, logging, subject, steps, seed + 3 * k) for k in range(logs)]
    before, forecast, advised, logged_forecast, logged, *values = torch.tensor(trials).T
    errors = [float((each - truth).square().mean().sqrt()) for each in values]
    return {
        "σ before": float(before.median()),
        "forecast": float(forecast.median()),
        "σ as advised": float(advised.median()),
        "σ ÷ forecast": float((advised / forecast).median()),
        "logs within 15%": float(((advised / forecast - 1).abs() <= 0.15).double().mean()),
        "forecast, old policy": float(logged_forecast.median()),
        "σ, old policy": float(logged.median()),
        "error as advised": errors[0],
        "error, old policy": errors[1],
    }


def main(argv: list[str] | None = None) -> dict[str, dict[str, float]]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--logs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=8_400_000)
    parser.add_argument("--out", type=Path, default=Path("runs/budget_forecast"))
    parser.add_argument("--quick", action="store_true", help="10 logs of one setting")
    args = parser.parse_args(argv)

    garnet = "garnet:states=50,actions=4"
    settings = [
        (garnet, 4000, "return"),
        (garnet, 1000, "return"),
        ("river-swim", 1000, "return"),
        ("river-swim", 10_000, "return"),
        ("archery", 2000, "return"),
        ("trap", 2000, "return"),
        ("wet-chicken-2d", 10_000, "gain"),
        ("icu-sepsis", 100_000, "gain"),
    ]
    results = {}
    for name, steps, quantity in settings[:1] if args.quick else settings:
        logs = 10 if args.quick else args.logs // 4 if name == "icu-sepsis" else args.logs
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", tu.TorchupWarning)
            row = study(name, steps, quantity, logs, args.seed)
        if not results:
            print("| Setting | " + " | ".join(row) + " |\n" + "|---" * (len(row) + 1) + "|")
        label = f"{name.partition(':')[0]}, {steps:,}: {quantity}"
        results[label] = row
        print(f"| {label} | " + " | ".join(f"{x:.3g}" for x in row.values()) + " |", flush=True)
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "results.json").write_text(json.dumps(results, indent=1))
    return results


if __name__ == "__main__":
    main()
