"""How long a CSV log takes to become a model, against duckdb's own GROUP BY over the same file.

    python -m experiments.benchmarks.reading              # 10 million rows
    python -m experiments.benchmarks.reading --growth     # and 100 million: about 12 GB of disk

Each measurement runs in a fresh process, which reports its time after its imports and its peak
memory with them. The logs are written to a temporary folder and deleted afterwards.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import duckdb

from experiments.benchmarks.measuring import in_fresh_process, peak_memory

# 1,000 states, 4 actions and noisy rewards. Each state follows from the row's number, so that
# every row starts where the last one ended, and has about 20 successors.
STATE = "((({i}) // 7 + hash({i}) % 10) % 1000)::INT"
STEP = f"""{STATE.format(i="i")} AS state, (hash(i, 1) % 4)::INT AS "action",
    (hash(i, 2) % 20001)::INT / 10000 - 1 AS reward, {STATE.format(i="i + 1")} AS next_state"""
FLAGS = """(i % 20 = 19 AND hash(i, 3) % 2 = 0)::INT AS terminated,
    (i % 20 = 19 AND hash(i, 3) % 2 = 1)::INT AS truncated"""
LAYOUTS = {
    "transitions": (STEP, "state, action, next_state"),
    "episodes": (f"i // 20 AS episode, {STEP}, {FLAGS}", "state, action, next_state, terminated"),
}


class Cost(NamedTuple):
    """CPU time that falls well short of time × cores shows that the machine was busy."""

    seconds: float
    cpu_seconds: float
    gigabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s ({self.cpu_seconds:.2f} s of CPU) in {self.gigabytes:.2f} GB"


def connect() -> duckdb.DuckDBPyConnection:
    return duckdb.connect().execute("SET enable_progress_bar = false")


def write(path: Path, layout: str, rows: int) -> None:
    query = f"SELECT {LAYOUTS[layout][0]} FROM range({rows}) AS steps(i)"
    connect().sql(query).write_csv(str(path))


def group_by(path: Path, layout: str) -> Callable[[], int]:
    def run() -> int:
        query = f"""SELECT {LAYOUTS[layout][1]}, count(*) AS n, avg(reward), var_pop(reward)
            FROM read_csv(?) GROUP BY ALL"""
        return int(connect().execute(query, [str(path)]).fetchnumpy()["n"].sum())

    return run


def to_model(path: Path, _layout: str) -> Callable[[], int]:
    from torchup import estimate, read_statistics

    return lambda: int(estimate(read_statistics(path)).visits.sum())


def measure(job: Callable, path: Path, layout: str, rows: int, repeats: int) -> Cost:
    """The fastest of several runs, and their peak memory."""
    run, times = job(path, layout), []
    for _ in range(repeats):
        start, cpu_start = time.perf_counter(), time.process_time()
        counted = run()
        times.append((time.perf_counter() - start, time.process_time() - cpu_start))
        if counted != rows:
            raise SystemExit(f"{job.__name__} counted {counted:,} rows of {rows:,}.")
    return Cost(*min(times), peak_memory())


def main(argv: list[str] | None = None) -> list[dict]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--layout", choices=LAYOUTS, action="append")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--growth", action="store_true", help="also read ten times the rows, once")
    parser.add_argument("--logs", type=Path, help="keep the logs in this folder, and reuse them")
    parser.add_argument("--quick", action="store_true", help="a small run, all in this process")
    options = parser.parse_args(argv)
    rows, repeats = (10_000, 1) if options.quick else (options.rows, options.repeats)
    call = (lambda job, *arguments: job(*arguments)) if options.quick else in_fresh_process

    results = []
    for layout in options.layout or LAYOUTS:
        for size, times in [(rows, repeats), (10 * rows, 1)][: 1 + options.growth]:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(options.logs or folder, f"{layout}-{size}.csv")
                if not path.exists():
                    call(write, path, layout, size)
                cost = call(measure, to_model, path, layout, size, times)
                print(f"{layout}, {size:,} rows: {cost}", flush=True)
                if size == rows:
                    name, other = "GROUP BY", call(measure, group_by, path, layout, size, times)
                else:
                    name, other = "a tenth of the rows", results[-1]["cost"]
            ratios = ", ".join(f"{mine / its:.2f}" for mine, its in zip(cost, other, strict=True))
            print(f"  against {name}, {other}: {ratios} times", flush=True)
            results.append({"layout": layout, "rows": size, "cost": cost})
    return results


if __name__ == "__main__":
    main()
