"""The probes of a model past the limit for exact σ, on models small enough to have it."""

import pytest
import torch
from support.random_models import assert_close, random_log, random_policy
from torch.func import grad, jacfwd

import torchup as tu
from torchup.numerics import refinement


@pytest.fixture(autouse=True)
def no_factoring(monkeypatch):
    monkeypatch.setattr(refinement, "DIRECT_STATES", 0)


def test_the_rough_probes_of_a_large_model_report_their_own_error(monkeypatch):
    log = tu.domains.sample_pairs(tu.domains.grid(size=11), 30, seed=0)
    solution = tu.solve(tu.estimate(log, storage="sparse"), gamma=0.9)
    exact, tight = (solution.q_std, solution.v_std), solution.probe_std(probes=8, seed=0)
    monkeypatch.setattr("torchup.propagation.full.MAX_EXACT_STATES", 0)
    probed = [solution.probe_std(probes=8, seed=seed) for seed in range(50)]
    assert 0 < (probed[0].q_std / tight.q_std - 1).abs().max() < 1e-2
    for name, std in zip("qv", exact, strict=True):
        found = torch.stack([getattr(each, f"{name}_std") for each in probed])
        reported = torch.stack([getattr(each, f"{name}_error") for each in probed]).mean()
        assert 0.5 < (found / std - 1).square().mean().sqrt() / reported < 1.5


@pytest.mark.parametrize("ratio", [1, 1e3, 1e7])
def test_a_part_with_large_rewards_does_not_leak_into_another(ratio, monkeypatch):
    p, _ = tu.domains.garnet(states=50, actions=1).model().tensors()
    model = tu.Model.from_tensors(
        torch.block_diag(p[:, 0], p[:, 0])[:, None],
        torch.zeros(100, 1).double(),
        reward_std=torch.tensor([1, ratio]).double().repeat_interleave(50)[:, None],
        storage="sparse",
    )
    solution = tu.evaluate(model, [0] * 100, gamma=0.99)
    tight = solution.probe_std(probes=16, seed=0).v_std
    monkeypatch.setattr("torchup.propagation.full.MAX_EXACT_STATES", 0)
    assert (solution.probe_std(probes=16, seed=0).v_std / tight - 1).abs().max() < 0.02


def test_forward_and_reverse_derivatives_of_probes_agree():
    model = tu.estimate(random_log(0, states=5, rows=300), storage="sparse")

    def total(logits):
        solution = tu.evaluate(model, logits.softmax(-1), gamma=0.9)
        return solution.probe_std(probes=3, seed=0).q_std.sum()

    logits = random_policy(0).log()
    assert_close(jacfwd(total)(logits), grad(total)(logits))


@pytest.mark.parametrize(("probes", "seed"), [(2.5, 0), (1, 0), (4, None), (4, -1)])
def test_bad_arguments_get_a_message(probes, seed):
    solution = tu.evaluate(tu.estimate(random_log(0)), "logged", gamma=0.9)
    with pytest.raises(tu.InputError, match=r"probes|seed"):
        solution.probe_std(probes=probes, seed=seed)
