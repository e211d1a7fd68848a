"""A device against the CPU, on a million states, dense batches, batched trials and a network."""

import argparse
from collections.abc import Callable
from typing import Any

import torch

import torchup as tu
from experiments import neural_worlds
from experiments.benchmarks import problems
from experiments.benchmarks.batches import random_models
from experiments.benchmarks.measuring import (
    check_agreement,
    median_time,
    print_header,
    print_row,
    seconds,
)
from experiments.benchmarks.problems import GAMMA, OBSERVATIONS

# A job ends by copying its answer to the CPU, which waits for the device.
Job = Callable[[], torch.Tensor]


def large(device: str, dtype: torch.dtype, quick: bool) -> Job:
    table = problems.branches("garnet", 500 if quick else 1_000_000)
    model = problems.given_model(table, device, dtype)
    return lambda: tu.solve(model, gamma=GAMMA).expected_return().std.cpu()


def batch(device: str, dtype: torch.dtype, quick: bool) -> Job:
    p, r = random_models(20 if quick else 10_000, 25, 4)
    model = tu.Model.from_tensors(p.to(device, dtype), r, counts=OBSERVATIONS)
    return lambda: tu.solve(model, gamma=GAMMA).q_std.mean().cpu()


def trials(device: str, dtype: torch.dtype, quick: bool) -> Job:
    size: dict[str, Any] = {"steps": 5, "trials": 4, "compiled": False}
    if not quick:
        size = {"steps": 500, "trials": 10_000}
    return lambda: tu.explore(
        "river-swim", "duipi", device=device, dtype=dtype, **size
    ).totals.cpu()


def network(device: str, dtype: torch.dtype, quick: bool) -> Job:
    log = tu.domains.ContinuousWetChicken().sample(60 if quick else 100_000, seed=0)
    torch.manual_seed(0)
    layers = neural_worlds.network(log, 0, *(() if quick else (314, 314))).to(device, dtype)

    def fit() -> torch.Tensor:
        found = tu.neural.evaluate(layers, log, neural_worlds.braking(15), gamma=0.95)
        return found.expected_return().value.cpu()

    return fit


JOBS = {
    "Garnet: `solve` and σJ": large,
    "Dense batch: `solve` and σQ": batch,
    "Trials": trials,
    "Network: fit and corrected return": network,
}


def main(argv: list[str] | None = None) -> dict[tuple[str, torch.dtype], float]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--quick", action="store_true", help="small sizes")
    options = parser.parse_args(argv)
    try:
        tu.domains.two_state().model(device=options.device)
    except tu.InputError as error:
        print(f"Skipped: {error}")
        return {}
    print_header("Job", "dtype", "CPU", options.device, "Speed-up")
    gains = {}
    for name, prepare in JOBS.items():
        for dtype, tolerance in ((torch.float64, 1e-9), (torch.float32, 1e-3)):
            jobs = [prepare(device, dtype, options.quick) for device in ("cpu", options.device)]
            expected, found = (job().double().mean() for job in jobs)
            # Rounding sends a trial or a fit down another path.
            wanders = prepare in (trials, network)
            check_agreement(name, found, expected, 0.05 if wanders else tolerance)
            slow, fast = (median_time(job, options.quick) for job in jobs)
            gains[name, dtype] = slow / fast
            print_row(name, str(dtype), seconds(slow), seconds(fast), f"{slow / fast:.1f}")
    return gains


if __name__ == "__main__":
    main()
