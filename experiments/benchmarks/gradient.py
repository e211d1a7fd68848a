"""The gradient of J − ξσJ with respect to the policy, against the forward pass, at 1e5 states."""

import argparse

import torch
from torch import Tensor

import torchup as tu
from experiments.benchmarks import problems
from experiments.benchmarks.measuring import (
    check_agreement,
    medians,
    print_header,
    print_row,
    seconds,
    timed,
)


def measure(model: tu.Model, quick: bool) -> list[float]:
    """The times of the forward pass, and of the gradient with its own forward pass."""
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(model.n_states, model.n_actions, generator=generator, dtype=model.dtype)

    def objective(logits: Tensor) -> Tensor:
        j = tu.evaluate(model, logits.softmax(-1), gamma=problems.GAMMA).expected_return()
        return j.value - 2 * j.std

    def gradient() -> Tensor:
        leaf = logits.clone().requires_grad_()
        return torch.autograd.grad(objective(leaf), leaf)[0]

    slope = gradient()
    step = 1e-4 * slope.sign()
    change = (objective(logits + step) - objective(logits - step)) / 2
    check_agreement("The gradient", (slope * step).sum(), change, 1e-5)
    return medians(lambda: [timed(lambda: objective(logits))[0], timed(gradient)[0]], quick, 3)


def main(argv: list[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="500 states")
    quick = parser.parse_args(argv).quick
    print_header("Model", "Forward pass", "With the gradient", "Ratio")
    ratios = {}
    for kind in problems.KINDS:
        table = problems.branches(kind, 500 if quick else 100_000)
        estimated = tu.estimate(problems.log_statistics(table))
        for name, model in ((kind, problems.given_model(table)), (f"{kind}, estimated", estimated)):
            forward, both = measure(model, quick)
            ratios[name] = both / forward
            print_row(name, seconds(forward), seconds(both), f"{ratios[name]:.2f}")
    return ratios


if __name__ == "__main__":
    main()
