"""How often the intervals hold over many steps, in environments with vector states.

    python -m experiments.neural_coverage               # about an hour
    python -m experiments.neural_coverage --practice    # the problems that shaped the method

Each log assesses every policy of its task. Returns start from 200 fixed states, and the truth is
simulated from the same. A run that is stopped goes on from its finished logs.
"""

import argparse
import json
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import torchup as tu
from experiments import neural_held_out as held_out
from experiments import neural_practice as practice
from experiments import neural_worlds as worlds

Row = dict[str, Any]
# Logs with lower seeds were seen while the method was made.
FIRST_SEED = 7000


def cached(path: Path, make: Callable[[], Any]) -> Any:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(make()))
    return json.loads(path.read_text())


def scored(ranking: tu.Ranking, truths: Sequence[float]) -> list[Row]:
    low, high = ranking.returns.interval()
    return [
        {
            "truth": truth,
            "error": float(ranking.returns.value[i]) - truth,
            "σ": float(ranking.returns.std[i]),
            "holds": bool(low[i] <= truth <= high[i]),
            "withheld": [guard.name for guard in ranking.guards[i] if guard.applies],
            "failed": [check.name for check in ranking.audits[i].failures],
        }
        for i, truth in enumerate(truths)
    ]


def summary(rows: Sequence[Row]) -> dict[str, float]:
    """The root mean square error, the median σ, and shares."""
    error, std = (torch.tensor([row[key] for row in rows]) for key in ("error", "σ"))
    shares = ("holds", "withheld", "failed")
    return {
        "assessments": len(rows),
        "return": sum(row["truth"] for row in rows) / len(rows),
        "error": float(error.square().mean().sqrt()),
        "σ": float(std.median()),
        **{key: sum(bool(row[key]) for row in rows) / len(rows) for key in shares},
    }


def show(name: str, figures: dict[str, float]) -> None:
    print(f"{name}:", ", ".join(f"{key} {value:.4g}" for key, value in figures.items()), flush=True)


def acting(learned: tu.neural.LearnedPolicy) -> worlds.Policy:
    """A learned policy as a function of states."""
    return lambda states: learned.probabilities(
        dict(zip(learned.features, states.T, strict=False)), learned.actions
    )[0]


@dataclass(frozen=True)
class Study:
    """A policy that is a number is learned with that seed, on half of the log.

    Attributes:
        repeats: how often the truth is played from each start.
        known_starts: without them, the starts are the log's, and the truth's are fresh.
    """

    world: worlds.World
    logging: worlds.Policy
    policies: Sequence[Any]
    episodes: int
    steps: int
    repeats: int
    known_starts: bool = True

    def starts(self) -> Tensor:
        torch.manual_seed(999)
        return self.world.start(200 if self.known_starts else 200_000)

    def truth(self, policy: worlds.Policy) -> list[float]:
        return [*map(float, self.world.truth(policy, self.starts(), self.repeats))]

    def run(self, seed: int, folder: Path) -> list[Row]:
        log = self.world.log(self.logging, self.episodes, self.steps, seed)
        policies, gamma = self.policies, self.world.gamma
        if isinstance(policies[0], int):
            learning, log = tu.neural.Features(log[log.episode % 2 == 0]), log[log.episode % 2 == 1]
            policies = [acting(learning.learn(gamma=gamma, seed=each)) for each in policies]
            truths = [*map(self.truth, policies)]
        else:
            truths = cached(folder / "truths.json", lambda: [*map(self.truth, policies)])
        start = self.starts() if self.known_starts else None
        ranking = tu.rank(log, policies, gamma=gamma, start=start, seed=seed)
        return scored(ranking, [value for value, _ in truths])


