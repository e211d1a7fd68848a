"""The time and the peak memory of the corrected return, for 100,000 parameters and transitions.

    python experiments/benchmarks/neural_memory.py          # about 2 minutes

The peak is the whole process's, torch and the fit included. The log is continuous wet-chicken, so
the answer can be held against a simulation, and σJ against that of a small network.
"""

import argparse
import resource
import sys
import time

import torch
from torch import Tensor, nn

from torchup import neural
from torchup.domains import ContinuousWetChicken

GAMMA = 0.95


def policy(states: Tensor) -> Tensor:
    return torch.softmax((states - 13) * states.new_tensor([-1, 0, 1]), 1)


def peak_gigabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def scaled_input() -> nn.Module:
    layer = nn.Linear(1, 1).requires_grad_(False)
    layer.weight.fill_(1 / 5)
    layer.bias.fill_(-2)
    return layer


def main(argv: list[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="a small network and log")
    args = parser.parse_args(argv)
    width, rows, runs, adam_steps = (
        (44, 1500, 100, 50) if args.quick else (314, 100_000, 20_000, None)
    )
    river = ContinuousWetChicken()
    log = river.sample(rows, seed=0)
    torch.manual_seed(0)
    hidden = nn.Linear(1, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
    network = nn.Sequential(scaled_input(), *hidden, nn.Linear(width, 3))

    began, training = time.perf_counter(), neural.Training(adam_steps=adam_steps)
    fit = neural.evaluate(network, log, policy, gamma=GAMMA, training=training)
    fitted = time.perf_counter()
    print(f"{fit}: {fitted - began:.0f} s, peak {peak_gigabytes():.2f} GB", flush=True)
    j, peak = fit.expected_return(), peak_gigabytes()
    print(f"J = {j}: {time.perf_counter() - fitted:.1f} s, peak {peak:.2f} GB", flush=True)

    small = nn.Sequential(scaled_input(), nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 3))
    reference = neural.evaluate(small, log, policy, gamma=GAMMA).expected_return()
    print(f"With 8 hidden units: {reference}")
    print(f"Simulated: {river.simulate(policy, gamma=GAMMA, runs=runs, steps=250)}")
    return {"peak": peak, "std": float(j.std), "small std": float(reference.std)}


if __name__ == "__main__":
    main()
