"""How often the corrected intervals of networks hold, in environments with vector states.

    python -m experiments.neural_coverage               # about 35 minutes
    python -m experiments.neural_coverage --practice    # the problems that chose the constants

Each log gets its own random network. Returns start from 200 fixed states, and the truth is
simulated from the same. A run that is stopped goes on from its finished logs.
"""

import argparse
import json
import time
import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

import torchup as tu
from experiments import neural_practice as practice
from experiments import neural_worlds as worlds
from torchup import neural

WIDTHS, TRAINING = (24, 24), neural.Training(adam_steps=500, learning_rate=0.02)


@dataclass(frozen=True)
class Study:
    """With `compared`, the policy is also compared with "logged". `repeats` is for the truth."""

    world: worlds.World
    logging: worlds.Policy
    policy: worlds.Policy | str
    episodes: int
    steps: int
    repeats: int
    compared: bool = False

    @cached_property
    def starts(self) -> torch.Tensor:
        torch.manual_seed(999)
        return self.world.start(200)

    @cached_property
    def truth(self) -> tu.Estimate:
        return self.world.truth(self.policy, self.starts, self.repeats)

    @cached_property
    def logging_truth(self) -> tu.Estimate:
        return self.world.truth(self.logging, self.starts, self.repeats // 4)

    def log(self, seed: int) -> tu.Transitions:
        return self.world.log(self.logging, self.episodes, self.steps, seed)

    def run(self, seed: int, training: neural.Training = TRAINING) -> dict[str, Any]:
        log, began = self.log(seed), time.process_time()
        network = worlds.network(log, seed, *WIDTHS)
        options = {"gamma": worlds.GAMMA, "training": training, "seed": seed}
        if self.compared:
            result = neural.compare(
                network, log, self.policy, "logged", start_states=self.starts, **options
            )
            fit, estimate, audit = result.new, result.new_return, result.audit
        else:
            fit = neural.evaluate(network, log, self.policy, **options).starting_at(self.starts)
            audit = tu.audit(log, fit)
            estimate = audit.estimate
        seconds = time.process_time() - began
        # A learned policy is greedy, and these worlds have no noise, so one play tells all.
        learned = self.policy == "learn"
        truth = self.world.truth(fit.policy, self.starts, 2) if learned else self.truth
        row = {
            "error": float(estimate.value - truth.value),
            "σ": float(estimate.std),
            "holds": holds(estimate, truth.value),
            "uncorrected error": float(fit.expected_return().value - fit.correction - truth.value),
            "flagged": bool(fit.cautions) or audit.passed is False,
            "audit failed": audit.passed is False,
            "truth": float(truth.value),
            "truth's error": float(truth.std),
            "seconds": seconds,
        }
        if self.compared:
            gain = truth.value - self.logging_truth.value
            row["gain holds"] = holds(result.gain, gain)
            row["right verdict"] = result.verdict == ("better" if gain > 0 else "worse")
            row["wrong verdict"] = result.verdict == ("worse" if gain > 0 else "better")
        return row


def holds(estimate: tu.Estimate, truth: torch.Tensor) -> bool:
    low, high = estimate.interval()
    return bool(low <= truth <= high)


def _reported() -> dict[str, Study]:
    pole, shaky, steadier = worlds.CART_POLE, worlds.balancing(0.6), worlds.balancing(0.7)
    swings = worlds.swinging(0.3), worlds.swinging(0.7), 100, 80, 300
    smooth = worlds.swinging_smoothly(0.6, 1.4), worlds.swinging_smoothly(1.4, 1.0), 100, 80, 300
    rocks = worlds.rocking_smoothly(0.2, 0.7), worlds.rocking_smoothly(0.4, 0.5), 50, 160, 100
    return {
        "CartPole 0.7": Study(pole, shaky, steadier, 200, 500, 2000),
        "CartPole 0.9": Study(pole, shaky, worlds.balancing(0.9), 200, 500, 200),
        "Pendulum": Study(worlds.PENDULUM, *swings),
        "CartPole with noise": Study(pole.with_noise(6), shaky, steadier, 200, 500, 800, True),
        "CartPole learned": Study(pole, shaky, "learn", 200, 500, 800, True),
        "Pendulum continuous": Study(worlds.SMOOTH_PENDULUM, *smooth, True),
        "Pendulum with noise": Study(worlds.PENDULUM.with_noise(6), *swings, True),
        "Acrobot": Study(worlds.ACROBOT, worlds.pumping(0.3), worlds.pumping(0.6), 100, 80, 100),
        "MountainCar": Study(worlds.MOUNTAIN_CAR, *map(worlds.rocking, (0.3, 0.6)), 50, 160, 100),
        "MountainCar continuous": Study(worlds.SMOOTH_CAR, *rocks),
    }


def _practised() -> dict[str, Study]:
    beam = practice.levelling(0.15), practice.levelling(0.4), 200, 500, 300
    wells = practice.centring(0.2), practice.centring(0.6), 100, 60, 100
    shop = practice.restocking(0), practice.restocking(0.8), 40, 60, 100
    smooth = practice.centring_smoothly(0.2, 0.7), practice.centring_smoothly(0.6, 0.4), *wells[2:]
    return {
        "beam": Study(practice.BEAM, *beam),
        "beam, far": Study(practice.BEAM, beam[0], practice.levelling(0.8), *beam[2:]),
        "beam with noise": Study(practice.BEAM.with_noise(5), *beam),
        "beam learned": Study(practice.BEAM, beam[0], "learn", *beam[2:], True),
        "wells": Study(practice.WELLS, *wells),
        "wells, far": Study(practice.WELLS, *map(practice.centring, (-0.3, 0.9)), 30, 60, 100),
        "wells with noise": Study(practice.WELLS.with_noise(5), *wells),
        "wells learned": Study(practice.WELLS, wells[0], "learn", *wells[2:], True),
        "wells continuous": Study(practice.SMOOTH_WELLS, *smooth),
        "springs": Study(practice.SPRINGS, *map(practice.pushing, (0.3, 0.6)), 100, 80, 100),
        "springs, few": Study(practice.SPRINGS, *map(practice.pushing, (0.2, 0.4)), 30, 80, 100),
        "shop": Study(practice.SHOP, *shop),
        "shop with noise": Study(practice.SHOP.with_noise(5), *shop),
    }


STUDIES, PRACTICE = _reported(), _practised()


def summary(rows: list[dict[str, Any]]) -> dict[str, float]:
    """Means over the logs whose fits settled, but the median σ and the root mean square errors."""
    done = [row for row in rows if row]
    column = {key: torch.tensor([row[key] for row in done]).double() for key in done[0]}
    return {key: float(values.mean()) for key, values in column.items()} | {
        "logs": len(rows),
        "unsettled": len(rows) - len(done),
        "σ": float(column["σ"].median()),
        "bias": float(column["error"].mean()),
        "holds, unflagged": float(column["holds"][column["flagged"] == 0].mean()),
        **{
            key: float(column[key].square().mean().sqrt()) for key in ("error", "uncorrected error")
        },
    }


def main(argv: list[str] | None = None) -> dict[str, dict[str, float]]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", help="by default, all")
    parser.add_argument("--logs", type=int, default=100)
    parser.add_argument("--practice", action="store_true")
    parser.add_argument("--out", type=Path, default=Path("runs/neural_coverage"))
    args = parser.parse_args(argv)
    warnings.simplefilter("ignore", tu.TorchupWarning)
    args.out.mkdir(parents=True, exist_ok=True)
    results = {}
    for name in args.rows or (PRACTICE if args.practice else STUDIES):
        path = args.out / f"{name}.json"
        rows = json.loads(path.read_text()) if path.exists() else []
        for seed in range(len(rows), args.logs):
            try:
                rows.append((STUDIES | PRACTICE)[name].run(seed))
            except tu.ConvergenceError:
                rows.append({})
            path.write_text(json.dumps(rows))
        results[name] = summary(rows)
        shown = ", ".join(f"{key} {value:.4g}" for key, value in results[name].items())
        print(f"{name}: {shown}", flush=True)
    return results


if __name__ == "__main__":
    main()
