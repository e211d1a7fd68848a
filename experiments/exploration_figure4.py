"""Figure 4 of Hans and Udluft (2010): DUIPI's rewards in Trap's first 1,000 steps, for three ξ.

python experiments/exploration_figure4.py     # seconds with the extra `fast`

The picture shows the first trial. The table counts the landings on the trap over all trials.
"""

import argparse
from pathlib import Path

import torchup as tu
from torchup.figures.online import reward_traces


def main(argv: list[str] | None = None) -> dict[float, list[tu.Estimate]]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("runs/exploration"))
    parser.add_argument("--quick", action="store_true", help="a few trials")
    args = parser.parse_args(argv)
    trials = 8 if args.quick else args.trials

    landings, traces = {}, {}
    print("| ξ | Landings in steps 1 to 300 | 301 to 1,000 |\n" + "|---" * 3 + "|")
    for xi in (-0.1, -0.5, -1.0):
        rewards = tu.explore(
            "trap",
            "duipi",
            xi=xi,
            alpha=0.1,
            steps=1000,
            trials=trials,
            record=trials,
            seed=args.seed,
        ).rewards
        counts = ((part < 0).double().sum(1) for part in rewards.tensor_split([300], dim=1))
        landings[xi] = [tu.Estimate(count.mean(), count.std() / trials**0.5) for count in counts]
        traces[f"ξ = {xi:g}"] = rewards[0]
        print(f"| {xi:g} | {landings[xi][0]} | {landings[xi][1]} |", flush=True)
    args.out.mkdir(parents=True, exist_ok=True)
    reward_traces(traces).savefig(args.out / "exploration-figure4.png", dpi=100)
    return landings


if __name__ == "__main__":
    main()
