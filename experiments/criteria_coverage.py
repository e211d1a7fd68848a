"""How often the 95% intervals of a horizon and of the long-run average hold, on garnets.

    python experiments/criteria_coverage.py    # about half a minute

A cell is the coverage, and the median σ over the true spread of the error.
"""

import argparse
from collections import defaultdict

import torch

import torchup as tu

CRITERIA = {"Horizon 20": {"horizon": 20}, "Average": {"average": True}}
SIZES = (20, 100)


def main(argv: list[str] | None = None) -> dict[tuple[str, str, int], tuple[float, float]]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--logs", type=int, default=200, help="logs of each garnet and size")
    parser.add_argument("--garnets", type=int, default=5)
    parser.add_argument("--seed", type=int, default=7_000_000)
    args = parser.parse_args(argv)
    found = defaultdict(list)
    for seed in range(args.seed, args.seed + args.garnets):
        garnet = tu.domains.garnet(states=30, actions=4, successors=4, seed=seed)
        exact, uniform = garnet.model(), torch.full((30, 4), 0.25)
        for size in SIZES:
            data = tu.domains.sample_counts(
                garnet, logs=args.logs, steps=120 * size, seed=seed + size
            )
            models = tu.estimate_from_counts(*data, start=garnet.start)
            for name, criterion in CRITERIA.items():
                best = tu.solve(exact, **criterion).stated_policy
                for label, policy in (("random", uniform), ("optimal", best)):
                    truth = tu.evaluate(exact, policy, **criterion).expected_return().value
                    value, std = tu.evaluate(models, policy, **criterion).expected_return()
                    found[name, label, size].append(torch.stack([value - truth, std]))
    results = {}
    for key, parts in found.items():
        error, std = torch.cat(parts, 1)
        low, high = tu.Estimate(error, std).interval()
        results[key] = (
            float(((low <= 0) & (high >= 0)).double().mean()),
            float(std.median() / error.std()),
        )
    print("| Criterion: policy | " + " | ".join(f"{n} a pair" for n in SIZES) + " |\n|---|---|---|")
    for name, label in dict.fromkeys(key[:2] for key in results):
        cells = ("{:.3f} / {:.2f}".format(*results[name, label, size]) for size in SIZES)
        print(f"| {name}: {label} | " + " | ".join(cells) + " |")
    return results


if __name__ == "__main__":
    main()
