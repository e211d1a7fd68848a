"""A batch of small dense models in one call, against a loop over quantecon's `DiscreteDP`."""

import argparse

import torch

import torchup as tu
from experiments.benchmarks.measuring import (
    check_agreement,
    median_time,
    medians,
    print_header,
    print_row,
    seconds,
    timed,
)
from experiments.benchmarks.problems import GAMMA, OBSERVATIONS

# Models, states and actions.
SHAPES = ((10_000, 6, 2), (2000, 25, 4), (200, 100, 4))
LOOPED = 200


def random_models(models: int, states: int, actions: int) -> tuple[torch.Tensor, torch.Tensor]:
    like = {"generator": torch.Generator().manual_seed(0), "dtype": torch.float64}
    p = (3 * torch.randn(models, states, actions, states, **like)).softmax(-1)
    return p, torch.rand(models, states, actions, **like)


def measure(shape: tuple[int, int, int], quick: bool) -> list[float]:
    """Seconds a model: `solve`, then σJ, then σQ; and quantecon's policy iteration."""
    from quantecon.markov import DiscreteDP

    p, r = random_models(*shape)
    model = tu.Model.from_tensors(p, r, counts=OBSERVATIONS)
    peers = [DiscreteDP(y, x, GAMMA) for x, y in zip(p[:LOOPED].numpy(), r.numpy(), strict=False)]
    check_agreement(
        "quantecon", [peer.solve("pi").v for peer in peers], tu.solve(model, gamma=GAMMA).v[:LOOPED]
    )

    def run() -> list[float]:
        solving, solution = timed(lambda: tu.solve(model, gamma=GAMMA))
        ours = solving, timed(solution.expected_return)[0], timed(lambda: solution.q_std)[0]
        return [time / len(p) for time in ours]

    # Not by turns: the threads of one library spin on for a while, and would slow the other.
    theirs = median_time(lambda: [peer.solve("pi") for peer in peers], quick)
    return [*medians(run, quick), theirs / len(peers)]


def main(argv: list[str] | None = None) -> dict[int, float]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="one small batch")
    quick = parser.parse_args(argv).quick
    print_header("Models", "States × actions", "`solve`, a model", "÷ quantecon", "σJ", "All σQ")
    ratios = {}
    for models, states, actions in [(20, 6, 2)] if quick else SHAPES:
        solving, std, q_std, peer = measure((models, states, actions), quick)
        ratios[states] = solving / peer
        times = seconds(solving), f"{ratios[states]:.2f}", seconds(std), seconds(q_std)
        print_row(f"{models:,}", f"{states} × {actions}", *times)
    return ratios


if __name__ == "__main__":
    main()
