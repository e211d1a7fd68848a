"""The searches that large models get, on models small enough to know the exact answer."""

import pytest
import torch
from support.random_models import assert_close

import torchup as tu
from torchup.planning import greedy_rule
from torchup.propagation.probes import probed_variances


def estimated(name, **options):
    log = tu.domains.sample_pairs(tu.domains.make(name, **options), 8, seed=0)
    return tu.estimate(log, storage="sparse")


def test_probed_variances_approach_the_exact_ones():
    solution = tu.solve(estimated("grid", size=5), gamma=0.9)
    q, v = probed_variances(solution.point, 256, seed=0)
    # A mean of 256 squares has a relative error of 9% at most, and its root half of that.
    assert_close(q.sqrt(), solution.q_std, 0.15)
    assert_close(v.sqrt(), solution.v_std, 0.15)


@pytest.mark.parametrize("scheme", ["damped", "deterministic"])
def test_a_curious_search_on_probes_gains_what_the_exact_one_does(scheme, monkeypatch):
    model = estimated("grid", size=5)

    def score(**options):
        found = tu.solve(model, gamma=0.9, **options)
        return float(found.start @ (found.v + 5 * found.v_std))

    neutral, exact = score(), score(xi=-5, scheme=scheme, max_iterations=10)
    monkeypatch.setattr(greedy_rule, "exact_for_all_states", lambda _: False)
    monkeypatch.setattr(greedy_rule, "_MOST_PROBES", 32)
    assert score(xi=-5, scheme=scheme, max_iterations=10) - neutral > 0.9 * (exact - neutral) > 0


def test_a_slow_member_does_not_fail_its_batch():
    p = torch.rand(1, 4, 2, 4, generator=torch.Generator().manual_seed(0)).double().softmax(-1)
    # Without rewards, the first member has nothing to climb.
    rewards = torch.stack([torch.zeros(4, 2), torch.arange(8.0).view(4, 2).sin()])
    model = tu.Model.from_tensors(p.expand(2, 4, 2, 4), rewards, counts=5)
    with pytest.warns(tu.TorchupWarning, match=r"1 of 2 members .* index \[1\]"):
        found = tu.solve(model, gamma=0.9, xi=3, max_iterations=2)
    assert_close(found.q_std, tu.evaluate(model, found.policy, gamma=0.9).q_std)
