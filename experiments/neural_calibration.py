"""How honest a network's σJ is on continuous wet-chicken, beside a bootstrap.

    python experiments/neural_calibration.py          # about 2 minutes

Each log is one run under uniform actions, and each fit starts from its own random network. The
truth is the simulated return from position 0. The bootstrap redraws the log's rows and refits,
starting from the fitted network; it runs on the first log only.
"""

import argparse
import json
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

import torchup as tu
from torchup import neural
from torchup.domains import ContinuousWetChicken

RIVER = ContinuousWetChicken()
GAMMA = 0.95


class Standardise(nn.Module):
    def forward(self, position: Tensor) -> Tensor:
        return (position - 10) / 5


def network(seed: int, *widths: int) -> nn.Module:
    torch.manual_seed(seed)
    layers: list[nn.Module] = [Standardise()]
    for fan_in, width in zip((1, *widths), widths, strict=False):
        layers += [nn.Linear(fan_in, width), nn.Tanh()]
    return nn.Sequential(*layers, nn.Linear((1, *widths)[-1], 3))


def brakes_at(position: float) -> Callable[[Tensor], Tensor]:
    """Drifts, holds from 3 before `position`, and paddles after it; 15% of actions are random."""

    def policy(states: Tensor) -> Tensor:
        action = (states[:, 0] > position - 3).long() + (states[:, 0] > position)
        return 0.85 * nn.functional.one_hot(action, 3).double() + 0.05

    return policy


POLICY, OTHER = brakes_at(15), brakes_at(16)


def summary(estimates: list[tu.Estimate], truth: Tensor) -> dict[str, float]:
    every = tu.Estimate.stack(estimates)
    (value, std), (low, high) = every, every.interval()
    return {
        "logs": len(value),
        "truth": float(truth),
        "bias": float(value.mean() - truth),
        "bias error": float(value.std()) / len(value) ** 0.5,
        "error": float((value - truth).square().mean().sqrt()),
        "spread": float(value.std()),
        "median σ": float(std.median()),
        "σ / spread": float(std.median() / value.std()),
        "coverage": float(((low <= truth) & (truth <= high)).double().mean()),
    }


def beside_bootstrap(log: tu.Transitions, seed: int, refits: int) -> dict[str, float]:
    began = time.process_time()
    fit = neural.evaluate(network(seed, 16), log, POLICY, gamma=GAMMA)
    std = fit.expected_return(corrected=False).std
    fitted, start, values = time.process_time(), log.state[:1], []
    for _ in range(refits):
        redrawn = log[torch.randint(len(log), (len(log),))]
        refit = neural.evaluate(fit.network, redrawn, POLICY, gamma=GAMMA)
        values.append((refit.q(start) * POLICY(start)).sum())
    return {
        "sandwich σ": float(std),
        "bootstrap σ": float(torch.stack(values).std()),
        "fit and σ, seconds": fitted - began,
        "bootstrap, seconds": time.process_time() - fitted,
    }


def main(argv: list[str] | None = None) -> dict[str, dict[str, float]]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="a few short logs")
    parser.add_argument("--logs", type=int, default=100)
    parser.add_argument("--out", type=Path, default=Path("runs/neural_calibration"))
    args = parser.parse_args(argv)
    n_logs, steps, n_pairs, n_bootstrapped, refits, runs = (
        (10, 500, 2, 1, 2, 100) if args.quick else (args.logs, 2000, args.logs // 4, 1, 50, 20_000)
    )
    # Poor fits warn, and are counted like all others.
    warnings.simplefilter("ignore", tu.TorchupWarning)
    truth, other = (RIVER.simulate(p, gamma=GAMMA, runs=runs, steps=250) for p in (POLICY, OTHER))
    logs = [RIVER.sample(steps, seed=seed) for seed in range(n_logs)]
    results = {}

    def report(name: str, row: dict[str, float]) -> None:
        results[name] = row
        print(f"{name}:", ", ".join(f"{key} {value:.3g}" for key, value in row.items()), flush=True)

    def returns(name: str, *widths: int) -> None:
        corrected, own, flagged = [], [], 0
        for seed, log in enumerate(logs):
            fit = neural.evaluate(network(seed, *widths), log, POLICY, gamma=GAMMA)
            audit = tu.audit(log, fit)
            corrected.append(audit.estimate)
            own.append(fit.expected_return(corrected=False))
            flagged += bool(fit.cautions) or not audit.passed
        report(name, summary(corrected, truth.value) | {"flagged": flagged / len(logs)})
        report(f"{name}, uncorrected", summary(own, truth.value))

    print(f"Simulated return {truth}")
    returns("16 tanh", 16)
    returns("linear")
    gains = [
        neural.compare(network(seed, 16), log, OTHER, POLICY, gamma=GAMMA).gain
        for seed, log in enumerate(logs[:n_pairs])
    ]
    report("16 tanh, gain", summary(gains, other.value - truth.value))
    for seed in range(n_bootstrapped):
        report(f"log {seed}", beside_bootstrap(logs[seed], seed, refits))
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "results.json").write_text(json.dumps(results, indent=1))
    return results


if __name__ == "__main__":
    main()
