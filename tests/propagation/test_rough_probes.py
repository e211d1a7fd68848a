"""The probes of a model past the limit for exact σ, which is made of copies of a small one."""

import pytest
import torch
from support.random_models import assert_close, random_log, random_policy, side_by_side
from torch.func import grad, jacfwd

import torchup as tu


def test_the_rough_probes_of_a_large_model_report_their_own_error():
    model = tu.domains.grid(size=5).model()
    p, r = model.tensors()[0], model.mean_reward
    small, large = (tu.solve(side_by_side(p, r, n, counts=30), gamma=0.9) for n in (1, 201))
    probed = large.probe_std(probes=8, seed=0)
    assert not large.has_exact_std
    for name in "qv":
        exact = getattr(small, f"{name}_std")
        found = getattr(probed, f"{name}_std").view(201, *exact.shape)
        assert (
            0.5
            < (found / exact - 1).square().mean().sqrt() / getattr(probed, f"{name}_error")
            < 1.5
        )


@pytest.mark.parametrize("ratio", [1e3, 1e7])
def test_a_part_with_large_rewards_does_not_leak_into_another(ratio):
    p, _ = tu.domains.garnet(states=50, actions=1).model().tensors()

    def relative_std(ratio):
        std = torch.tensor([1, ratio]).double().repeat_interleave(2550)[:, None]
        model = side_by_side(p, 0 * p[..., 0], 102, reward_std=std)
        found = tu.evaluate(model, [0] * 5100, gamma=0.99)
        return found.probe_std(probes=16, seed=0).v_std / std[:, 0]

    assert (relative_std(ratio) / relative_std(1) - 1).abs().max() < 0.02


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
