"""Figure 4 of Hans and Udluft (2010): DUIPI's rewards in Trap's first 1,000 steps, for three ξ.

python experiments/exploration_figure4.py     # seconds

The picture shows the trial with the median total. The table has means over all trials, and two
larger |ξ|.
"""

import argparse
from pathlib import Path

import torchup as tu
from torchup.figures import reward_traces

PAPER_XI, LARGER_XI = (-0.1, -0.5, -1.0), (-2.0, -4.0)


def main(argv: list[str] | None = None) -> dict[float, list[tu.Estimate]]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("runs/exploration"))
    parser.add_argument("--quick", action="store_true", help="a few trials")
    args = parser.parse_args(argv)
    trials = 8 if args.quick else args.trials

    results, traces = {}, {}
    print("| ξ | Flags delivered | Landings on the trap, steps 1 to 300 | 301 to 1,000 |")
    print("|---" * 4 + "|")
    for xi in PAPER_XI + LARGER_XI:
        size = {"steps": 1000, "trials": trials, "record": trials}
        run = tu.explore("trap", "duipi", xi=xi, alpha=0.1, seed=args.seed, **size)
        events = run.rewards > 0, *(run.rewards < 0).tensor_split([300], dim=1)
        counts = (each.double().sum(1) for each in events)
        results[xi] = [tu.Estimate(count.mean(), count.std() / trials**0.5) for count in counts]
        if xi in PAPER_XI:
            traces[f"ξ = {xi:g}"] = run.rewards[run.totals.median(0).indices]
        print(f"| {xi:g} | {' | '.join(map(str, results[xi]))} |", flush=True)
    args.out.mkdir(parents=True, exist_ok=True)
    reward_traces(traces).savefig(args.out / "exploration-figure4.png", dpi=100)
    return results


if __name__ == "__main__":
    main()
