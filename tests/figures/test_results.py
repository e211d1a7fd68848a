import pytest
import torch

import torchup as tu
from torchup import figures


@pytest.fixture(scope="module")
def comparison():
    log = tu.domains.sample(tu.domains.wet_chicken_2d(), steps=2000, seed=0)
    return tu.compare(log, torch.full((25, 5), 0.2), "logged", gamma=0.95, level=0.9)


def spans(axes):
    return [tuple(line.get_xdata()) for line in axes.lines if len(set(line.get_xdata())) == 2]


def test_bars_span_sigma_and_the_interval(comparison):
    gain, both = figures.returns(comparison).axes
    for axes, estimates in (
        (gain, [comparison.gain]),
        (both, [comparison.new_return, comparison.old_return]),
    ):
        expected = [
            ends
            for each in estimates
            for ends in (each.interval(0.9), (each.value - each.std, each.value + each.std))
        ]
        assert torch.allclose(torch.tensor(spans(axes)), torch.tensor(expected))


def test_panels_show_the_exact_sigma_of_the_busiest_states(comparison):
    solution = comparison.old
    state = int(solution.occupancy().sum(-1).argmax())
    panel = figures.q_values(solution).axes[0]
    assert panel.get_title("left").startswith(f"state {state} ")
    low, high = torch.tensor(spans(panel)[1::2]).T
    assert torch.allclose((high + low) / 2, solution.q[state])
    assert torch.allclose((high - low) / 2, solution.q_std[state])


def test_coverage_agrees_with_the_thin_shares(comparison):
    classes = figures.coverage(comparison).axes[0].containers
    shares = torch.tensor([bars.datavalues.tolist() for bars in classes], dtype=torch.float64)
    assert shares.sum(0).tolist() == pytest.approx([1, 1])
    thin = comparison.new_thin
    assert thin.never > 0
    assert shares[:2, 0].tolist() == pytest.approx([thin.never.item(), thin.once.item()])


def test_the_budget_accounts_for_all_of_the_variance(comparison):
    shares = figures.budget(comparison.old).axes[0].containers[0].datavalues
    assert len(shares) == 12
    assert shares.sum() == pytest.approx(1)
    assert shares[0] == pytest.approx(tu.budget(comparison.old).share.max().item())
