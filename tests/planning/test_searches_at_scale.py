"""The searches that large models get, on models small enough to know the exact answer."""

import pytest
import torch
from support.random_models import assert_close, side_by_side

import torchup as tu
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
def test_a_curious_search_on_probes_gains_what_the_exact_one_does(scheme):
    model = tu.domains.grid(size=5).model()
    p, r = model.tensors()[0], model.mean_reward
    small, large = (side_by_side(p, r, copies, counts=3) for copies in (1, 201))

    def score(model, **options):
        policy = tu.solve(model, gamma=0.9, **options).policy.view(-1, 25, 4)
        found = tu.evaluate(tu.Model.from_tensors(p, r, counts=3), policy, gamma=0.9)
        return float((found.v + 5 * found.v_std).mean())

    exact, probed = (score(x, xi=-5, scheme=scheme, max_iterations=2) for x in (small, large))
    neutral = score(small)
    assert probed - neutral > 0.9 * (exact - neutral) > 0


def test_a_cautious_search_of_a_large_model_gains_what_that_of_a_small_one_does():
    """σJ of k copies is 1/√k that of one, so ξ√k gives them the same best policy."""
    model = tu.domains.garnet(states=50).model()
    p, r, scores = model.tensors()[0], model.mean_reward, []
    for copies, xi in ((1, 0), (1, 1), (121, 11)):
        j = tu.solve(side_by_side(p, r, copies, counts=20), gamma=0.9, xi=xi).expected_return()
        scores.append(j.value - copies**0.5 * j.std)
    neutral, small, large = scores
    assert large - neutral > 0.98 * (small - neutral) > 0


def test_a_slow_member_does_not_fail_its_batch():
    p = torch.rand(1, 4, 2, 4, generator=torch.Generator().manual_seed(0)).double().softmax(-1)
    # Without rewards, the first member has nothing to climb.
    rewards = torch.stack([torch.zeros(4, 2), torch.arange(8.0).view(4, 2).sin()])
    model = tu.Model.from_tensors(p.expand(2, 4, 2, 4), rewards, counts=5)
    with pytest.warns(tu.TorchupWarning, match=r"1 of 2 members .* index \[1\]"):
        found = tu.solve(model, gamma=0.9, xi=3, max_iterations=2)
    assert_close(found.q_std, tu.evaluate(model, found.policy, gamma=0.9).q_std)
