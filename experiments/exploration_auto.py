"""The default agent `auto` beside two baselines, each with one setting for every domain.

python experiments/exploration_auto.py     # 6 core-minutes; needs the extra gymnasium

The Gymnasium environments run from their published tables, with their time limits and masks.
"""

import argparse
from typing import Any

import torchup as tu
from torchup import domains

AGENTS = ("auto", "psrl", "ube")
# Each domain: the steps, and the trials of each agent. Only auto has a compiled loop.
SIZES = {
    "bandit:arms=10": (10_000, 500, 100, 100),
    "six-arms": (5000, 500, 100, 100),
    "river-swim": (5000, 1000, 400, 100),
    "trap": (5000, 400, 60, 30),
    "FrozenLake-v1": (20_000, 50, 20, 10),
    "Taxi-v4": (40_000, 3, 3, 0),
}
STUDIES = (*SIZES, "deep-sea", "bandit")


def totals(name: str, agent: str, steps: int, trials: int, seed: int) -> dict[str, Any]:
    run = tu.explore(
        domains.make(name), agent, steps=steps, trials=trials, record=trials, seed=seed
    )
    late = run.rewards[:, -steps // 5 :].mean(1)
    return {
        "total": run.total_reward,
        "regret": run.regret,
        "late": tu.Estimate(late.mean(), late.std() / trials**0.5),
        "best": round(float(run.total_reward.value + run.regret.value) / steps, 4),
    }


def first_treasure(agent: str, size: int, episodes: int, seed: int) -> int | None:
    """The episode in which the treasure is first found. The seed also shuffles the actions."""
    sea = domains.make("deep-sea", size=size, seed=seed)
    # Posterior sampling draws once an episode, and needs a sweep for each of its steps.
    schedule = {"replan_every": size, "sweeps": 2 * size} if agent == "psrl" else {}
    run = tu.explore(sea, agent, steps=size * episodes, seed=seed, **schedule)
    found = (run.rewards[0] > 0).nonzero()
    return int(found[0]) // size + 1 if len(found) else None


def two_arms(steps: int, trials: int, seed: int) -> dict[str, Any]:
    """`auto` on arms that pay with the chances 0.5 and 0.4. The regret is the expected one."""
    agent = tu.explore("bandit", steps=steps, trials=trials, record=0, seed=seed).agent
    regret = 0.1 * agent.visits[:, 0, 1].double()
    return {
        "regret": tu.Estimate(regret.mean(), regret.std() / trials**0.5),
        "prefer the worse arm": float(agent.scores()[:, 0].argmax(-1).double().mean()),
    }


def main(argv: list[str] | None = None) -> dict[tuple[str, Any], Any]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=AGENTS)
    parser.add_argument("--domains", nargs="+", choices=STUDIES, default=STUDIES)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quick", action="store_true", help="a few short trials")
    args = parser.parse_args(argv)

    results: dict[tuple[str, Any], Any] = {}
    print("| Domain | Steps | Agent | Trials | Total | Regret | A step, last fifth | Optimum |")
    print("|---" * 8 + "|")
    for name, (steps, *trial_counts) in SIZES.items():
        if name not in args.domains or (args.quick and name == "Taxi-v4"):
            continue
        for agent, trials in zip(AGENTS, trial_counts, strict=True):
            if agent in args.agents and trials:
                size = (30, 2) if args.quick else (steps, trials)
                row = results[name, agent] = totals(name, agent, *size, args.seed)
                cells = name, size[0], agent, size[1], *row.values()
                print("|", " | ".join(map(str, cells)), "|", flush=True)
    size, episodes, seeds = (5, 20, 2) if args.quick else (30, 300, 5)
    for agent in {"auto", "psrl"} & {*args.agents} if "deep-sea" in args.domains else ():
        found = [first_treasure(agent, size, episodes, args.seed + k) for k in range(seeds)]
        results["deep-sea", agent] = found
        print(f"deep-sea of size {size}, {agent}: first treasure in episodes {found}", flush=True)
    if "bandit" in args.domains and "auto" in args.agents:
        for steps in (100,) if args.quick else (1000, 10_000, 100_000):
            row = results["bandit", steps] = two_arms(steps, 400, args.seed)
            print(f"two arms, {steps:,} steps:", *(f"{k} {x}" for k, x in row.items()), flush=True)
    return results


if __name__ == "__main__":
    main()
