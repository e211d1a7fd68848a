"""The regret of `auto` over that of posterior sampling, on generated families of tasks.

python -m experiments.exploration_suite               # the development half
python -m experiments.exploration_suite --held-out    # about 2 core-minutes each

A step's regret is what its action loses against the best one, by the true long-run values. The sum
has the mean of the usual regret, up to a bounded term, without the luck of the rewards.
"""

import argparse
from typing import NamedTuple

import numpy as np

import torchup as tu
from experiments import exploration_families as families
from experiments import exploration_sampling as sampling
from experiments.exploration_sampling import Prior
from torchup.domains import Domain

# The first had the least regret on the development half. The others suit some families better.
PRIORS = (
    Prior(outcome_count=0.01, reward_count=0.1, mean=0.5, noise=0.01, period=10),
    Prior(outcome_count=0.003, reward_count=1.0, mean=0.5, noise=0.01, period=10),
)
TASKS, TRIALS = 12, 8


class Ratios(NamedTuple):
    """Against the first prior, with a standard error over tasks, and against the family's best."""

    tuned: float
    sem: float
    best_prior: float


def losses(domain: Domain) -> np.ndarray:
    """(S, A) V − Q under the long-run average, restarts included. Half steps damp cycles."""
    p, start, v = domain.probability.numpy(), domain.start.numpy(), np.zeros(domain.n_states)
    reward, (low, high) = (p * domain.reward.numpy()).sum(-1), domain.reward_bounds
    for _ in range(100_000):
        q = reward + (p * np.where(domain.terminated, start @ v, v[domain.successor])).sum(-1)
        gain = q.max(1) - v
        if np.ptp(gain) < 1e-9 * (high - low):
            return q.max(1, keepdims=True) - q
        v += (gain - start @ gain) / 2
    raise RuntimeError("The values have not converged.")


def regrets(task: families.Task, trials: int, seed: int) -> list[float]:
    """The mean of `auto`, and that of posterior sampling with each prior."""
    size = {"steps": task.steps, "trials": trials, "seed": seed}
    visits = [tu.explore(task.domain, record=0, **size).agent.visits.numpy()]
    visits += [sampling.visits(task.domain, prior, **size) for prior in PRIORS]
    loss = losses(task.domain)
    return [float((each * loss).sum()) / trials for each in visits]


def ratios(family: families.Family, tasks: int, trials: int) -> Ratios:
    """Geometric means over the tasks."""
    logs = np.log([regrets(families.draw(family, k), trials, k) for k in range(tasks)])
    gaps = logs[:, :1] - logs[:, 1:]
    means = np.exp(gaps.mean(0))
    return Ratios(means[0], means[0] * gaps[:, 0].std(ddof=1) / tasks**0.5, means.max())


def main(argv: list[str] | None = None) -> dict[str, Ratios]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--trials", type=int, default=TRIALS)
    parser.add_argument("--quick", action="store_true", help="two tasks of each family, one trial")
    args = parser.parse_args(argv)

    results, size = {}, (2, 1) if args.quick else (TASKS, args.trials)
    print("| Family | Ratio | Against the better prior |\n|---|---|---|")
    for family in families.HELD_OUT if args.held_out else families.DEVELOPMENT:
        row = results[family.__name__] = ratios(family, *size)
        print(f"| {family.__name__} | {row.tuned:.2f} ± {row.sem:.2f} | {row.best_prior:.2f} |")
    tuned, _, best_prior = np.exp(np.log(list(results.values())).mean(0))
    print(f"| Geometric mean | {tuned:.2f} | {best_prior:.2f} |")
    return results


if __name__ == "__main__":
    main()