def _reported() -> dict[str, Study]:
    poles = worlds.balancing(0.6), [*map(worlds.balancing, (0.7, 0.9))], 200, 500, 1000
    swings = worlds.swinging(0.3), [*map(worlds.swinging, (0.7, 0.5))], 100, 80, 300
    torques = [worlds.swinging_smoothly(*each) for each in ((0.6, 1.4), (1.4, 1.0), (1.0, 1.2))]
    forces = [worlds.rocking_smoothly(*each) for each in ((0.2, 0.7), (0.4, 0.5), (0.3, 0.6))]
    pumps, rocks = ([*map(kind, (0.3, 0.6, 0.45))] for kind in (worlds.pumping, worlds.rocking))
    brakes, fills = [*map(worlds.braking, (15, 16))], [*map(held_out.filling, (0.8, 0.5))]
    efforts = [held_out.fishing(*each) for each in ((0.3, 0.3), (1.0, 0.1), (0.0, 0.15))]
    linear = worlds.LINEAR_SYSTEM, worlds.uniform(2), [worlds.in_the_first_quadrant], 100, 30
    return {
        "CartPole": Study(worlds.CART_POLE, *poles),
        "CartPole with noise": Study(worlds.CART_POLE.with_noise(6), *poles),
        "CartPole learned": Study(worlds.CART_POLE, poles[0], (0, 1), 200, 500, 2),
        "Pendulum": Study(worlds.PENDULUM, *swings),
        "Pendulum with noise": Study(worlds.PENDULUM.with_noise(6), *swings),
        "Pendulum continuous": Study(worlds.SMOOTH_PENDULUM, torques[0], torques[1:], *swings[2:]),
        "Acrobot": Study(worlds.ACROBOT, pumps[0], pumps[1:], 100, 80, 100),
        "MountainCar": Study(worlds.MOUNTAIN_CAR, rocks[0], rocks[1:], 50, 160, 300),
        "MountainCar continuous": Study(worlds.SMOOTH_CAR, forces[0], forces[1:], 50, 160, 300),
        "wet-chicken": Study(worlds.WET_CHICKEN, worlds.uniform(3), brakes, 1, 2000, 100),
        "linear-system": Study(*linear, 2, known_starts=False),
        "linear-system, known starts": Study(*linear, 500),
        "tanks": Study(held_out.TANKS, held_out.filling(0.2), fills, 100, 80, 50),
        "fishery": Study(held_out.FISHERY, efforts[0], efforts[1:], 100, 80, 100),
    }


def _practised() -> dict[str, Study]:
    wells = practice.centring(0.2), [practice.centring(0.6)], 100, 60, 100
    smooth = practice.centring_smoothly(0.2, 0.7), [practice.centring_smoothly(0.6, 0.4)]
    beam = practice.levelling(0.15), [*map(practice.levelling, (0.4, 0.8))]
    springs = practice.pushing(0.3), [practice.pushing(0.6)]
    return {
        "beam": Study(practice.BEAM, *beam, 200, 500, 300),
        "wells": Study(practice.WELLS, *wells),
        "wells with noise": Study(practice.WELLS.with_noise(5), *wells),
        "wells continuous": Study(practice.SMOOTH_WELLS, *smooth, *wells[2:]),
        "springs": Study(practice.SPRINGS, *springs, 100, 80, 100),
        "shop": Study(
            practice.SHOP, practice.restocking(0), [practice.restocking(0.8)], 40, 60, 100
        ),
    }


STUDIES, PRACTICE = _reported(), _practised()


def main(argv: list[str] | None = None) -> dict[str, dict[str, float]]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", help="by default, all")
    parser.add_argument("--logs", type=int, default=30)
    parser.add_argument("--practice", action="store_true")
    parser.add_argument("--out", type=Path, default=Path("runs/neural_coverage"))
    args = parser.parse_args(argv)
    warnings.simplefilter("ignore", tu.TorchupWarning)
    results = {}
    for name in args.rows or (PRACTICE if args.practice else STUDIES):
        study, folder = (STUDIES | PRACTICE)[name], args.out / name
        logs = [
            cached(folder / f"{seed}.json", partial(study.run, seed, folder))
            for seed in range(FIRST_SEED, FIRST_SEED + args.logs)
        ]
        results[name] = summary([row for rows in logs for row in rows])
        show(name, results[name])
        for place, rows in enumerate(zip(*logs, strict=True) if len(logs[0]) > 1 else ()):
            show(f"  policy {place}", summary(rows))
    return results


if __name__ == "__main__":
    main()
