import warnings

import numpy as np
import pytest
import torch
from support.random_models import ESTIMATORS, assert_close, log_of, random_log, random_policy

import torchup as tu
from torchup import domains

A, B = {"s": "a"}, {"s": "b"}


def bandit(**rewards):
    return log_of(*[("s", name, r, "s", True) for name, each in rewards.items() for r in each])


def noisy(mean, n, seed=0):
    draws = np.random.default_rng(seed).normal(size=n)
    return mean + (draws - draws.mean()) / draws.std()


def test_two_arms_give_the_textbook_standard_error():
    result = tu.compare(bandit(a=noisy(1, 2000), b=noisy(0.5, 500)), A, B, gamma=1)
    assert float(result.gain.value) == pytest.approx(0.5)
    assert float(result.gain.std) == pytest.approx((1 / 2000 + 1 / 500) ** 0.5, rel=2e-3)
    assert (result.verdict, result.split, bool(result.optimistic)) == ("better", None, False)


@pytest.mark.parametrize(
    ("sigmas", "level", "verdict"),
    [
        (2.1, 0.95, "better"),
        (-2.1, 0.95, "worse"),
        (1.8, 0.95, "cannot tell"),
        (1.8, 0.9, "better"),
    ],
)
def test_the_verdict_follows_the_interval(sigmas, level, verdict):
    log = bandit(a=noisy(sigmas * (2 / 800) ** 0.5, 800), b=noisy(0, 800))
    assert tu.compare(log, A, B, gamma=1, level=level).verdict == verdict


def test_paired_sigma_equals_propagation_through_both_returns():
    rng = np.random.default_rng(0)
    p = torch.from_numpy(rng.dirichlet(np.ones(4), (4, 2)))
    r, counts = torch.from_numpy(rng.normal(size=(4, 2, 4))), torch.full((4, 2), 30.0)
    new, old = random_policy(1, 4, 2), random_policy(2, 4, 2)

    def value(p, policy):
        moves = torch.einsum("sa,sat->st", policy, p)
        paid = (policy * (p * r).sum(-1)).sum(-1)
        return torch.linalg.solve(torch.eye(4) - 0.9 * moves, paid).mean()

    slope = torch.func.grad(lambda p: value(p, new) - value(p, old))(p)
    variance = ((p * slope**2).sum(-1) - (p * slope).sum(-1) ** 2).sum() / 31
    gain = tu.compare(tu.Model.from_tensors(p, r, counts=counts), new, old, gamma=0.9).gain
    assert_close(gain.value, value(p, new) - value(p, old))
    assert_close(gain.std, variance.sqrt())


@pytest.mark.parametrize("policy", ["logged", random_policy(0)])
def test_a_policy_is_no_better_than_itself(policy):
    result = tu.compare(random_log(0), policy, policy, gamma=0.9)
    assert (float(result.gain.value), result.verdict) == (0, "cannot tell")
    assert float(result.gain.std) == 0
    assert tu.budget(result, observations=10).table()["state"] == []


def test_rounding_is_no_gain():
    p = torch.from_numpy(np.random.default_rng(0).dirichlet(np.ones(30), (30, 1))).expand(-1, 3, -1)
    model = tu.Model.from_tensors(p, torch.linspace(0, 1, 30)[:, None].expand(-1, 3))
    policies = torch.stack([random_policy(seed, 30) for seed in range(20)])
    result = tu.compare(model, policies, [0] * 30, gamma=0.99)
    assert result.gain.value.abs().max() > 0
    assert set(result.verdict) == {"cannot tell"}


@pytest.mark.parametrize("estimator", ESTIMATORS.values(), ids=ESTIMATORS)
def test_log_statistics_sparse_and_batch_agree(estimator):
    logs, new = [random_log(seed) for seed in (1, 2)], random_policy(3)
    models = [tu.estimate(log, estimator) for log in logs]
    batch = tu.compare(tu.stack(models), new, "logged", gamma=0.9, start=0)
    for i, log in enumerate(logs):
        for data, storage in ((log, "dense"), (log.statistics(), "sparse")):
            options = {"estimator": estimator, "storage": storage, "audit": False}
            one = tu.compare(data, new, "logged", gamma=0.9, start=0, **options)
            assert_close(one.gain.value, batch.gain.value[i], 1e-7)
            assert_close(one.gain.std, batch.gain.std[i], 1e-7)
            assert_close(one.new_thin.share, batch.new_thin.share[i], 1e-7)
            assert (one.verdict, one.reason) == (batch.verdict[i], batch.reason[i])


