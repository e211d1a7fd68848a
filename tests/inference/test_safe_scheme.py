import numpy as np
import pytest
import torch
from support.random_models import ESTIMATORS, assert_close, log_of, random_log

import torchup as tu
from torchup.planning.policies import choices


def safe(model, **options):
    return tu.solve(model, **{"gamma": 0.9, "xi": 1, "scheme": "safe"} | options)


def objective(model, policy):
    """The score at ξ = 1, from its definition."""
    logged = tu.evaluate(model, "logged", gamma=0.9)
    visits, n = model.visits, model.visits.clamp(min=1)
    spread = ((logged.point.pair_variance * visits**2)[visits > 1].sum() / visits.sum()).sqrt()
    solution = tu.evaluate(model, policy, gamma=0.9)
    d = solution.occupancy()
    moved = (d.sum(-1, keepdim=True) * (policy - logged.policy).relu() / n.sqrt()).sum()
    return tu.score(solution, "return") - spread * (moved + 8 * (d**2 / n).sum() / d.sum())


@pytest.mark.parametrize(("seed", "ending"), [(0, 0), (1, 0.15), (2, 0.15)])
def test_gradient_ascent_finds_nothing_better(seed, ending):
    model = tu.estimate(random_log(seed, rows=300, ending=ending))
    found = objective(model, safe(model).policy)
    logits = torch.zeros(5, 3, dtype=torch.float64, requires_grad=True)
    best = -np.inf
    for step in range(100):
        score = objective(model, logits.masked_fill(~choices(model), -np.inf).softmax(-1))
        (slope,) = torch.autograd.grad(score, logits)
        logits = logits + 0.5 * 0.96**step * slope.sign()
        best = max(best, score.item())
    assert best - 0.005 < found < best + 0.1


def test_it_moves_to_a_well_seen_gain_and_not_to_a_lucky_one():
    rewards = {"usual": [-1, 1] * 500, "better": [-0.6, 1.4] * 100, "lucky": [0.9, 1.0]}
    log = log_of(*[("s", a, r, "s", True) for a, each in rewards.items() for r in each])
    assert tu.solve(tu.estimate(log), gamma=1).policy_by_label() == {"s": {"lucky": 1}}
    assert safe(tu.estimate(log), gamma=1).policy_by_label()["s"]["better"] > 0.95


@pytest.mark.parametrize("estimator", ESTIMATORS.values(), ids=ESTIMATORS)
def test_storage_batching_and_precision_agree(estimator):
    logs = [random_log(seed, rows=200) for seed in (3, 4)]
    batch = safe(tu.stack([tu.estimate(log, estimator) for log in logs])).policy
    assert_close(safe(tu.estimate(logs[0], estimator, storage="sparse")).policy, batch[0], 1e-5)
    assert_close(safe(tu.estimate(logs[1], estimator, dtype=torch.float32)).policy, batch[1], 0.02)


def test_it_keeps_to_the_available_actions():
    allowed = torch.tensor([[True, False, True]] * 5)
    policy = safe(tu.estimate(random_log(0), available=allowed), gamma=1).policy
    assert policy[:, 1].max() == 0
    assert_close(policy.sum(-1), torch.ones(5))


def test_without_noise_it_is_policy_iteration():
    log = log_of(*[("s", "a", 1.0, "s", True), ("s", "b", 2.0, "s", True)] * 3)
    model = tu.estimate(log, tu.Frequentist())
    assert safe(model).policy_by_label() == {"s": {"b": 1}}


def test_mistakes():
    model = tu.estimate(random_log(0))
    with pytest.raises(tu.InputError, match="positive xi"):
        safe(model, xi=0)
    with pytest.raises(tu.InputError, match="from a log"):
        safe(tu.Model.from_tensors(*model.tensors()))
    with pytest.raises(tu.ConvergenceError, match="max_iterations"):
        safe(tu.estimate(random_log(0, rows=300, ending=0)), max_iterations=1)
