"""Table 2 of Hans and Udluft (2010): total reward in 5,000 steps, with the paper's parameters.

python experiments/exploration_table2.py     # about 3 core-minutes
"""

import argparse
import warnings

import torchup as tu

# Each cell: the paper's parameters, and its mean ± standard error.
PAPER = {
    ("river-swim", "r-max"): ({"known_after": 16}, "3.02e6 ± 0.03e6"),
    ("river-swim", "mbie-eb"): ({"beta": 0.01}, "3.13e6 ± 0.03e6"),
    ("river-swim", "full"): ({"alpha": 0.3, "xi": -1}, "2.59e6 ± 0.08e6"),
    ("river-swim", "duipi"): ({"alpha": 0.3, "xi": -2}, "0.62e6 ± 0.03e6"),
    ("river-swim", "duipi-qm"): ({"alpha": 0.3, "xi": -0.049}, "3.16e6 ± 0.03e6"),
    ("trap", "r-max"): ({"known_after": 1}, "469 ± 3"),
    ("trap", "mbie-eb"): ({"beta": 0.01}, "558 ± 3"),
    ("trap", "full"): ({"alpha": 0.3, "xi": -0.05}, "521 ± 20"),
    ("trap", "duipi"): ({"alpha": 0.1, "xi": -0.1}, "554 ± 10"),
    ("trap", "duipi-qm"): ({"alpha": 0.1, "xi": -0.049}, "565 ± 11"),
}
# For the cells that differ, another reading of what the paper leaves open. The reward bounds set
# the σR of an unseen transition.
CONVENTIONS = {
    ("river-swim", "mbie-eb"): {"beta": 0.02},
    ("river-swim", "full"): {"reward_bounds": (0, 1000)},
    ("trap", "r-max"): {"known_after": 2},
    ("trap", "full"): {"reward_bounds": (-20, 1)},
    ("trap", "duipi"): {"reward_bounds": (-5, 1)},
}


def main(argv: list[str] | None = None) -> dict[tuple[str, str], tu.Estimate]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--conventions", action="store_true", help="vary what the paper omits")
    parser.add_argument("--quick", action="store_true", help="a few short trials")
    args = parser.parse_args(argv)
    size = {"steps": 300, "trials": 4} if args.quick else {"steps": 5000, "trials": args.trials}

    results = {}
    print(
        "| Domain | Agent | Paper | torchup | Median | Below half the median |\n" + "|---" * 6 + "|"
    )
    rows = CONVENTIONS if args.conventions else {cell: {} for cell in PAPER}
    for (domain, agent), changes in rows.items():
        settings, published = PAPER[domain, agent]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*outside the reward bounds")
            run = tu.explore(domain, agent, seed=args.seed, **size, **settings | changes)
        results[domain, agent], median = run.total_reward, run.totals.median()
        stuck = (run.totals < median / 2).double().mean()
        label = f"{agent}, {changes}" if changes else agent
        cells = domain, label, published, run.total_reward, f"{median:.0f}", f"{stuck:.1%}"
        print("|", " | ".join(map(str, cells)), "|", flush=True)
    return results


if __name__ == "__main__":
    main()
