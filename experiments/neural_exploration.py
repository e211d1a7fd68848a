"""The neural agent, with its network trained and untrained, and three other agents.

python -m experiments.neural_exploration               # 30 core-minutes; needs the extra gymnasium
python -m experiments.neural_exploration --quarters    # 3 core-minutes

An agent has solved a task once it has succeeded in 9 of 10 consecutive episodes. All agents run in
the same loop, on one thread, and stop there or at the task's limit.
"""

import argparse
import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch

import torchup as tu
from experiments.neural_exploration_baselines import Dqn, Refitting

AGENTS = ("neural", "untrained", "refitting", "dqn", "bootstrapped")
QUARTERS, QUARTERS_STEPS = ("CartPole-v1", "Acrobot-v1"), 20_000
SEEDS, LONGEST_EPISODE, SENSORS, SENSOR_NOISE = 10, 200, 32, 0.1


class Task(NamedTuple):
    """
    Attributes:
        succeeded: Whether an episode did, from whether it terminated and its last reward.
        limit: On the episodes.
        target_every, prior_scale: The settings of the deep Q-networks, which suit this task alone.
    """

    make: Callable[[int], gymnasium.Env]
    succeeded: Callable[[bool, float], bool]
    limit: int = 80
    target_every: int = 20
    prior_scale: float = 1.0


class Result(NamedTuple):
    """`episodes` is infinite for a task that was not solved. `seconds` is CPU time."""

    episodes: float
    successes: int
    seconds: float


def sea(size: int, limit: int) -> Task:
    def make(seed: int) -> gymnasium.Env:
        env = tu.domains.gymnasium_env("deep-sea", size=size, seed=seed)
        return gymnasium.wrappers.FlattenObservation(env)

    return Task(make, lambda _, reward: reward > 0, limit, target_every=4, prior_scale=10.0)


def through_sensors(name: str, usual_sizes: Sequence[float]) -> Callable[[int], gymnasium.Env]:
    """Each sensor reads a random mixture of the state's coordinates, with Gaussian noise."""

    def make(seed: int) -> gymnasium.Env:
        rng, size = np.random.default_rng(seed), len(usual_sizes)
        mixing = rng.normal(size=(size, SENSORS)) / size**0.5
        return gymnasium.wrappers.TransformObservation(
            gymnasium.make(name, max_episode_steps=LONGEST_EPISODE),
            lambda state: rng.normal(state / usual_sizes @ mixing, SENSOR_NOISE),
            gymnasium.spaces.Box(-np.inf, np.inf, (SENSORS,), float),
        )

    return make


def ended(terminated: bool, reward: float) -> bool:
    return terminated


def lasted(terminated: bool, reward: float) -> bool:
    return not terminated


TASKS = {
    "deep-sea": sea(20, 150),
    "car": Task(lambda _: gymnasium.make("MountainCar-v0"), ended),
    "noisy-car": Task(through_sensors("MountainCar-v0", (0.5, 0.03)), ended),
    "noisy-pole": Task(through_sensors("CartPole-v1", (1, 1, 0.1, 1)), lasted, limit=120),
}


def make_agent(name: str, env: gymnasium.Env, task: Task, seed: int) -> Any:
    space, sizes = env.observation_space, {"n_actions": int(env.action_space.n), "seed": seed}
    if name in ("neural", "untrained"):
        frozen = {"learning_rate": 0.0} if name == "untrained" else {}
        return tu.online.Neural(shape=space.shape, **sizes, **frozen)
    if name == "refitting":
        return Refitting(**sizes)
    own = {"epsilon": 0.05} if name == "dqn" else {"members": 10, "prior_scale": task.prior_scale}
    capacity = task.limit * LONGEST_EPISODE
    return Dqn(space=space, capacity=capacity, target_every=task.target_every, **sizes, **own)


def solve(name: str, task: Task, seed: int) -> Result:
    env, successes, began = task.make(seed), [], time.process_time()
    agent = make_agent(name, env, task, seed)
    while len(successes) < task.limit and sum(successes[-10:]) < 9:
        state, _ = env.reset(seed=None if successes else seed)
        terminated = truncated = False
        while not (terminated or truncated):
            action = agent.act(state)
            next_state, reward, terminated, truncated, _ = env.step(action)
            agent.observe(state, action, reward, next_state, terminated)
            state = next_state
        agent.end_episode()
        successes.append(bool(task.succeeded(terminated, reward)))
    episodes = len(successes) if sum(successes[-10:]) >= 9 else math.inf
    return Result(episodes, sum(successes), time.process_time() - began)


def race(tasks: dict[str, Task], seeds: int, agents: Sequence[str]) -> dict[Any, list[Result]]:
    results = {}
    print("| Task | Agent | Solved | Episodes, median | Range | CPU seconds, median | Range |")
    print("|---" * 7 + "|")
    for label, task in tasks.items():
        for name in agents:
            runs = results[label, name] = [solve(name, task, seed) for seed in range(seeds)]
            episodes, _, seconds = zip(*runs, strict=True)
            solved = f"{sum(map(math.isfinite, episodes))} of {seeds}"
            spans = (
                f"{statistics.median(x):.3g} | {min(x):.3g} to {max(x):.3g}"
                for x in (episodes, seconds)
            )
            print("|", " | ".join([label, name, solved, *spans]), "|", flush=True)
    return results


def quarters(tasks: Sequence[str], steps: int, seeds: int) -> dict[Any, list[float]]:
    """The mean return of the episodes that end in each quarter of a run."""
    results = {}
    for task in tasks:
        for seed in range(seeds):
            run = tu.explore(task, steps=steps, seed=seed)
            log, returns = run.transitions(), run.episode_returns()
            part = (log.terminated | log.truncated).nonzero()[:, 0] * 4 // steps
            results[task, seed] = means = [float(returns[part == k].mean()) for k in range(4)]
            cells = task, str(seed), *(f"{mean:.0f}" for mean in means)
            print("|", " | ".join(cells), "|", flush=True)
    return results


def main(argv: list[str] | None = None) -> dict[Any, Any]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tasks", nargs="+", choices=[*TASKS, *QUARTERS])
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=AGENTS)
    parser.add_argument("--seeds", type=int, default=SEEDS, help="how many, counted from 0")
    parser.add_argument("--quarters", action="store_true", help="long runs of Gymnasium tasks")
    parser.add_argument("--quick", action="store_true", help="one seed of a tiny problem")
    args = parser.parse_args(argv)
    if args.quarters:
        size = (150, 1) if args.quick else (QUARTERS_STEPS, args.seeds)
        return quarters(args.tasks or QUARTERS, *size)
    if args.quick:
        return race({"deep-sea": sea(3, 16)}, 1, args.agents)
    return race({name: TASKS[name] for name in args.tasks or TASKS}, args.seeds, args.agents)


if __name__ == "__main__":
    torch.set_num_threads(1)
    # Without this, the baselines' unused weights can slow them down through subnormal numbers.
    torch.set_flush_denormal(True)
    main()
