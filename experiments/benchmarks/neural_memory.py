"""The time and the peak memory of the corrected return, for 100,000 parameters and transitions.

    python -m experiments.benchmarks neural_memory    # about 2 minutes

The peak is the whole process's, torch and the fit included. The log is continuous wet-chicken, so
the answer can be held against a simulation, and σJ against that of a small network.
"""

import argparse
import time

import torch
from torch import Tensor, nn

from experiments.benchmarks.measuring import in_fresh_process, peak_memory
from torchup import neural
from torchup.domains import ContinuousWetChicken

GAMMA, WIDTH = 0.95, 314


def policy(states: Tensor) -> Tensor:
    return torch.softmax((states - 13) * states.new_tensor([-1, 0, 1]), 1)


def layers(width: int) -> nn.Module:
    """Two hidden layers of this width, or none."""
    scaling = nn.Linear(1, 1).requires_grad_(False)
    scaling.weight.fill_(1 / 5)
    scaling.bias.fill_(-2)
    hidden = (nn.Linear(1, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()) if width else ()
    return nn.Sequential(scaling, *hidden, nn.Linear(width or 1, 3))


def measure(width: int, rows: int, runs: int, adam_steps: int | None) -> dict[str, float]:
    river = ContinuousWetChicken()
    log = river.sample(rows, seed=0)
    torch.manual_seed(0)
    began, training = time.perf_counter(), neural.Training(adam_steps=adam_steps)
    fit = neural.evaluate(layers(width), log, policy, gamma=GAMMA, training=training)
    fitted = time.perf_counter()
    print(f"{fit}: {fitted - began:.0f} s, peak {peak_memory():.2f} GB", flush=True)
    j, peak = fit.expected_return(), peak_memory()
    print(f"J = {j}: {time.perf_counter() - fitted:.1f} s, peak {peak:.2f} GB", flush=True)

    small = nn.Sequential(layers(0)[0], nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 3))
    reference = neural.evaluate(small, log, policy, gamma=GAMMA).expected_return()
    print(f"With 8 hidden units: {reference}")
    print(f"Simulated: {river.simulate(policy, gamma=GAMMA, runs=runs, steps=250)}", flush=True)
    return {"peak": peak, "std": float(j.std), "small std": float(reference.std)}


def main(argv: list[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="a small network and log")
    if parser.parse_args(argv).quick:
        return measure(44, 1500, 100, 50)
    return in_fresh_process(measure, WIDTH, 100_000, 20_000, None)


if __name__ == "__main__":
    main()
