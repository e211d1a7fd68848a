"""What a comparison on the plant costs, and what a further candidate and ten times the rows add.

    python -m experiments.benchmarks plant    # about a minute

Times are CPU seconds with the audit, after a first call has loaded the libraries. The peak is the
whole process's.
"""

import argparse
import time
import warnings

import torchup as tu
from experiments.benchmarks.measuring import in_fresh_process, peak_memory, print_header, print_row
from experiments.plant import CANDIDATES
from experiments.plant_world import FULL, GAMMA, log_of, plant


def measure(runs: int, candidates: int) -> dict[str, float]:
    warnings.simplefilter("ignore", tu.TorchupWarning)

    def seconds(size: int, count: int = 0) -> float:
        log, began = log_of(plant(), FULL, 0, size), time.process_time()
        if count:
            tu.rank(log, CANDIDATES[:count], gamma=GAMMA)
        else:
            tu.compare(log, *CANDIDATES[1:3], gamma=GAMMA)
        return time.process_time() - began

    seconds(runs // 5 + 1, 1)
    first = seconds(runs)
    return {
        "A comparison": first,
        "A further candidate": (seconds(runs, candidates) - seconds(runs, 1)) / (candidates - 1),
        "Ten times the rows": seconds(10 * runs),
        "peak": peak_memory(),
    }


def main(argv: list[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="small logs")
    found = measure(2, 2) if parser.parse_args(argv).quick else in_fresh_process(measure, 100, 10)
    print_header("Job", "CPU seconds", "Over a comparison")
    for name, value in list(found.items())[:-1]:
        print_row(name, f"{value:.2g}", f"{value / found['A comparison']:.2g}")
    print(f"\nThe peak is {found['peak']:.2g} GB.")
    return found


if __name__ == "__main__":
    main()
