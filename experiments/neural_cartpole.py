"""Assess and learn policies for Gymnasium's CartPole-v1 from a log, then check by playing.

    python experiments/neural_cartpole.py          # about 5 minutes; needs gymnasium

Each log is played by a controller that is right 60% of the time. It is compared with one that is
right 70% of the time, and with a policy that `compare` learns on half of the episodes. The curves
of the fits go to TensorBoard.
"""

import argparse
import json
import warnings
from collections.abc import Callable
from pathlib import Path

import gymnasium
import numpy as np
import torch
from torch import Tensor, nn

import torchup as tu
from torchup import neural

GAMMA = 0.95


class Standardise(nn.Module):
    def __init__(self, states: Tensor) -> None:
        super().__init__()
        self.register_buffer("spread", states.std(0).float())

    def forward(self, states: Tensor) -> Tensor:
        return states / self.spread


def controller(right_share: float) -> Callable[[Tensor], Tensor]:
    """Pushes towards the side that the pole falls to, but only that share of the time."""

    def policy(states: Tensor) -> Tensor:
        falls_right = states[:, 2] + 0.5 * states[:, 3] > 0
        right = torch.where(falls_right, right_share, 1 - right_share)
        return torch.stack([1 - right, right], 1)

    return policy


SHAKY, STEADIER = controller(0.6), controller(0.7)


def play(policy: Callable[[Tensor], Tensor], episodes: int, seed: int) -> tu.Transitions:
    """One episode in each of many environments, in step, so that the policy sees batches."""
    envs = gymnasium.make_vec("CartPole-v1", episodes, vectorization_mode="vector_entry_point")
    # Its own stream: the environment's seed would repeat the draws of the start states.
    random = np.random.default_rng([seed, 1])
    state, _ = envs.reset(seed=seed)
    running, steps = np.ones(episodes, bool), []
    while running.any():
        right = policy(torch.from_numpy(state))[:, 1].numpy()
        action = (random.random(episodes) < right).astype(int)
        next_state, reward, terminated, truncated, _ = envs.step(action)
        columns = (state, action, reward, next_state, terminated, truncated, np.arange(episodes))
        steps.append([column[running] for column in columns])
        running, state = running & ~(terminated | truncated), next_state
    *required, terminated, truncated, episode = map(np.concatenate, zip(*steps, strict=True))
    return tu.Transitions(
        *required, terminated=terminated, truncated=truncated, episode=episode, n_actions=2
    )


def played(policy: Callable[[Tensor], Tensor], episodes: int) -> dict[str, float]:
    """The mean discounted return, and the mean length. Every step pays 1."""
    lengths = play(policy, episodes, seed=10_000).episode.bincount().double()
    returns = (1 - GAMMA**lengths) / (1 - GAMMA)
    return {
        "played": float(returns.mean()),
        "played error": float(returns.std()) / episodes**0.5,
        "length": float(lengths.mean()),
    }


def summary(rows: list[dict[str, float]]) -> dict[str, float]:
    column = {key: torch.tensor([row[key] for row in rows]).double() for key in rows[0]}
    error, std = column["value"] - column["played"], column["std"]
    low, high = tu.Estimate(error, std).interval()
    return {key: float(values.mean()) for key, values in column.items() if key != "std"} | {
        "logs": len(rows),
        "bias": float(error.mean()),
        "spread": float(error.std()),
        "median σ": float(std.median()),
        "coverage": float(((low <= 0) & (high >= 0)).double().mean()),
    }


def main(argv: list[str] | None = None) -> dict[str, dict[str, float]]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="two short logs")
    parser.add_argument("--out", type=Path, default=Path("runs/neural_cartpole"))
    args = parser.parse_args(argv)
    n_logs, episodes, width, plays = (2, 10, 4, 5) if args.quick else (20, 200, 16, 200)
    warnings.simplefilter("ignore", tu.TorchupWarning)
    truth = {"shaky": played(SHAKY, 200 * plays), "steadier": played(STEADIER, 100 * plays)}
    elsewhere = play(SHAKY, 10 * plays, seed=10_001)
    options = {"gamma": GAMMA, "start_states": elsewhere.state[elsewhere.first]}
    rows: dict[str, list[dict[str, float]]] = {"shaky": [], "steadier": [], "learned": []}

    def record(name: str, j: tu.Estimate, more: dict[str, float]) -> None:
        rows[name].append({"value": float(j.value), "std": float(j.std)} | more)
        print(f"  {name}: {j}, played {more['played']:.2f}", flush=True)

    for seed in range(n_logs):
        log = play(SHAKY, episodes, seed)
        print(f"Log {seed}, {len(log):,} rows")
        torch.manual_seed(seed)
        layers = nn.Linear(4, width), nn.Tanh(), nn.Linear(width, 2)
        network = nn.Sequential(Standardise(log.state), *layers)
        for name, new in (("steadier", STEADIER), ("learned", "learn")):
            logdir = args.out / f"log-{seed}" / name
            try:
                result = neural.compare(network, log, new, SHAKY, logdir=logdir, **options)
            except tu.ConvergenceError:
                print(f"  {name}: did not converge")
                continue
            verdicts = {each: float(result.verdict == each) for each in ("better", "worse")}
            if name == "steadier":
                record("shaky", result.old_return, truth["shaky"])
            actual = truth[name] if name in truth else played(result.new.policy, plays)
            record(name, result.new_return, actual | verdicts)
    results = {name: summary(each) for name, each in rows.items() if each}
    for name, row in results.items():
        print(f"{name}:", ", ".join(f"{key} {value:.4g}" for key, value in row.items()))
    (args.out / "results.json").write_text(json.dumps(results, indent=1))
    return results


if __name__ == "__main__":
    main()
