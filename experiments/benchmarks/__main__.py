"""Time torchup against its peers, and check that their answers agree.

    python -m experiments.benchmarks                  # every case
    python -m experiments.benchmarks targets memory   # some
    python -m experiments.benchmarks --device cuda    # the GPU against the CPU

Each case is a file in this folder. Run alone, some have further options.
"""

import argparse
import importlib
import sys
from typing import Any

CASES = (
    *("targets", "sparse", "memory", "caution", "gradient", "batches"),
    *("startup", "online", "methods", "bootstrap", "reading", "audit", "features", "plant"),
    "trees",
)


def main(argv: list[str] | None = None) -> dict[str, Any]:
    parser = argparse.ArgumentParser(
        prog="python -m experiments.benchmarks", description=__doc__.splitlines()[0]
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}")
    parser.add_argument("--quick", action="store_true", help="small sizes; no figure to quote")
    parser.add_argument("--device", help="time this device against the CPU, in place of the cases")
    options = parser.parse_args(argv)
    if unknown := [name for name in options.cases if name not in CASES]:
        parser.error(f"unknown case {unknown[0]!r}; choose from {', '.join(CASES)}")
    if options.device and options.cases:
        parser.error("the cases run on the CPU; give either cases or --device")
    flags = ["--quick"] * options.quick + (["--device", options.device] if options.device else [])
    results = {}
    for name in ["accelerator"] if options.device else options.cases or CASES:
        print(f"\n## {name}\n", flush=True)
        results[name] = importlib.import_module(f"experiments.benchmarks.{name}").main(flags)
        sys.stdout.flush()
    return results


if __name__ == "__main__":
    main()
