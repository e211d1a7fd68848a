"""Learn and assess a policy for Gymnasium's CartPole-v1 from a log, then check by playing.

    python experiments/neural_cartpole.py          # about 3 minutes; needs gymnasium

Each log is played by a controller that takes a random action most of the time. `compare` learns on
half of its episodes and assesses on the rest. The curves of the fits go to TensorBoard.
"""

import argparse
import json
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


def shaky(states: Tensor) -> Tensor:
    """Pushes towards the side that the pole falls to, but only 60% of the time."""
    right = 0.4 + 0.2 * (states[:, 2] + 0.5 * states[:, 3] > 0).double()
    return torch.stack([1 - right, right], 1)


def play(policy: Callable[[Tensor], Tensor], episodes: int, seed: int) -> tu.Transitions:
    """One episode in each of many environments, in step, so that the policy sees batches."""
    envs = gymnasium.make_vec("CartPole-v1", episodes, vectorization_mode="vector_entry_point")
    random = np.random.default_rng(seed)
    state, _ = envs.reset(seed=seed)
    running, steps = np.ones(episodes, bool), []
    while running.any():
        action = (random.random(episodes) < policy(torch.from_numpy(state))[:, 1].numpy()).astype(
            int
        )
        next_state, reward, terminated, truncated, _ = envs.step(action)
        columns = (state, action, reward, next_state, terminated, truncated, np.arange(episodes))
        steps.append([column[running] for column in columns])
        running, state = running & ~(terminated | truncated), next_state
    *required, terminated, truncated, episode = map(np.concatenate, zip(*steps, strict=True))
    return tu.Transitions(
        *required, terminated=terminated, truncated=truncated, episode=episode, n_actions=2
    )


def played_return(policy: Callable[[Tensor], Tensor], episodes: int) -> tuple[float, float]:
    """The mean discounted return, and the mean length. Every step pays 1."""
    lengths = play(policy, episodes, seed=10_000).episode.bincount().double()
    return float((1 - GAMMA**lengths).mean() / (1 - GAMMA)), float(lengths.mean())


def main(argv: list[str] | None = None) -> list[dict[str, float]]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="one short log")
    parser.add_argument("--out", type=Path, default=Path("runs/neural_cartpole"))
    args = parser.parse_args(argv)
    n_logs, episodes, width, played = (1, 20, 8, 10) if args.quick else (6, 200, 64, 200)
    old_truth, old_length = played_return(shaky, 100 * played)
    print(f"The logging policy: return {old_truth:.2f}, {old_length:.0f} steps an episode")
    rows = []
    for seed in range(n_logs):
        log = play(shaky, episodes, seed)
        torch.manual_seed(seed)
        hidden = nn.Linear(4, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
        network = nn.Sequential(Standardise(log.state), *hidden, nn.Linear(width, 2))
        logdir = args.out / f"log-{seed}"
        result = neural.compare(network, log, "learn", shaky, gamma=GAMMA, logdir=logdir)
        new_truth, length = played_return(result.new.policy, played)
        print(
            f"{len(log):,} rows: old {result.old_return}, new {result.new_return} "
            f"(played: {new_truth:.2f}, {length:.0f} steps), gain {result.gain}: {result.verdict}",
            flush=True,
        )
        row = {"old played": old_truth, "new played": new_truth, "new length": length}
        for name, each in [
            ("old", result.old_return),
            ("new", result.new_return),
            ("gain", result.gain),
        ]:
            row |= {name: float(each.value), f"{name} std": float(each.std)}
        rows.append(row)
    (args.out / "results.json").write_text(json.dumps(rows, indent=1))
    return rows


if __name__ == "__main__":
    main()
