"""The kernels of a sparse solve, against the memory bandwidth that this machine reaches.

A kernel's bytes are the least it must move: each of its inputs and outputs once. Unlike the other
benchmarks, this one reaches into the engine.
"""

import argparse
from collections.abc import Callable
from typing import Any

import torch

import torchup as tu
from experiments.benchmarks import problems
from experiments.benchmarks.measuring import median_time, print_header, print_row, seconds
from torchup.numerics.buffers import copied
from torchup.numerics.pattern import Pattern, multiply


def bandwidth(numbers: int, quick: bool) -> float:
    """Bytes a second of c = a + b."""
    a, b, c = (copied(torch.ones(numbers), torch.float64) for _ in range(3))
    return 3 * a.nbytes / median_time(lambda: torch.add(a, b, out=c), quick)


def kernels(model: tu.Model) -> dict[str, tuple[Callable[[], Any], int]]:
    """Each kernel, and its bytes."""
    whole, n_states = model.layout.pattern, model.n_states
    entries, pairs = len(whole.rows), whole.shape[0]
    chosen = torch.arange(0, pairs, model.n_actions, dtype=torch.int32)
    pattern, index = whole.take(chosen)
    values = copied(model.dynamics.frequencies[index], torch.float32)
    matrix, used = pattern.matrix(values), len(values)
    x, out, block, block_out = (
        copied(torch.ones(n_states, k), torch.float32) for k in (1, 1, 16, 16)
    )
    v = torch.ones(n_states, dtype=torch.float64)
    return {
        "Backup of all pairs, float64": (
            lambda: model.dynamics.expect(v),
            12 * entries + 12 * pairs + 8 * n_states,
        ),
        "Sweep of a policy, float32": (lambda: multiply(matrix, x, out), 8 * used + 12 * n_states),
        "The same for 16 probes": (
            lambda: multiply(matrix, block, block_out),
            8 * used + 132 * n_states,
        ),
        "Selecting a policy's rows": (lambda: whole.take(chosen), 16 * used + 16 * n_states),
        "Transposing them": (
            lambda: Pattern(pattern.starts, pattern.columns, n_states).matrix(
                values, transposed=True
            ),
            20 * used + 4 * n_states,
        ),
        "Variance of all backups": (
            lambda: model.noise.spread(v, v),
            24 * entries + 8 * pairs + 8 * n_states,
        ),
    }


def main(argv: list[str] | None = None) -> dict[str, dict[str, float]]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="500 states")
    quick = parser.parse_args(argv).quick
    rate = bandwidth(10_000 if quick else 30_000_000, quick)
    print(f"Bandwidth with {torch.get_num_threads()} threads: {rate / 1e9:.1f} GB/s\n")
    shares: dict[str, dict[str, float]] = {}
    cells: dict[str, list[str]] = {}
    for kind in problems.KINDS:
        model = problems.given_model(problems.branches(kind, 500 if quick else 1_000_000))
        for name, (job, size) in kernels(model).items():
            time = median_time(job, quick)
            share = shares.setdefault(name, {})[kind] = size / time / rate
            cells.setdefault(name, []).extend([seconds(time), f"{share:.0%}"])
    print_header("Kernel", "Garnet", "Of the bandwidth", "Grid", "Of the bandwidth")
    for name, row in cells.items():
        print_row(name, *row)
    return shares


if __name__ == "__main__":
    main()
