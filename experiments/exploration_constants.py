"""Chooses the constants of the agent `auto`, on generated domains alone.

python -m experiments.exploration_constants     # about 2 core-minutes

A domain's loss is its regret, as a share of what the best policy gains over a baseline, and at
most 1. The baseline is random actions or, where they lose and the best policy wins, no reward. The
search starts at the constants in use. It doubles or halves one at a time, and keeps what lowers the
mean loss by over 1%.
"""

import argparse
from functools import cache
from random import Random
from statistics import fmean
from unittest import mock

import torchup as tu
from experiments import exploration_families as families
from torchup import domains
from torchup.online import Auto

START = Auto.constants._asdict()
WORTH_A_CHANGE = 0.99
# The small domains are cheap and noisy, so they get more trials.
TRIALS = {"bandit": 12, "sticky_lock": 12, "costly_maze": 1, "slippery_maze": 3}
OTHER_TRIALS = 4


class Suite:
    def __init__(self, size: int, seed: int) -> None:
        self.tasks: dict[str, list] = {}
        for family in families.FAMILIES:
            rng = Random(f"{family.__name__} {seed}")
            drawn = [families.draw(family, rng) for _ in range(size)]
            self.tasks[family.__name__] = [(*task, *rates(task[0])) for task in drawn]

    def losses(self, agent: str = "auto") -> dict[str, float]:
        """Each family's mean loss."""

        def loss(family: str, seed: int) -> float:
            domain, steps, best, baseline = self.tasks[family][seed]
            size = {"steps": steps, "trials": TRIALS.get(family, OTHER_TRIALS), "record": 0}
            earned = float(tu.explore(domain, agent, seed=seed, **size).total_reward.value)
            return min((best - earned / steps) / (best - baseline), 1)

        return {
            family: fmean(loss(family, seed) for seed in range(len(tasks)))
            for family, tasks in self.tasks.items()
        }


def rates(domain: domains.Domain) -> tuple[float, float]:
    """The reward a step of the best policy, and of the baseline."""
    run = tu.explore(domain, steps=1)
    random = domains.sample(domain, steps=50_000, policy="uniform", seed=0).reward.mean()
    best = float(run.total_reward.value + run.regret.value)
    return best, max(float(random), 0) if best > 1e-6 * domain.reward_bounds[1] > 0 else float(
        random
    )


def show(label: object, losses: dict[str, float]) -> float:
    mean = fmean(losses.values())
    print(f"| {label} |", " | ".join(f"{x:.3f}" for x in (*losses.values(), mean)), "|", flush=True)
    return mean


def search(suite: Suite) -> dict[str, float]:
    @cache
    def loss(*values: float) -> float:
        # They are no settings of the agent, so that users have nothing to tune.
        with mock.patch.object(Auto, "constants", Auto.constants._make(values)):
            return show(values, suite.losses())

    best, before = START, None
    while best != before:
        before = best
        for name in START:
            for factor in (2, 0.5):
                while True:
                    changed = best | {name: best[name] * factor}
                    if loss(*changed.values()) >= WORTH_A_CHANGE * loss(*best.values()):
                        break
                    best = changed
    return best


def main(argv: list[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=16, help="the domains of each family")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quick", action="store_true", help="no search, and one domain a family")
    args = parser.parse_args(argv)

    names = [family.__name__ for family in families.FAMILIES]
    print(f"| Setting | {' | '.join(names)} | All |\n" + "|---" * (len(names) + 2) + "|")
    if not args.quick:
        print(f"Chosen: {search(Suite(args.size, args.seed))}")
    fresh = Suite(1 if args.quick else args.size, args.seed + 1).losses()
    show("`auto` as it is, on fresh domains", fresh)
    return fresh


if __name__ == "__main__":
    main()