def test_methods():
    model, new = tu.estimate(random_log(0)), random_policy(0)
    full, autodiff, duipi = (
        tu.compare(model, new, "logged", gamma=0.5, method=method, start=0)
        for method in ("full", "autodiff", "duipi")
    )
    assert_close(autodiff.new_return.std, full.new_return.std, 1e-6)
    assert_close(duipi.gain.std, torch.hypot(duipi.new_return.std, duipi.old_return.std))


def test_a_reward_offset_changes_nothing_in_a_continuing_task():
    plain, shifted = (
        tu.compare(random_log(4, ending=0, offset=c), random_policy(0), "logged", gamma=0.9)
        for c in (0, 1e6)
    )
    assert_close(shifted.gain.value, plain.gain.value, 1e-7)
    assert_close(shifted.gain.std, plain.gain.std, 1e-7)


def test_the_gain_has_a_gradient():
    model, logits = tu.estimate(random_log(0)), random_policy(0).log().requires_grad_()

    def bound(logits):
        gain = tu.compare(model, logits.softmax(-1), "logged", gamma=0.9).gain
        return gain.value - gain.std

    assert torch.autograd.gradcheck(bound, logits)


def test_one_lucky_observation_decides_nothing():
    log = bandit(a=[100.0], b=noisy(0, 400))
    result = tu.compare(log, A, B, gamma=1)
    assert result.gain.interval()[0] > 0
    assert result.verdict == "cannot tell" and "never or once" in result.reason
    assert (float(result.new_thin.once), float(result.old_thin.share)) == (1, 0)
    assert tu.compare(log, B, A, gamma=1).verdict == "cannot tell"


def test_an_untried_action_gets_no_credit_for_the_tried_ones():
    """Each of 300 states lends the untried action its mean, so the gain looks certain."""
    state, action = np.repeat(np.arange(300), 20), np.tile([0, 1], 3000)
    log = tu.Transitions(
        state, action, action, state, terminated=state >= 0, n_states=300, n_actions=3
    )
    rarely = [2] * 24 + [0] * 276
    result = tu.compare(log, rarely, [0] * 300, gamma=1)
    assert result.gain.interval()[0] > 0
    assert float(result.new_thin.never) == pytest.approx(0.08)
    assert result.verdict == "cannot tell"
    # The same gap in the data does not hide a gain that is well seen.
    assert tu.compare(log, [2] * 24 + [1] * 276, [0] * 300, gamma=1).verdict == "better"
    # But a modest gain does not outweigh untried actions in most states.
    assert tu.compare(log, [2] * 250 + [1] * 50, [0] * 300, gamma=1).verdict == "cannot tell"


def test_a_chance_mix_of_start_states_decides_nothing():
    """Each action wins in one start state, and the log happens to begin more often in one."""
    rows = [(s, a, float(s == a), s, True) for s, n in (("x", 54), ("y", 46)) for a in "xy" * n]
    policies = [dict.fromkeys("xy", action) for action in "xy"]
    result = tu.compare(log_of(*rows), *policies, gamma=1)
    assert result.verdict == "cannot tell"
    assert float(result.gain.std) == pytest.approx(np.sqrt(4 * 0.54 * 0.46 / 200), rel=0.01)
    assert tu.compare(log_of(*rows), *policies, gamma=1, start=[0.54, 0.46]).verdict == "better"


def test_thin_share_leaves_out_terminal_states():
    log = log_of(*[("s", "a", 0.0, "t")] * 3, ("t", "a", 1.0, "end"), ("s", "b", 0.0, "end"))
    model = tu.estimate(log, tu.Frequentist(), dead_ends="terminal")
    thin = tu.thin_data(tu.evaluate(model, {"s": "a", "t": "a"}, gamma=0.5), start="s")
    assert (float(thin.never), float(thin.once)) == pytest.approx((0, 0.5 / 1.5))


