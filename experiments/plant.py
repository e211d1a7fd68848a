"""Judge, rank and learn controllers of the Industrial Benchmark without running them.

    python -m experiments.plant               # about an hour
    python -m experiments.plant learning      # one part

Each log has 100 runs of 100 steps. A run that is stopped goes on from its finished logs.
"""

import argparse
import tempfile
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.stats import spearmanr
from torch import nn

import torchup as tu
from experiments import neural_worlds as worlds
from experiments.neural_coverage import FIRST_SEED, Row, acting, cached, scored, show, summary
from experiments.plant_world import (
    FULL,
    GAMMA,
    LOGGING,
    VISIBLE,
    enveloped,
    log_of,
    plant,
    steering,
)

# Of velocity, gain and shift. All lie within the range that the logs reach.
TARGETS = (
    *((50, gain, 50) for gain in (30, 40, 50, 60, 70)),
    *((47, 50, 50), (53, 50, 50), (50, 50, 44), (50, 50, 61), (48, 60, 56)),
)
CANDIDATES = [steering(target, 0.3) for target in TARGETS]
LEARNERS: dict[str, Callable[[tu.Transitions, int], Any]] = {
    "default": lambda *_: "auto",
    "tanh 24, 24": lambda log, seed: worlds.network(log, seed, 24, 24),
    "ReLU 64": lambda log, seed: worlds.network(log, seed, 64, activation=nn.ReLU),
}


def true_return(point: int, policy: worlds.Policy, repeats: int = 10) -> list[float]:
    torch.manual_seed(999)
    return [*map(float, plant(point).truth(policy, plant(point).start(200), repeats))]


def truths_at(point: int, out: Path) -> list[float]:
    """Of the candidates, and then of the logging controller."""
    every = [*CANDIDATES, LOGGING]
    found = cached(out / f"truths {point}.json", lambda: [true_return(point, x) for x in every])
    return [value for value, _ in found]


def ranked(log: tu.Transitions, truths: list[float], learner: Any, seed: int) -> dict[str, Any]:
    ranking = tu.rank(log, [*CANDIDATES, "logged"], gamma=GAMMA, learner=learner, seed=seed)
    signs = []
    for new, old in combinations(range(len(truths)), 2):
        gain = ranking.solutions[new].influence(log) - ranking.solutions[old].influence(log)
        claim = float(gain.value.sign() * (gain.value.abs() > 1.96 * gain.std))
        signs.append(claim * np.sign(truths[new] - truths[old]))
    low, high = ranking.best_interval()
    *rows, logged = scored(ranking, truths)
    return {
        "rows": rows,
        **{f"logged: {key}": logged[key] for key in ("error", "σ", "holds")},
        "correlation": float(spearmanr(ranking.returns.value[:-1], truths[:-1]).statistic),
        "right sign": signs.count(1) / len(signs),
        "wrong sign": signs.count(-1) / len(signs),
        "the winner's interval holds": bool(low <= truths[ranking.leaders()[0]] <= high),
    }


def with_lags(log: tu.Transitions, lags: int) -> tu.Transitions:
    """As the commands read it with --lags."""
    with tempfile.TemporaryDirectory() as folder:
        tu.write_log(path := Path(folder) / "log.parquet", log)
        read = tu.read_log(path, state=list(log.features), features=True, lags=lags)
    # The reader sorts the actions, and the controllers count them in the plant's order.
    return read.with_fields(action=log.action, actions=log.actions)


def judging(logs: int, out: Path, names: Sequence[str] = ("default",)) -> None:
    def run(point: int, name: str, seed: int) -> dict[str, Any]:
        log = log_of(plant(point), FULL, seed)
        return ranked(log, truths_at(point, out), LEARNERS[name](log, seed), seed)

    for name in names:
        for point in (50, 80):
            report(f"full, {point}, {name}", partial(run, point, name), logs, out)


def networks(logs: int, out: Path) -> None:
    judging(logs, out, list(LEARNERS)[1:])


def visible(logs: int, out: Path, lags: int = 0) -> None:
    def run(seed: int) -> dict[str, Any]:
        log = log_of(plant(50), VISIBLE, seed)
        return ranked(with_lags(log, lags) if lags else log, truths_at(50, out), "auto", seed)

    rows = report(f"visible, {lags} lags", run, logs, out)
    fair = (x["holds"] or (x["withheld"] and "memory" in x["failed"]) for x in rows)
    print(f"  holds, or is withheld for memory: {sum(map(bool, fair)) / len(rows):.3g}")


