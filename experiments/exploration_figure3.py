"""Figure 3 of Hans and Udluft (2010): RiverSwim's total reward against ξ.

python experiments/exploration_figure3.py     # about a minute
"""

import argparse
from pathlib import Path

import torchup as tu
from torchup.figures import reward_against_xi

XI = {
    "full": (0, -0.1, -0.25, -0.5, -1, -2, -3, -4, -6),
    "duipi": (0, -0.5, -1, -2, -3, -5, -7, -10, -15),
    "duipi-qm": (0, -0.002, -0.005, -0.01, -0.02, -0.03, -0.049, -0.065, -0.08),
}


def main(argv: list[str] | None = None) -> dict[str, dict[float, tu.Estimate]]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("runs/exploration"))
    parser.add_argument("--quick", action="store_true", help="a few short trials")
    args = parser.parse_args(argv)
    size = {"steps": 300, "trials": 4} if args.quick else {"steps": 5000, "trials": args.trials}

    curves: dict[str, dict[float, tu.Estimate]] = {agent: {} for agent in XI}
    for agent, values in XI.items():
        for xi in values:
            run = tu.explore("river-swim", agent, xi=xi, alpha=0.3, seed=args.seed, **size)
            curves[agent][xi] = run.total_reward
            print(f"{agent}, ξ = {xi:g}: {run.total_reward}", flush=True)
    args.out.mkdir(parents=True, exist_ok=True)
    reward_against_xi(curves).savefig(args.out / "exploration-figure3.png", dpi=100)
    return curves


if __name__ == "__main__":
    main()
