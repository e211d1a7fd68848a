"""A horizon of 50 steps on a large garnet, against quantecon's backward induction."""

import argparse
from typing import Any

import numpy as np
from quantecon.markov import backward_induction

import torchup as tu
from experiments.benchmarks.measuring import (
    check_agreement,
    medians,
    print_header,
    print_row,
    seconds,
    timed,
)
from experiments.benchmarks.peers import Quantecon
from experiments.benchmarks.problems import GAMMA, branches, given_model

HORIZON = 50


def main(argv: list[str] | None = None) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    quick = parser.parse_args(argv).quick
    states = 500 if quick else 100_000
    table = branches("garnet", states)
    model, peer = given_model(table), Quantecon(table).problem

    def run() -> list[float]:
        theirs, (values, _) = timed(lambda: backward_induction(peer, HORIZON))
        ours, best = timed(lambda: tu.solve(model, gamma=GAMMA, horizon=HORIZON))
        std, _ = timed(best.expected_return)
        check_agreement("quantecon's values", best.v, np.asarray(values[:-1]))
        return [theirs, ours, std]

    run()
    theirs, ours, std = medians(run, quick, patience=10)
    print_header("States", "quantecon", "`solve`", "Ratio", "σJ", "Ratio")
    cells = (text for x in (ours, std) for text in (seconds(x), f"{x / theirs:.2f}"))
    print_row(f"{states:,}", seconds(theirs), *cells)
    return {"solve": ours / theirs, "std": std / theirs}


if __name__ == "__main__":
    main()
