"""How often the intervals of `compare` hold, with and without clustering and the audit.

    python experiments/audit.py --only hidden     # states that hide something; about 9 minutes
    python experiments/audit.py --only markov     # states that do not; about 6 minutes

Each log is compared three times: by its statistics alone, with clustered σ, and with the audit.
"""

import argparse
import json
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

import torchup as tu
from torchup import domains

# The world, its episodes, and the chance of the second action in the log and in the new policy.
HIDDEN = (
    ("fatigue:cost=0", 2000, 0.3, 0.8),
    ("fatigue", 2000, 0.3, 0.8),
    ("fatigue", 2000, 0.5, 1.0),
    ("units", 40, 0.5, 0.9),
    ("units", 8, 0.5, 0.9),
    ("binned-pole", 1000, 0.6, 0.7),
    ("binned-pole", 1000, 0.6, 0.9),
    ("fading-offer", 2000, 0.5, 0.9),
    ("triage", 2000, 0.5, 0.9),
    ("binned-room", 500, 0.4, 0.6),
)
WAYS = ("model", "clustered", "audited")


@dataclass(frozen=True)
class Question:
    """`drawing` holds the arguments of `sample`, and `asking` those of `compare`."""

    name: str
    world: Any
    drawing: dict[str, Any]
    asking: dict[str, Any]
    truth: float


def hidden_question(name: str, episodes: int, old: float, new: float, *, runs: int) -> Question:
    world = domains.make(name)
    after, before = (world.simulate(chance, episodes=runs).value for chance in (new, old))
    return Question(
        f"{name}, {episodes:,} episodes, {old:g} → {new:g}",
        world,
        {"episodes": episodes, "policy": old},
        {"new": world.policy(new), "old": world.policy(old), "gamma": world.gamma},
        # Nothing in `units` depends on the policy, on average.
        0.0 if name == "units" else float(after - before),
    )


def markov_questions(seed: int) -> Iterator[Question]:
    """The optimal policy against the one that made the log."""
    garnet = domains.garnet(states=50, actions=4, successors=4, seed=seed)
    settings = [
        ("garnet", garnet, "steps", size, [[0.25] * 4] * 50) for size in (1000, 4000, 20_000)
    ]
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


def study(question: Question, logs: int, seed: int) -> dict[str, Any]:
    results: dict[str, list[tuple[tu.Estimate, str]]] = {way: [] for way in WAYS}
    audits = []
    for number in range(logs):
        log = domains.sample(question.world, **question.drawing, seed=seed + number)
        each = (
            tu.compare(log.statistics(), **question.asking),
            tu.compare(log, **question.asking, audit=False),
            tu.compare(log, **question.asking),
        )
        for way, result in zip(WAYS, each, strict=True):
            results[way].append((result.gain, result.verdict))
        audits.append((not each[-1].audit.passed, not each[-1].audit.supported))
    failed, unsupported = torch.tensor(audits).double().mean(0).tolist()
    summaries = {way: summary(found, question.truth) for way, found in results.items()}
    return {"truth": question.truth, "failed": failed, "unsupported": unsupported} | summaries


def summary(results: list[tuple[tu.Estimate, str]], truth: float) -> dict[str, float]:
    gain = tu.Estimate.stack([estimate for estimate, _ in results])
    low, high = gain.interval()
    return {
        "mean": float(gain.value.mean()),
        "std": float(gain.std.median()),
        "spread": float(gain.value.std()),
        "half width": float((high - low).median() / 2),
        "covers": float(((low <= truth) & (truth <= high)).double().mean()),
        **{
            said: sum(verdict == said for _, verdict in results) / len(results)
            for said in ("better", "worse")
        },
    }


def line(name: str, row: dict[str, Any]) -> str:
    cells = [
        f"{each['mean']:+.2f} ± {each['std']:.2g} | {each['covers']:.0%} | {each['better']:.1%}"
        for each in map(row.get, WAYS)
    ]
    audit = f"{row['failed']:.1%} | {row['unsupported']:.1%}"
    return f"| {name} | {row['truth']:+.3f} | {' | '.join(cells)} | {audit} |"


def main(argv: list[str] | None = None) -> dict[str, dict[str, Any]]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=("hidden", "markov"))
    parser.add_argument("--logs", type=int, default=200)
    parser.add_argument("--runs", type=int, default=500_000, help="episodes for a true return")
    parser.add_argument("--seed", type=int, default=7_300_000)
    parser.add_argument("--out", type=Path, default=Path("runs/audit"))
    args = parser.parse_args(argv)
    hidden = (hidden_question(*setting, runs=args.runs) for setting in HIDDEN)
    parts = {"hidden": hidden, "markov": markov_questions(args.seed)}
    ways = " | ".join(f"{way}: gain | covers | better" for way in WAYS)
    print(f"| Question | Truth | {ways} | A check fails | No correction |\n" + "|---" * 13 + "|")
    results = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tu.TorchupWarning)
        for part in [args.only] if args.only else parts:
            for number, question in enumerate(parts[part]):
                results[question.name] = study(question, args.logs, args.seed + 10_000 * number)
                print(line(question.name, results[question.name]), flush=True)
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / f"{args.only or 'all'}.json").write_text(json.dumps(results, indent=1))
    return results


if __name__ == "__main__":
    main()
