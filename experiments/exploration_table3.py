"""Table 3 of Hans and Udluft (2010): the time of 5,000 steps on RiverSwim, on one core.

python experiments/exploration_table3.py     # about a minute
"""

import argparse
import time

import torch

import torchup as tu

STEPS = 5000
# Each row: the agent, its settings, and the paper's time on a Core 2 Quad Q9500.
ROWS = {
    "full, autodiff": ("full", {"xi": -1, "method": "autodiff"}, "7 min"),
    "full": ("full", {"xi": -1}, ""),
    "duipi": ("duipi", {"xi": -2}, "14 s"),
    "duipi-qm": ("duipi-qm", {"xi": -0.049}, "14 s"),
}


def seconds(agent: str, settings: dict, steps: int, *, compiled: bool) -> float:
    """The time of `STEPS` steps, scaled up from `steps`, after a run that loads or compiles."""
    for length in (1, steps):
        began = time.perf_counter()
        tu.explore("river-swim", agent, steps=length, alpha=0.3, compiled=compiled, **settings)
    return (time.perf_counter() - began) * STEPS / steps


def main(argv: list[str] | None = None) -> dict[str, tuple[float, float | None]]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="scale up from a few steps")
    args = parser.parse_args(argv)

    results, threads = {}, torch.get_num_threads()
    print("| Agent | Paper | Plain torch | Compiled |\n" + "|---" * 4 + "|")
    torch.set_num_threads(1)
    try:
        for name, (agent, settings, published) in ROWS.items():
            slow = "method" in settings
            steps = (1 if slow else 5) if args.quick else (100 if slow else 1000)
            plain = seconds(agent, settings, steps, compiled=False)
            fast = None if slow else seconds(agent, settings, 5 * steps, compiled=True)
            results[name] = plain, fast
            shown = "" if fast is None else f"{1000 * fast:.1f} ms"
            print(f"| {name} | {published} | {plain:.1f} s | {shown} |", flush=True)
    finally:
        torch.set_num_threads(threads)
    return results


if __name__ == "__main__":
    main()
