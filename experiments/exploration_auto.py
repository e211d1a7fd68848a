"""The default agent `auto` beside posterior sampling, each with one setting for every domain.

python experiments/exploration_auto.py     # 4 core-minutes; needs the extras fast and gymnasium

The Gymnasium environments run from their published tables, with their time limits and masks.
"""

import argparse
from typing import Any

import torchup as tu
from torchup import domains

AGENTS = ("auto", "psrl")
# Each domain: the steps, and the trials of auto and of psrl, which has no compiled loop.
SIZES = {
    "river-swim": (5000, 4000, 400),
    "trap": (5000, 2000, 60),
    "FrozenLake-v1": (20_000, 200, 20),
    "Taxi-v4": (40_000, 10, 3),
}


def totals(name: str, agent: str, steps: int, trials: int, seed: int) -> dict[str, Any]:
    run = tu.explore(
        domains.make(name), agent, steps=steps, trials=trials, record=trials, seed=seed
    )
    late = run.rewards[:, -steps // 5 :].mean(1)
    return {
        "total": run.total_reward,
        "late": tu.Estimate(late.mean(), late.std() / trials**0.5),
        "best": float(run.total_reward.value + run.regret.value) / steps,
    }


def first_treasure(agent: str, size: int, episodes: int, seed: int) -> int | None:
    """The episode in which the treasure is first found. The seed also shuffles the actions."""
    sea = domains.make("deep-sea", size=size, seed=seed)
    # Posterior sampling draws once an episode, and needs a sweep for each of its steps.
    schedule = {"replan_every": size, "sweeps": 2 * size} if agent == "psrl" else {}
    run = tu.explore(sea, agent, steps=size * episodes, seed=seed, **schedule)
    found = (run.rewards[0] > 0).nonzero()
    return int(found[0]) // size + 1 if len(found) else None


def main(argv: list[str] | None = None) -> dict[tuple[str, str], Any]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=AGENTS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quick", action="store_true", help="a few short trials")
    args = parser.parse_args(argv)

    results: dict[tuple[str, str], Any] = {}
    print("| Domain | Steps | Agent | Trials | Total | A step, last fifth | Optimum a step |")
    print("|---" * 7 + "|")
    for name, (steps, *trial_counts) in SIZES.items():
        if args.quick and name == "Taxi-v4":
            continue
        for agent in args.agents:
            size = (100, 2) if args.quick else (steps, trial_counts[AGENTS.index(agent)])
            row = results[name, agent] = totals(name, agent, *size, args.seed)
            cells = name, size[0], agent, size[1], row["total"], row["late"], f"{row['best']:.4g}"
            print("|", " | ".join(map(str, cells)), "|", flush=True)
    size, episodes, seeds = (5, 40, 2) if args.quick else (30, 1000, 5)
    for agent in args.agents:
        found = [first_treasure(agent, size, episodes, args.seed + k) for k in range(seeds)]
        results["deep-sea", agent] = found
        print(f"deep-sea of size {size}, {agent}: first treasure in episodes {found}", flush=True)
    return results


if __name__ == "__main__":
    main()
