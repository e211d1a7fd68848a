"""What clustering and the audit add to `torchup compare`, against the time of reading the log.

    python -m experiments.benchmarks.audit --rows 1000000 10000000

The log is a CSV file of `fatigue`, which fails the audit, so the correction is timed too. Each
size runs in a fresh process, and the peak memory includes its imports.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import torchup as tu
from experiments.benchmarks import measuring
from torchup.cli.reading import open_source

_EPISODE_ROWS = 12.5


def write(path: Path, rows: int) -> None:
    world = tu.domains.make("fatigue")
    tu.write_log(path, world.sample(episodes=round(rows / _EPISODE_ROWS), seed=0))


def measure(path: Path) -> dict[str, float]:
    """The log is opened as the commands open it, so a large one is streamed."""
    world = tu.domains.make("fatigue")
    ask = partial(tu.compare, new=world.policy(0.8), old="logged", gamma=world.gamma)
    ask(world.sample(episodes=100, seed=0))
    source = open_source([str(path)])
    reading, (log, statistics) = measuring.timed(lambda: (source.log(), source.statistics()))
    model = measuring.timed(lambda: ask(statistics))[0]
    clustered = measuring.timed(lambda: ask(log, audit=False))[0]
    again = measuring.timed(lambda: ask(log, audit=False))[0]
    audited, result = measuring.timed(lambda: ask(log))
    if result.audit.rung is None:
        raise RuntimeError("The audit made no correction.")
    return {
        "reading": reading,
        "clustering": clustered - model,
        "audit": audited - again,
        "memory": measuring.peak_memory(),
    }


def main(argv: list[str] | None = None) -> dict[int, dict[str, float]]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--quick", action="store_true", help="a small run, all in this process")
    options = parser.parse_args(argv)
    call = (lambda job, *given: job(*given)) if options.quick else measuring.in_fresh_process
    measuring.print_header("Rows", "Reading", "Clustering", "Audit", "Audit ÷ reading", "Memory")
    results = {}
    for rows in [20_000] if options.quick else options.rows:
        with tempfile.TemporaryDirectory() as folder:
            call(write, path := Path(folder, "log.csv"), rows)
            cost = results[rows] = call(measure, path)
        measuring.print_row(
            f"{rows:,}",
            *(measuring.seconds(cost[part]) for part in ("reading", "clustering", "audit")),
            f"{cost['audit'] / cost['reading']:.2f}",
            f"{cost['memory']:.2f} GB",
        )
    return results


if __name__ == "__main__":
    main()
