"""The cost of σJ, against a bootstrap with 1,000 resamples.

    python experiments/benchmarks/bootstrap.py

Both start from a log's counts, and both pay for estimating and solving. The bootstrap resamples
the counts, not the rows, and is batched where the model is dense.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

import torchup as tu
from torchup import domains

BATCH = 100
Job = Callable[[], Tensor]


def jobs(states: int, resamples: int) -> tuple[Job, Job]:
    domain = domains.garnet(states=states, actions=4, seed=0)
    policy, rng = tu.solve(domain.model(), gamma=0.95).policy, torch.Generator().manual_seed(0)
    log = domains.sample_pairs(domain, 100, seed=0).statistics()

    def value(model: tu.Model) -> Tensor:
        return tu.evaluate(model, policy, gamma=0.95).v.mean(-1)

    def propagated() -> Tensor:
        return tu.evaluate(tu.estimate(log), policy, gamma=0.95).expected_return().std

    def batched() -> Tensor:
        place = log.state.long(), log.action.long(), log.outcome.long()
        reward = torch.zeros(states, 4, states, dtype=torch.float64).index_put(
            place, log.reward_mean
        )
        values = []
        for done in range(0, resamples, BATCH):
            size = min(BATCH, resamples - done)
            counts = reward.new_zeros(size, *reward.shape)
            counts[:, *place] = torch.poisson(log.count.double().expand(size, -1), rng)
            values.append(value(tu.estimate_from_counts(counts, reward)))
        return torch.cat(values).std()

    def one_by_one() -> Tensor:
        drawn = (
            replace(log, count=torch.poisson(log.count.double(), rng)) for _ in range(resamples)
        )
        return torch.stack([value(tu.estimate(each)) for each in drawn]).std()

    return propagated, batched if tu.estimate(log).storage == "dense" else one_by_one


def timed(job: Job, repeats: int) -> tuple[float, float]:
    """The median time in seconds, and the result."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - began)
    return sorted(times)[repeats // 2], float(result)


def main(argv: list[str] | None = None) -> dict[int, dict[str, float]]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="100 resamples of the small model")
    args = parser.parse_args(argv)
    results = {}
    print("| States | σJ | Time | Bootstrap σ | Time | Ratio |\n" + "|---" * 6 + "|")
    for states in (50,) if args.quick else (50, 1000):
        propagated, bootstrap = jobs(states, 100 if args.quick else 1000)
        (fast, std), (slow, drawn) = timed(propagated, 21), timed(bootstrap, 1)
        results[states] = {"std": std, "bootstrap": drawn, "ratio": slow / fast}
        times = f"{std:.4f} | {1000 * fast:.1f} ms | {drawn:.4f} | {slow:.2f} s"
        print(f"| {states:,} | {times} | 1/{slow / fast:.0f} |")
    return results


if __name__ == "__main__":
    main()
