"""What learning costs beside one comparison, on a mailing with 10 features and three arms.

    python -m experiments.benchmarks.trees     # pip install econml for the peer

Both trees get the same scores. Times are those of the CPU.
"""

import argparse
import time
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np

import torchup as tu
from experiments import designs
from experiments.benchmarks import measuring
from torchup.numerics.kernels.trees import LeafTerms
from torchup.policies.trees import Scores, best_tree


def cpu_time(job: Callable[[], Any]) -> tuple[float, Any]:
    start = time.process_time()
    result = job()
    return time.process_time() - start, result


def measure(rows: int) -> dict[str, tuple[float, float | None]]:
    """Each job's time, and for a tree its true return on the log's rows."""
    log = designs.three_regions(np.random.default_rng(0), rows).log
    columns, own = log.state_columns(), np.eye(3)[log.action.numpy()]
    means = designs.region_means(columns["u"].values.numpy(), columns["v"].values.numpy())
    value = own * (log.reward.numpy() - log.reward.numpy().mean())[:, None]
    value /= designs.region_chances(means)

    def exact_tree() -> np.ndarray:
        mass, action = np.full(rows, 1 / rows), np.zeros(rows, int)
        scores = Scores(columns=columns, value=value, variance=0 * own, count=own, mass=mass)
        for leaf in best_tree(scores, 2, LeafTerms(0.0, np.ones(3), np.ones(3))):
            action[leaf.cases] = leaf.action
        return action

    def asking(new: str, **options: Any) -> Callable[[], Any]:
        return lambda: tu.compare(log, new, "logged", horizon=1, **options)

    jobs = {"one comparison": asking("always=1"), "learn": asking("learn")}
    jobs |= {
        "learn, with a limit": asking("learn", limit="0<=20%"),
        "a tree of depth 2": exact_tree,
    }
    if find_spec("econml"):
        from econml.policy import PolicyTree

        state, peer = log.state.numpy(), PolicyTree(max_depth=2, honest=False, random_state=0)
        jobs["EconML's PolicyTree"] = lambda: peer.fit(state, value).predict(state)
    found = {}
    for name, job in jobs.items():
        took, result = cpu_time(job)
        is_tree = isinstance(result, np.ndarray)
        found[name] = took, means[np.arange(rows), result].mean() if is_tree else None
    return found


def main(argv: list[str] | None = None) -> dict[str, tuple[float, float | None]]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=60_000)
    parser.add_argument("--quick", action="store_true", help="one small run")
    options = parser.parse_args(argv)
    # The first run loads the libraries and the kernel.
    results = measure(2000)
    if not options.quick:
        results = measure(options.rows)
    measuring.print_header("Job", "CPU time", "Comparisons", "True return")
    for name, (took, earned) in results.items():
        ratio = f"{took / results['one comparison'][0]:.2f}"
        measuring.print_row(name, measuring.seconds(took), ratio, f"{earned:.3f}" if earned else "")
    return results


if __name__ == "__main__":
    main()