@pytest.mark.parametrize("states", [7, 9])
def test_it_takes_as_many_close_calls_as_a_coin_would_hardly_win(states):
    """Each is won with a chance just above a half, and 2^−8 is the first power below 0.5%."""
    counts = 30 * torch.eye(states)[:, None].expand(states, 4, states)
    rewards = torch.tensor([0.01, 0, -5, -5])[:, None].expand_as(counts)
    model = tu.estimate_from_counts(counts, rewards, counts)
    assert bool(tu.evaluate(model, [0] * states, gamma=0.5).fits_the_noise) == (states == 9)


def test_a_policy_that_fits_the_noise_is_caught():
    rng = np.random.default_rng(0)
    state, action = rng.integers(0, 100, 6000), rng.integers(0, 4, 6000)
    first, second = (
        tu.Transitions(state, action, rng.normal(size=6000), state, terminated=state >= 0)
        for _ in range(2)
    )
    greedy = tu.solve(tu.estimate(first), gamma=1).policy
    result = tu.compare(first, greedy, "logged", gamma=1)
    assert result.gain.interval()[0] > 0
    assert result.optimistic and result.verdict == "cannot tell" and "learn" in result.reason
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert not tu.compare(second, greedy, "logged", gamma=1).optimistic


def test_learn_finds_a_true_gain_and_measures_it_honestly():
    domain = domains.garnet(states=10, actions=3)
    log = domains.sample(domain, steps=6000, seed=0)
    result = tu.compare(log, "learn", "logged", gamma=0.95, start=domain.start)
    uniform = torch.full((10, 3), 1 / 3)
    truth = tu.compare(domain.model(), result.new.policy, uniform, gamma=0.95).gain.value
    assert result.verdict == "better"
    assert abs(result.gain.value - truth) < 3 * result.gain.std
    assert result.new.model.visits.sum() == result.split.assessing == 6000
    again, other = (
        tu.compare(log, "learn", "logged", gamma=0.95, start=domain.start, seed=seed)
        for seed in (0, 1)
    )
    assert again.gain.value == result.gain.value != other.gain.value


def test_learn_keeps_states_that_only_one_fold_acts_in():
    rows = [(f"s{i}", "a", 1.0, "end") for i in range(40)]
    result = tu.compare(log_of(*rows), "learn", "logged", gamma=1, dead_ends="terminal", start="s0")
    assert set(result.policy_by_label()) == {row[0] for row in rows}
    assert float(result.new_return.value) == pytest.approx(1)


def test_learn_keeps_dead_ends_terminal():
    """Half of the starts are the dead end, which earns nothing."""
    log = log_of(*[("s", a, float(a == "a"), "end") for a in "ab" * 500])
    start = {"s": 0.5, "end": 0.5}
    result = tu.compare(log, "learn", "logged", gamma=1, dead_ends="terminal", start=start)
    assert float(result.new_return.value) == pytest.approx(0.5, abs=1e-3)
    assert float(result.new_thin.share) == float(result.old_thin.share) == 0


def test_a_large_sparse_model_needs_only_solves():
    domain = domains.garnet(states=6000, actions=2, successors=2)
    log = domains.sample_pairs(domain, 6, seed=0)
    result = tu.compare(log, "learn", "logged", gamma=0.5)
    assert not result.new.has_exact_std and 0 < result.gain.std < 0.01
    assert tu.budget(result, observations=1000).extra.sum() == 1000


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda log: tu.compare(log.statistics(), "learn", "logged", gamma=0.9), "transitions"),
        (lambda log: tu.compare(log, "logged", "learn", gamma=0.9), "Only the new"),
        (lambda log: tu.compare(log, "logged", "logged", gamma=0.9, level=95), "level"),
        (lambda log: tu.compare(log[:1], "learn", "logged", gamma=0.9), "too short"),
        (lambda log: tu.compare(log, "learn", "logged", gamma=0.9, seed=-1), "seed"),
        (lambda log: tu.compare("log.csv", "logged", "logged", gamma=0.9), "read_log"),
        (
            lambda log: tu.compare(tu.estimate(log), "logged", "logged", gamma=0.9, device="cpu"),
            "already estimated",
        ),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(tu.InputError, match=message):
        call(random_log(0))
