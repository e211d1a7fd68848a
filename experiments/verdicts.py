"""How often `compare` says `better`, where the new policy is no better and where it is.

    python experiments/verdicts.py     # learning.py has "learn"

In the "placebo" garnet all actions of a state have the same effect, so no policy beats another.
"""

import argparse
import json
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

import torchup as tu
from torchup import domains


def placebo(domain: domains.Domain) -> domains.Domain:
    tables = {name: getattr(domain, name) for name in ("successor", "probability", "reward")}
    return replace(domain, **{k: v[:, :1].expand_as(v).contiguous() for k, v in tables.items()})


def true_value(domain: domains.Domain, policy: Any) -> torch.Tensor:
    if isinstance(policy, str):
        policy = domain.logging_policy
    return tu.evaluate(domain.model(), policy, gamma=domain.gamma).expected_return().value


def trial(
    domain: domains.Domain, new: Any, old: Any, steps: int, logs: int, seed: int
) -> dict[str, float]:
    options = {"gamma": domain.gamma, "start": domain.start}
    counts = domains.sample_counts(domain, logs=logs, steps=steps, seed=seed)
    said = tu.compare(tu.estimate_from_counts(*counts), new, old, **options).direction
    gain = true_value(domain, new) - true_value(domain, old)
    return {
        "logs": len(said),
        "true gain": float(gain.mean()),
        "says better": float((said > 0).double().mean()),
        "wrongly": float(((said > 0) & (gain < 1e-9)).double().mean()),
    }


def main(argv: list[str] | None = None) -> dict[str, dict[str, float]]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--logs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=6_200_000)
    parser.add_argument("--out", type=Path, default=Path("runs/verdicts"))
    parser.add_argument("--quick", action="store_true", help="a few short logs")
    args = parser.parse_args(argv)

    river = domains.make("wet-chicken-2d")
    uniform = torch.full((50, 4), 0.25, dtype=torch.float64)
    garnet = replace(domains.garnet(states=50, actions=4, seed=args.seed), logging_policy=uniform)
    null, (first, second) = placebo(garnet), ([0] * 50, [1] * 50)
    best = tu.solve(garnet.model(), gamma=garnet.gamma).policy
    questions = {
        "wet-chicken-2d: its logging policy against logged": (
            river,
            river.logging_policy,
            "logged",
        ),
        "garnet: its logging policy against logged": (garnet, uniform, "logged"),
        "placebo: one action against another": (null, first, second),
        "garnet: the optimal policy against logged": (garnet, best, "logged"),
    }
    results = {}
    print("| Question | Steps | True gain | Says better | Wrongly |\n" + "|---" * 5 + "|")
    # Each question has its own range of seeds.
    for number, (name, question) in zip((0, 1, 2, 7), questions.items(), strict=True):
        for steps in (1000,) if args.quick else (1000, 10_000):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", tu.TorchupWarning)
                seed = args.seed + steps + 100_000 * number
                row = trial(*question, steps, 15 if args.quick else args.logs, seed)
            results[f"{name}, {steps}"] = row
            rates = f"{row['says better']:.3f} | {row['wrongly']:.3f}"
            print(f"| {name} | {steps:,} | {row['true gain']:+z.2f} | {rates} |", flush=True)
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "results.json").write_text(json.dumps(results, indent=1))
    return results


if __name__ == "__main__":
    main()
