"""A whole `torchup solve` on a small log, against `import torch` alone.

Each run has an empty cache of compiled loops, as the first one after an installation has.
"""

import argparse
import os
import subprocess
import sys
import tempfile

import torchup as tu
from experiments.benchmarks.measuring import medians, print_header, print_row, seconds, timed


def python(*arguments: str) -> float:
    with tempfile.TemporaryDirectory() as cache:
        line, environment = [sys.executable, *arguments], os.environ | {"NUMBA_CACHE_DIR": cache}
        return timed(lambda: subprocess.check_output(line, env=environment))[0]


def main(argv: list[str] | None = None) -> float:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="one run")
    quick = parser.parse_args(argv).quick
    with tempfile.TemporaryDirectory() as folder:
        log = f"{folder}/log.csv"
        tu.write_log(log, tu.domains.sample(tu.domains.make("river-swim"), steps=2000, seed=0))
        lines = ("-c", "import torch"), ("-m", "torchup", "solve", log, "--gamma", "0.95")
        importing, solving = medians(lambda: [python(*line) for line in lines], quick, patience=60)
    print_header("`import torch`", "`torchup solve`", "Ratio")
    print_row(seconds(importing), seconds(solving), f"{solving / importing:.2f}")
    return solving / importing


if __name__ == "__main__":
    main()
