"""Time and memory of one decision a row, with the default learner on 20 features.

    python -m experiments.benchmarks.features --rows 100000 1000000

The figures are those of the whole command `compare` on a Parquet file, reading included.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from experiments.benchmarks import measuring

NAMES = [f"x{i}" for i in range(20)]


def write(path: Path, rows: int) -> None:
    """The true gain is 1."""
    import pandas as pd

    random = np.random.default_rng(0)
    x = random.normal(size=(20, rows))
    action = 1 * (random.logistic(size=rows) < x[0] - x[1] * x[2] / 2)
    reward = action * (1 + x[3]) + x[0] + np.sin(2 * x[1]) * x[2] + random.normal(size=rows)
    columns = dict(zip(NAMES, x, strict=True)) | {"action": action, "reward": reward}
    pd.DataFrame(columns).to_parquet(path)


def measure(path: Path) -> dict[str, float]:
    line = [sys.executable, "-m", "torchup", "compare", str(path), "--features", ",".join(NAMES)]
    line += ["--horizon", "1", "--new", "always=1", "--old", "always=0", "--json"]
    gain = json.loads(subprocess.check_output(line))["gain"]
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    memory = measuring.peak_memory(resource.RUSAGE_CHILDREN)
    return {"time": used.ru_utime + used.ru_stime, "memory": memory, **gain}


def main(argv: list[str] | None = None) -> dict[int, dict[str, float]]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--quick", action="store_true", help="one small run")
    options = parser.parse_args(argv)
    measuring.print_header("Rows", "CPU time", "Memory", "Gain, truly 1")
    results = {}
    for rows in [2000] if options.quick else options.rows:
        with tempfile.TemporaryDirectory() as folder:
            measuring.in_fresh_process(write, path := Path(folder) / "log.parquet", rows)
            cost = results[rows] = measuring.in_fresh_process(measure, path)
        gain = f"{cost['value']:.4f} ± {cost['std']:.4f}"
        measuring.print_row(
            f"{rows:,}", measuring.seconds(cost["time"]), f"{cost['memory']:.2f} GB", gain
        )
    return results


if __name__ == "__main__":
    main()