def lagged(logs: int, out: Path) -> None:
    visible(logs, out, 10)


def learning(logs: int, out: Path) -> None:
    """Three networks learn on half of the runs, and the other half picks one."""

    def run(seed: int) -> dict[str, Any]:
        log = log_of(plant(50), FULL, seed)
        first, second = tu.neural.Features(log[log.episode < 50]), log[log.episode >= 50]
        policies = [enveloped(acting(first.learn(gamma=GAMMA, seed=k)), log) for k in range(3)]
        ranking = tu.rank(second, policies, gamma=GAMMA, seed=seed)
        truths = [true_return(50, policy, 2)[0] for policy in policies]
        gain = 0 if ranking.best is None else truths[ranking.best] - usual
        low, high = ranking.best_interval()
        return {
            "rows": scored(ranking, truths),
            "the pick is better": gain > 0,
            "its gain": gain,
            "any one is better": float(np.mean(np.array(truths) > usual)),
            "its own gain": float(np.mean(truths) - usual),
            "the winner's interval holds": bool(low <= truths[ranking.leaders()[0]] <= high),
        }

    usual = truths_at(50, out)[-1]
    print(f"The logging controller earns {usual:.4g}.")
    report("learning", run, 5 * logs, out)


def q_std(logs: int, out: Path) -> None:
    """How often Q ± 2σQ holds. Other states are logged ones with one number past its range."""
    tasks = {
        "plant": (plant(50), LOGGING, CANDIDATES[3], 100, len(FULL), [0]),
        "Pendulum": (worlds.PENDULUM, worlds.swinging(0.3), worlds.swinging(0.7), 80, 3, [2]),
    }

    def run(task: str, seed: int) -> dict[str, Any]:
        world, logging, policy, steps, width, moved = tasks[task]
        whole = world.log(logging, 100, steps, seed)
        log = whole.with_fields(
            state=whole.state[:, :width], next_state=whole.next_state[:, :width]
        )
        states = whole.state[torch.randint(len(log), (100,))]
        beyond = whole.state[:, moved].std(0) * torch.rand(50, 1)
        ends = torch.stack(whole.state[:, moved].aminmax(dim=0))
        states[50:, moved] = torch.cat([ends[0] - beyond[:25], ends[1] + beyond[25:]])
        actions = torch.randint(log.n_actions, (100,))
        truth, found = world.q(policy, states, actions, 40), {}
        for name in list(LEARNERS)[:2]:
            options = {"gamma": world.gamma, "learner": LEARNERS[name](log, seed), "audit": False}
            fit = tu.rank(log, [policy], seed=seed, **options).solutions[0]
            q, std = (x(states[:, :width])[range(100), actions] for x in (fit.q, fit.q_std))
            for kind, rows in ("logged", slice(50)), ("other", slice(50, None)):
                error = (q - truth)[rows]
                found[f"{name}, {kind}: holds"] = float(
                    (error.abs() <= 2 * std[rows]).double().mean()
                )
                found[f"{name}, {kind}: error"] = float(error.square().mean().sqrt())
                found[f"{name}, {kind}: σQ"] = float(std[rows].median())
        return found

    for task in tasks:
        report(f"σQ, {task}", partial(run, task), logs, out)


def report(name: str, run: Callable[[int], dict[str, Any]], logs: int, out: Path) -> list[Row]:
    seeds = range(FIRST_SEED, FIRST_SEED + logs)
    each = [cached(out / name / f"{seed}.json", partial(run, seed)) for seed in seeds]
    rows = [row for log in each for row in log.pop("rows", ())]
    means = {key: float(np.mean([log[key] for log in each])) for key in each[0]}
    show(name, {"logs": logs} | (summary(rows) if rows else {}) | means)
    return rows


PARTS = {each.__name__: each for each in (judging, networks, visible, lagged, learning, q_std)}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}")
    parser.add_argument(
        "--logs", type=int, default=6, help="of each row; five times as many for learning"
    )
    parser.add_argument("--out", type=Path, default=Path("runs/plant"))
    args = parser.parse_args(argv)
    warnings.simplefilter("ignore", tu.TorchupWarning)
    for name in args.parts or PARTS:
        PARTS[name](args.logs, args.out)


if __name__ == "__main__":
    main()
