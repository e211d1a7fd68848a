"""The constants of the agent `auto`, varied on domains that it is not scored on.

python -m experiments.exploration_constants     # 3 core-minutes; needs fast and gymnasium

A score is 0 for uniformly random actions, and 1 for the optimal policy from the first step on.
The setting with the best mean then runs on the domains that `auto` is scored on.
"""

import argparse
import itertools
from contextlib import AbstractContextManager
from unittest import mock

import torch

import torchup as tu
from experiments import exploration_auto
from torchup import domains
from torchup.domains import Branch, from_rule
from torchup.online.agents import auto

STEPS = 5000
GRID = {"_PRIOR": (0.07, 0.2, 0.6), "_XI": (-0.025, -0.05, -0.1), "_UNSEEN_STEPS": (4.5, 13.5, 40)}


def chain(state: int, action: int) -> list[Branch]:
    """Five states. Going back pays 2, and going on pays 10 at the end. One move in five flips."""
    moves = (0, 2.0), (min(state + 1, 4), 10.0 * (state == 4))
    return [Branch(0.8, *moves[action]), Branch(0.2, *moves[1 - action])]


def arms(state: int, action: int) -> list[Branch]:
    """A hub and six rooms. The harder a room is to enter, the more it pays to stay there."""
    if state == 0:
        chance = (1, 0.15, 0.1, 0.05, 0.03, 0.01)[action]
        return [Branch(chance, action + 1), Branch(1 - chance, 0)]
    pay = (50, 133, 300, 800, 1660, 6000)[action]
    return [Branch(1.0, state, pay) if action == state - 1 else Branch(1.0, 0)]


def ledge(state: int, action: int) -> list[Branch]:
    """Eight steps to a reward of 1. A slip costs 5, and is likely on the wrong one of two ways."""
    if action == 0:
        return [Branch(1.0, max(state - 1, 0), 0.01 * (state == 0))]
    slip = 0.005 if action == 1 + state % 2 else 0.3
    return [Branch(1 - slip, (state + 1) % 8, float(state == 7)), Branch(slip, state, -5.0)]


def development_domains() -> dict[str, domains.Domain]:
    found = {
        rule.__name__: from_rule(
            rule,
            name=rule.__name__,
            n_states=states,
            action_names=[str(action) for action in range(actions)],
            start=[0],
            gamma=0.95,
        )
        for rule, states, actions in ((chain, 5, 2), (arms, 7, 6), (ledge, 8, 3))
    }
    names = "two-state", "garnet:reward_noise=0.5", "wet-chicken", "wet-chicken-2d", "archery"
    return found | {name: domains.make(name) for name in (*names, "CliffWalking-v1")}


def scores(domain: domains.Domain, random_rate: float, **size: int) -> torch.Tensor:
    run = tu.explore(domain, "auto", **size)
    best, random = run.total_reward.value + run.regret.value, random_rate * run.steps
    return (run.totals - random) / (best - random)


def constants(values: tuple[float, ...]) -> AbstractContextManager:
    """They are no settings of the agent, so that users have nothing to tune."""
    return mock.patch.multiple(auto, **dict(zip(GRID, values, strict=True)))


def main(argv: list[str] | None = None) -> dict[tuple[float, ...], tu.Estimate]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quick", action="store_true", help="one setting, and a few short trials")
    args = parser.parse_args(argv)
    steps, trials = (300, 2) if args.quick else (STEPS, args.trials)

    tasks = development_domains()
    rates = [
        float(domains.sample(task, steps=10 * steps, policy="uniform", seed=0).reward.mean())
        for task in tasks.values()
    ]
    print(f"| Prior | ξ | Unseen σ | {' | '.join(tasks)} | Mean |\n" + "|---" * 13 + "|")
    results = {}
    shipped = tuple(getattr(auto, name) for name in GRID)
    for values in [shipped] if args.quick else itertools.product(*GRID.values()):
        with constants(values):
            table = torch.stack(
                [
                    scores(task, rate, steps=steps, trials=trials, seed=args.seed)
                    for task, rate in zip(tasks.values(), rates, strict=True)
                ]
            )
        means = table.mean(0)
        results[values] = tu.Estimate(means.mean(), means.std() / trials**0.5)
        cells = *values, *(f"{x:.3f}" for x in table.mean(1)), results[values]
        print("|", " | ".join(map(str, cells)), "|", flush=True)
    best = max(results, key=lambda values: float(results[values].value))
    print(f"\nWith {best}:\n")
    with constants(best):
        exploration_auto.main(
            ["--agents", "auto", f"--seed={args.seed}", *["--quick"] * args.quick]
        )
    return results


if __name__ == "__main__":
    main()
