"""The neural agent against ε-greedy DQN and bootstrapped DQN with priors, and on two new tasks.

python -m experiments.neural_exploration               # 30 core-minutes; needs the extra gymnasium
python -m experiments.neural_exploration --held-out    # 6 core-minutes

An agent has solved a task once it has succeeded in 9 of 10 consecutive episodes. All agents run in
the same loop, on one thread, and stop there or at the task's limit.
"""

import argparse
import math
import statistics
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium
import torch

import torchup as tu
from experiments.neural_exploration_baselines import Dqn

AGENTS = ("neural", "untrained", "dqn", "bootstrapped")
# Each task: the limit on episodes, and the baselines' settings, which suit that task alone.
TASKS = {
    "deep-sea:size=20": (150, {"target_every": 4}, {"prior_scale": 10.0}),
    "MountainCar-v0": (80, {"target_every": 20}, {"prior_scale": 1.0}),
}
QUICK_TASKS = {"deep-sea:size=4": (25, *TASKS["deep-sea:size=20"][1:])}
HELD_OUT, HELD_OUT_STEPS, PARTS = ("Acrobot-v1", "CartPole-v1"), 20_000, 4
SEEDS, LONGEST_EPISODE = 10, 200


class Result(NamedTuple):
    """`episodes` is infinite for a task that was not solved. `seconds` is CPU time."""

    episodes: float
    successes: int
    seconds: float


def make_env(task: str, seed: int) -> gymnasium.Env:
    if not task.startswith("deep-sea"):
        return gymnasium.make(task)
    # The seed also decides which action leads right in each cell.
    return gymnasium.wrappers.FlattenObservation(tu.domains.gymnasium_env(task, seed=seed))


def make_agent(name: str, env: gymnasium.Env, setup: tuple[Any, ...], seed: int) -> Any:
    (limit, of_both, of_ensemble), space = setup, env.observation_space
    task = {"n_actions": int(env.action_space.n), "seed": seed}
    if name in ("neural", "untrained"):
        frozen = {"learning_rate": 0.0} if name == "untrained" else {}
        return tu.online.Neural(shape=space.shape, **task, **frozen)
    own = {"epsilon": 0.05} if name == "dqn" else {"members": 10, **of_ensemble}
    return Dqn(space=space, capacity=limit * LONGEST_EPISODE, **task, **of_both, **own)


def solve(agent: Any, env: gymnasium.Env, limit: int, seed: int) -> Result:
    successes, began = [], time.process_time()
    while len(successes) < limit and sum(successes[-10:]) < 9:
        state, _ = env.reset(seed=None if successes else seed)
        terminated = truncated = False
        while not (terminated or truncated):
            action = agent.act(state)
            next_state, reward, terminated, truncated, _ = env.step(action)
            agent.observe(state, action, reward, next_state, terminated)
            state = next_state
        agent.end_episode()
        # The car succeeds by ending its episode, and the diver by ending it on the treasure.
        successes.append(terminated and ("MountainCar" in env.spec.id or reward > 0))
    episodes = len(successes) if sum(successes[-10:]) >= 9 else math.inf
    return Result(episodes, sum(successes), time.process_time() - began)


def race(tasks: dict[str, Any], seeds: int, agents: Sequence[str]) -> dict[Any, list[Result]]:
    results: dict[Any, list[Result]] = {(task, name): [] for task in tasks for name in agents}
    for task, setup in tasks.items():
        for seed in range(seeds):
            for name in agents:
                env = make_env(task, seed)
                result = solve(make_agent(name, env, setup, seed), env, setup[0], seed)
                results[task, name].append(result)
                print(f"{task}, seed {seed}, {name}: {result}", flush=True)
    print("| Task | Agent | Solved | Episodes, median | Range | CPU seconds, median | Range |")
    print("|---" * 7 + "|")
    for (task, name), runs in results.items():
        episodes, _, seconds = zip(*runs, strict=True)
        solved = f"{sum(map(math.isfinite, episodes))} of {len(runs)}"
        spans = (
            f"{statistics.median(x):.3g} | {min(x):.3g} to {max(x):.3g}"
            for x in (episodes, seconds)
        )
        print("|", " | ".join([task, name, solved, *spans]), "|")
    return results


def held_out(steps: int, seeds: range) -> dict[Any, list[float]]:
    """The mean return of the episodes that end in each part of a run."""
    results = {}
    for task in HELD_OUT:
        for seed in seeds:
            run = tu.explore(task, steps=steps, seed=seed)
            log, returns = run.transitions(), run.episode_returns()
            part = (log.terminated | log.truncated).nonzero()[:, 0] * PARTS // steps
            results[task, seed] = means = [float(returns[part == k].mean()) for k in range(PARTS)]
            cells = task, str(seed), *(f"{mean:.0f}" for mean in means)
            print("|", " | ".join(cells), "|", flush=True)
    return results


def main(argv: list[str] | None = None) -> dict[Any, Any]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=AGENTS)
    parser.add_argument("--seeds", type=int, default=SEEDS, help="how many, counted from 0")
    parser.add_argument("--held-out", action="store_true", help="Acrobot and CartPole instead")
    parser.add_argument("--quick", action="store_true", help="one seed of a tiny problem")
    args = parser.parse_args(argv)
    if args.held_out:
        return held_out(*((150, range(1)) if args.quick else (HELD_OUT_STEPS, range(5))))
    if args.quick:
        return race(QUICK_TASKS, 1, args.agents)
    return race({task: TASKS[task] for task in args.tasks}, args.seeds, args.agents)


if __name__ == "__main__":
    torch.set_num_threads(1)
    # Without this, the baselines' unused weights can slow them down through subnormal numbers.
    torch.set_flush_denormal(True)
    main()
