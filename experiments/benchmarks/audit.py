"""What the audit adds to `torchup compare`, against the time of reading the log.

    python -m experiments.benchmarks.audit --rows 1000000 10000000

The log is a CSV file of `fatigue`, which fails the audit, so the correction is timed too. Reading
is what `torchup inspect` takes beyond its time on a tiny log, and the audit is what `--no-audit`
saves. The peak memory is that of the whole command.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from experiments.benchmarks import measuring

_EPISODE_ROWS = 12.5


def command(*arguments: object) -> tuple[float, Any]:
    """Its seconds and its JSON."""
    line = [sys.executable, "-m", "torchup", *map(str, arguments), "--json"]
    time, output = measuring.timed(lambda: subprocess.check_output(line, stderr=subprocess.PIPE))
    return time, json.loads(output)


def write(folder: Path, rows: int) -> None:
    import torchup as tu

    world = tu.domains.make("fatigue")
    tu.write_log(folder / "log.csv", world.sample(episodes=round(rows / _EPISODE_ROWS), seed=0))
    tu.write_log(folder / "tiny.csv", world.sample(episodes=10, seed=0))
    tu.write_policy(folder / "new.csv", {state: {0: 0.2, 1: 0.8} for state in range(3)})


def measure(folder: Path, repeats: int) -> dict[str, float]:
    def fastest(*arguments: object) -> tuple[float, Any]:
        return min((command(*arguments) for _ in range(repeats)), key=lambda run: run[0])

    reading, starting = (fastest("inspect", folder / name)[0] for name in ("log.csv", "tiny.csv"))
    comparing = "compare", folder / "log.csv", "--new", folder / "new.csv", "--gamma", 0.9
    plain, (audited, result) = fastest(*comparing, "--no-audit")[0], fastest(*comparing)
    if not any(rung["chosen"] for rung in result["audit"]["ladder"]):
        raise RuntimeError("The audit made no correction.")
    return {
        "reading": reading - starting,
        "compare": audited,
        "audit": audited - plain,
        "memory": measuring.peak_memory(resource.RUSAGE_CHILDREN),
    }


def main(argv: list[str] | None = None) -> dict[int, dict[str, float]]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--quick", action="store_true", help="one small run")
    options = parser.parse_args(argv)
    measuring.print_header("Rows", "Reading", "All of `compare`", "Audit", "÷ reading", "Memory")
    results = {}
    for rows in [20_000] if options.quick else options.rows:
        with tempfile.TemporaryDirectory() as folder:
            measuring.in_fresh_process(write, Path(folder), rows)
            cost = measuring.in_fresh_process(measure, Path(folder), 1 if options.quick else 2)
        results[rows] = cost
        measuring.print_row(
            f"{rows:,}",
            *(measuring.seconds(cost[part]) for part in ("reading", "compare", "audit")),
            f"{cost['audit'] / cost['reading']:.2f}",
            f"{cost['memory']:.2f} GB",
        )
    return results


if __name__ == "__main__":
    main()
