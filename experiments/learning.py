"""What "learn" earns in truth, and how well its gain is judged.

    python experiments/learning.py     # about 25 minutes

On the designs, a policy's true return comes from fresh simulated people. The rows of tables use
only what version 0.2 had too, so the same script measures that version.
"""

import argparse
import json
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import designs
import numpy as np
import torch
from scipy.special import expit

import torchup as tu

PEOPLE = 40_000


class Trial(NamedTuple):
    """A comparison, and the true returns of its learned policy and of the logged one."""

    result: tu.Comparison
    learned: float
    logged: float


def acting(result: tu.Comparison, columns: dict[str, Any], usual: np.ndarray) -> np.ndarray:
    """(N, A) the chances of the learned policy, where the logged one has the `usual` ones."""
    chances, logged = result.learned.probabilities(columns, result.new.log.actions)
    return np.where(logged.numpy()[:, None], usual, chances.numpy())


def three_regions(seed: int) -> Trial:
    random = np.random.default_rng(seed)
    log = designs.three_regions(random).log
    result = tu.compare(log, "learn", "logged", horizon=1)
    people = dict(zip(log.features, random.random((10, PEOPLE)), strict=True))
    means = designs.region_means(people["u"], people["v"])
    usual = designs.region_chances(means)
    return Trial(
        result, *((x * means).sum(1).mean() for x in (acting(result, people, usual), usual))
    )


def two_stage(seed: int) -> Trial:
    random = np.random.default_rng(seed)
    result = tu.compare(designs.two_stage(random).log, "learn", "logged", horizon=2)
    l1, l2, e1, e2 = random.normal(size=(4, PEOPLE))

    def treats(step: int, level: np.ndarray, c: np.ndarray, learned: bool) -> np.ndarray:
        usual, columns = expit(np.stack([-c, c], 1)), {"l": level, "c": c, "step": step + 0 * c}
        return (acting(result, columns, usual) if learned else usual)[:, 1]

    def value(learned: bool) -> float:
        first = treats(0, l1, l1 + e1, learned)
        no, yes = (c * treats(1, l2, c, learned) for c in (l1 / 2 + e2, l1 / 2 + e2 + 1))
        return np.mean(first * (l1 + e1 + yes) + (1 - first) * no)

    return Trial(result, value(True), value(False))


def trial_of_arms(seed: int, effects: tuple[float, ...]) -> Trial:
    """1,000 people with five covariates, randomised. Each arm has one effect on everyone."""
    random, usual = np.random.default_rng(seed), np.full(len(effects), 1 / len(effects))
    state, arm = random.normal(size=(5, 1000)), random.integers(len(effects), size=1000)
    reward = state[0] + abs(state[1]) + np.array(effects)[arm] + random.normal(size=1000)
    log = tu.Transitions(dict(zip("abcde", state, strict=True)), arm, reward, propensity=usual[0])
    result = tu.compare(log, "learn", "logged", horizon=1, learner="linear", folds=5)
    people = dict(zip("abcde", random.normal(size=(5, PEOPLE // 10)), strict=True))
    return Trial(result, acting(result, people, usual).mean(0) @ effects, usual @ effects)


@cache
def domain_of(name: str) -> Any:
    if name != "placebo":
        return tu.domains.make(name)
    garnet = tu.domains.garnet(states=50, actions=4, seed=6_200_000)
    tables = {key: getattr(garnet, key) for key in ("successor", "probability", "reward")}
    alike = {key: each[:, :1].expand_as(each).contiguous() for key, each in tables.items()}
    return replace(garnet, logging_policy=torch.full((50, 4), 0.25, dtype=torch.float64), **alike)


def table(seed: int, name: str, **size: int) -> Trial:
    domain = domain_of(name)
    log = tu.domains.sample(domain, seed=seed, **size)
    result = tu.compare(log, "learn", "logged", gamma=domain.gamma, start=domain.start, seed=seed)
    is_seen = log.statistics().visits.any(1, keepdim=True)
    policies = result.new.policy.where(is_seen, domain.logging_policy), domain.logging_policy
    true = (tu.evaluate(domain.model(), each, gamma=domain.gamma) for each in policies)
    return Trial(result, *(float(each.expected_return().value) for each in true))


ROWS: dict[str, Callable[[int], Trial]] = {
    "three-regions": three_regions,
    "two-stage": two_stage,
    "one best arm": partial(trial_of_arms, effects=(0, 0.1, 0.4, 0)),
    "two equal arms": partial(trial_of_arms, effects=(0, 0)),
    "four equal arms": partial(trial_of_arms, effects=(0, 0, 0, 0)),
    "placebo, 10,000 steps": partial(table, name="placebo", steps=10_000),
    **{
        f"wet-chicken-2d, {steps:,} steps": partial(table, name="wet-chicken-2d", steps=steps)
        for steps in (1000, 3000, 10_000)
    },
    "icu-sepsis, 10,000 patients": partial(table, name="icu-sepsis", episodes=10_000),
}


def summary(trial: Callable[[int], Trial], seeds: range) -> dict[str, Any]:
    figures, kinds = [], Counter[str]()
    for result, learned, logged in map(trial, seeds):
        gain, (low, high) = learned - logged, map(float, result.gain.interval())
        holds, says_better = low - 1e-9 <= gain <= high + 1e-9, result.verdict == "better"
        figures.append(
            [logged, learned, float(result.gain.value), says_better, gain < -1e-9, holds]
        )
        kinds[result.learning.kind if hasattr(result, "learning") else "flexible, by chance"] += 1
    names = "logged", "earns", "claimed gain", "better", "truly worse", "holds"
    return dict(zip(names, np.mean(figures, 0), strict=True)) | {"kinds": dict(kinds)}


def main(argv: list[str] | None = None) -> dict[str, dict[str, Any]]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--logs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=8_100_000)
    parser.add_argument("--rows", nargs="+", default=[""], help="the beginnings of their names")
    parser.add_argument("--out", type=Path, default=Path("runs/learning"))
    args = parser.parse_args(argv)

    results = {}
    for name, trial in ROWS.items():
        if name.startswith(tuple(args.rows)):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", tu.TorchupWarning)
                row = results[name] = summary(trial, range(args.seed, args.seed + args.logs))
            cells = (f"{k} {v:.4g}" if k != "kinds" else str(v) for k, v in row.items())
            print(name, *cells, sep=" | ", flush=True)
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "results.json").write_text(json.dumps(results, indent=1))
    return results


if __name__ == "__main__":
    main()
