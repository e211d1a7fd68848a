"""The compiled kernels, against the memory bandwidth that this machine reaches.

A kernel's bytes are the least it must move: each of its inputs and outputs once. This benchmark
reaches into the engine.
"""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import torchup as tu
from experiments.benchmarks import problems
from experiments.benchmarks.measuring import median_time, print_header, print_row, seconds
from torchup.numerics.buffers import copied
from torchup.numerics.kernels.matrix import CompiledMatrix, add_product

# BiCGSTAB sweeps twice a step, and once more to begin or to end.
STEPS, SWEEPS = 10, 21


def bandwidth(numbers: int, quick: bool) -> float:
    """Bytes a second of c = a + b."""
    a, b, c = (copied(torch.ones(numbers), torch.float64) for _ in range(3))
    return 3 * a.nbytes / median_time(lambda: torch.add(a, b, out=c), quick)


def kernels(model: tu.Model) -> dict[str, tuple[Callable[[], Any], float, int]]:
    """Each job, the bytes of its kernel, and how often it runs that."""
    best, dynamics = tu.solve(model, gamma=problems.GAMMA), model.dynamics.compiled()
    states, pairs, entries = model.n_states, best.policy.numel(), len(dynamics.rows.values)
    used, v, q = entries // model.n_actions, best.v.numpy(), best.q.numpy()
    weights, left = dynamics.unmix(best.policy.numpy(), problems.GAMMA)
    moves, out = CompiledMatrix(dynamics.rows, states, weights, left, left), np.zeros(states)
    reading = 12 * used + 8 * pairs + 8 * states
    # Its rows, and half of the 23 vectors that a step of BiCGSTAB reads or writes.
    sweeping = 8 * used + 20 * states + 46 * states

    def sweeps(adjoint: bool) -> None:
        moves.improve(out, v, 0.0, STEPS, adjoint=adjoint, level=False)

    return {
        "Backup of all pairs": (
            lambda: dynamics.expect(v, out=q),
            12 * entries + 20 * pairs + 8 * states,
            1,
        ),
        "Variance of all backups": (
            lambda: model.noise.moments(best.v, best.v),
            20 * entries + 20 * pairs + 8 * states,
            1,
        ),
        "Copying a policy's rows to float32": (
            lambda: moves.renew(None),
            reading + 8 * used + 28 * states,
            1,
        ),
        "Sweep for values, float32": (lambda: sweeps(False), sweeping, SWEEPS),
        "Sweep for the occupancy, float32": (lambda: sweeps(True), sweeping, SWEEPS),
        "Residual of the occupancy": (
            lambda: add_product(dynamics.rows, weights, True, v, out),
            reading + 24 * states,
            1,
        ),
    }


def main(argv: list[str] | None = None) -> dict[str, dict[str, float]]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="10,000 states")
    quick = parser.parse_args(argv).quick
    rate = bandwidth(10_000 if quick else 30_000_000, quick)
    print(f"Bandwidth with {torch.get_num_threads()} threads: {rate / 1e9:.1f} GB/s\n")
    shares: dict[str, dict[str, float]] = {}
    cells: dict[str, list[str]] = {}
    for kind in problems.KINDS:
        model = problems.given_model(problems.branches(kind, 10_000 if quick else 1_000_000))
        for name, (job, size, repeats) in kernels(model).items():
            time = median_time(job, quick) / repeats
            share = shares.setdefault(name, {})[kind] = size / time / rate
            cells.setdefault(name, []).extend([seconds(time), f"{share:.0%}"])
    print_header("Kernel", "Garnet", "Of the bandwidth", "Grid", "Of the bandwidth")
    for name, row in cells.items():
        print_row(name, *row)
    return shares


if __name__ == "__main__":
    main()
