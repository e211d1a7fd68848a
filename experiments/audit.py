"""How often the verdicts and intervals of `compare` are right, by the size of the log.

python -m experiments.audit --only hidden     # states that hide something; about 10 minutes
python -m experiments.audit --only markov     # states that do not; about 8 minutes
python -m experiments.audit --only reused     # a policy judged on the log that chose it
"""

import argparse
import json
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch

import torchup as tu
from torchup import domains


def wander(level: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The levels 0, 1 and 2 rise and fall with the chance 0.3 each."""
    draw = random.random(len(level))
    return np.clip(level + (draw < 0.3) - (draw >= 0.7), 0, 2)


class Backlog(domains.HiddenWorld):
    """Rushing an order pays now. Some rushed orders come back, three steps later."""

    name, states = "backlog", domains.make("fatigue").states
    gamma, episodes, horizon, logging_policy = 0.9, 400, 10_000, 0.4

    def begin(self, age: np.ndarray, random: np.random.Generator) -> np.ndarray:
        return np.stack([np.ones_like(age), *np.zeros((3, len(age)))])

    def advance(self, hidden: np.ndarray, action: np.ndarray, random: np.random.Generator) -> Any:
        level, *rushed, due = hidden
        comes_back = due * (random.random(len(level)) < 0.7)
        reward = random.normal(1 + 0.4 * level + 0.7 * action - 2 * comes_back)
        after = np.stack([wander(level, random), action, *rushed])
        return after, reward, random.random(len(level)) < 0.07


class Annoyance(domains.HiddenWorld):
    """A message pays a little. Several in a row make a user leave, which no reward shows."""

    name, states = "annoyance", domains.make("fatigue").states
    gamma, episodes, horizon, logging_policy = 0.9, 400, 10_000, 0.4

    def begin(self, age: np.ndarray, random: np.random.Generator) -> np.ndarray:
        return np.stack([np.ones_like(age), np.zeros_like(age)])

    def advance(self, hidden: np.ndarray, action: np.ndarray, random: np.random.Generator) -> Any:
        level, annoyed = hidden
        reward = random.normal(1 + 0.3 * level + 0.7 * action)
        leaves = random.random(len(level)) < 0.02 + 0.3 * annoyed**2
        after = np.stack([wander(level, random), 0.6 * annoyed + 0.4 * action])
        return after, reward, leaves


WORLDS = {"backlog": Backlog, "annoyance": Annoyance}
SIZES = (25, 50, 100, 400)
# The world, and the chance of the second action in the log and in the new policy.
HIDDEN = (
    ("fatigue", 0.3, 0.8),
    ("fatigue", 0.5, 1.0),
    ("units", 0.5, 0.9),
    ("fading-offer", 0.5, 0.9),
    ("triage", 0.5, 0.1),
    ("binned-pole", 0.6, 0.7),
    ("binned-room", 0.4, 0.6),
    ("backlog", 0.4, 0.8),
    ("annoyance", 0.4, 0.8),
)
# Runs that never end are cut after so many steps.
LONGEST = {"units": 100}


@dataclass(frozen=True)
class Question:
    """`drawing` holds the arguments of `sample`, and `asking` those of `compare`."""

    name: str
    world: Any
    drawing: dict[str, Any]
    asking: dict[str, Any]
    truth: float


def hidden_questions(
    name: str, old: float, new: float, *, runs: int, sizes: tuple[int, ...] = SIZES
) -> Iterator[Question]:
    world = WORLDS[name]() if name in WORLDS else domains.make(name)
    # Nothing in `units` depends on the policy, on average.
    returns = [0 if name == "units" else world.simulate(x, episodes=runs).value for x in (new, old)]
    for episodes in sizes:
        yield Question(
            f"{name}, {old:g} → {new:g}, {episodes:,} episodes",
            world,
            {"episodes": episodes, "policy": old, "horizon": LONGEST.get(name)},
            {"new": world.policy(new), "old": world.policy(old), "gamma": world.gamma},
            float(returns[0] - returns[1]),
        )


def markov_questions(seed: int) -> Iterator[Question]:
    """The optimal policy against the one that made the log."""
    garnet = domains.garnet(states=50, actions=4, successors=4, seed=seed)
    settings = [("garnet", garnet, "steps", size, [[0.25] * 4] * 50) for size in (1000, 4000)]
    for name, logging in (("river-swim", [[0.2, 0.8]] * 6), ("wet-chicken-2d", None)):
        settings += [(name, domains.make(name), "steps", size, logging) for size in (1000, 10_000)]
    settings.append(("icu-sepsis", "icu-sepsis", "episodes", 10_000, None))
    for name, given, kind, size, logging in settings:
        domain = domains.make(given) if isinstance(given, str) else given
        exact, old = domain.model(), domain.logging_policy if logging is None else logging
        best, before = (
            tu.solve(exact, gamma=domain.gamma),
            tu.evaluate(exact, old, gamma=domain.gamma),
        )
        yield Question(
            f"{name}, {size:,} {kind}",
            domain,
            {kind: size, "policy": old},
            {"new": best.policy, "old": "logged", "gamma": domain.gamma, "start": domain.start},
            float(best.expected_return().value - before.expected_return().value),
        )


def study(question: Question, logs: int, seed: int, *, declared: bool = False) -> dict[str, float]:
    """With `declared`, each log is also compared with the state declared Markov."""
    results, markov = [], []
    for number in range(logs):
        log = domains.sample(question.world, **question.drawing, seed=seed + number)
        result = tu.compare(log, **question.asking)
        results.append(
            (result.gain, result.audit.model_estimate, result.verdict, result.audit.passed)
        )
        if declared:
            markov.append(tu.compare(log, **question.asking, memory=0).verdict == "better")
    gains, models, verdicts, passed = zip(*results, strict=True)

    def share(marks: Any) -> float:
        return float(torch.as_tensor(marks).double().mean())

    gain = tu.Estimate.stack(gains)
    (low, high), (alone, _) = gain.interval(), tu.Estimate.stack(models).interval()
    return {
        "truth": question.truth,
        "gain": float(gain.value.mean()),
        "std": float(gain.std.median()),
        "holds": share((low <= question.truth) & (question.truth <= high)),
        "better": share([each == "better" for each in verdicts]),
        "better if Markov": share(markov if declared else alone > 0),
        "a check fails": share([each is False for each in passed]),
    }


def reused(states: int, logs: int, seed: int, folder: Path) -> dict[str, float]:
    """On pure noise, the log's greedy policy: as its file records it, and as a bare table."""
    said = {"from its file": 0.0, "as a table": 0.0, "interval above 0": 0.0}
    for number in range(logs):
        random = np.random.default_rng([seed, number])
        state, action = random.integers(states, size=2000), random.integers(3, size=2000)
        log = tu.Transitions(state, action, random.normal(size=2000))
        greedy = tu.solve(tu.estimate(log), gamma=0)
        tu.write_policy(file := folder / "greedy.csv", greedy.policy_by_label())
        table = greedy.policy
        for name, policy in ("from its file", tu.read_policy(file)), ("as a table", table):
            result = tu.compare(log, policy, "logged", horizon=1)
            said[name] += (result.verdict == "better") / logs
        said["interval above 0"] += bool(result.gain.interval()[0] > 0) / logs
    return said


def main(argv: list[str] | None = None) -> dict[str, dict[str, float]]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=("hidden", "markov", "reused"))
    parser.add_argument("--logs", type=int, default=200)
    parser.add_argument("--runs", type=int, default=200_000, help="episodes for a true return")
    parser.add_argument("--seed", type=int, default=7_300_000)
    parser.add_argument("--out", type=Path, default=Path("runs/audit"))
    args = parser.parse_args(argv)
    args.out.mkdir(parents=True, exist_ok=True)
    rested = hidden_questions("fatigue:cost=0", 0.3, 0.8, runs=args.runs, sizes=(100, 200, 400))
    parts = {
        "hidden": (x for each in HIDDEN for x in hidden_questions(*each, runs=args.runs)),
        "markov": chain(rested, markov_questions(args.seed)),
    }
    results = {}

    def show(name: str, row: dict[str, float]) -> None:
        results[name] = row
        print(
            f"{name}: {', '.join(f'{key} {value:.3f}' for key, value in row.items())}", flush=True
        )

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tu.TorchupWarning)
        for part in [name for name in parts if args.only in (None, name)]:
            for number, question in enumerate(parts[part]):
                seed = args.seed + 10_000 * number
                show(question.name, study(question, args.logs, seed, declared=part == "markov"))
        for states in (2, 5, 30) if args.only in (None, "reused") else ():
            show(f"reused, {states} states", reused(states, args.logs, args.seed, args.out))
    (args.out / f"{args.only or 'all'}.json").write_text(json.dumps(results, indent=1))
    return results


if __name__ == "__main__":
    main()
