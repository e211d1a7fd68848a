"""Horizons and the long-run average, against plain implementations and closed forms."""

import itertools

import numpy as np
import pytest
import torch
from support.random_models import ESTIMATORS, assert_close, log_of, random_log, random_policy

import torchup as tu

CRITERIA = {"horizon": {"horizon": 4, "gamma": 0.9}, "average": {"average": True}}
criteria = pytest.mark.parametrize("criterion", CRITERIA.values(), ids=CRITERIA)
storages = pytest.mark.parametrize("storage", ["dense", "sparse"])


def plain_return(p, r, policy, start, horizon=None, gamma=1, average=False):
    n, reward = len(p), (policy * (p * r).sum(-1)).sum(-1)
    moves = np.einsum("sa,sak->sk", policy, p)
    if average:
        restarting = moves[:, :n] + moves[:, n:].sum(-1, keepdims=True) * start
        values, vectors = np.linalg.eig(restarting.T)
        stationary = vectors[:, np.abs(values - 1).argmin()].real
        return stationary @ reward / stationary.sum()
    powers = (np.linalg.matrix_power(gamma * moves[:, :n], t) for t in range(horizon))
    return start @ sum(powers) @ reward


@criteria
@storages
@pytest.mark.parametrize("ending", [0, 0.2])
def test_the_return_and_its_sigma_equal_finite_differences(criterion, storage, ending):
    p, r = (x.numpy() for x in tu.estimate(random_log(0, ending=ending)).tensors())
    policy, start = random_policy(1).numpy(), random_policy(2, 1, 5)[0].numpy()
    model = tu.Model.from_tensors(p, r, counts=9, reward_std=0 * r + 0.3, storage=storage)
    variance, step = 0, 1e-5
    for s, a, k in np.ndindex(p.shape):
        nothing, towards, paid = np.zeros((3, *p.shape))
        towards[s, a], paid[s, a, k] = step * (np.eye(p.shape[-1])[k] - p[s, a]), step
        for dp, dr, weight in ((towards, nothing, p[s, a, k] / 10), (nothing, paid, 0.09)):
            up, down = (
                plain_return(p + z * dp, r + z * dr, policy, start, **criterion) for z in (1, -1)
            )
            variance += weight * ((up - down) / (2 * step)) ** 2
    found = tu.evaluate(model, policy, start=start, **criterion).expected_return()
    assert_close(found.value, plain_return(p, r, policy, start, **criterion), 1e-12)
    assert_close(found.std, variance**0.5, 1e-7)


@criteria
@pytest.mark.parametrize("estimator", ESTIMATORS.values(), ids=ESTIMATORS)
@pytest.mark.parametrize(
    ("storage", "ending", "dead_ends"), [("dense", 0, "unknown"), ("sparse", 0.2, "terminal")]
)
def test_autodiff_equals_the_closed_form(criterion, estimator, storage, ending, dead_ends):
    log = random_log(3, ending=ending)
    model = tu.estimate(log, estimator, storage=storage, dead_ends=dead_ends)
    figures = []
    for method in ("full", "autodiff"):
        new, old = (
            tu.evaluate(model, policy, method=method, **criterion)
            for policy in (tu.PartialPolicy({0: 1, 2: [0.5, 0.2, 0.3]}), "logged")
        )
        stds = (new.expected_return(), new.evidence(old).estimate, new.q_at(1), new.value_at(1))
        figures.append([new.q_std, new.v_std, *(each.std for each in stds)])
    for found, expected in zip(*figures, strict=True):
        assert_close(found, expected)


@storages
@pytest.mark.parametrize("method", ["full", "duipi"])
def test_a_long_horizon_tends_to_the_discounted_result(storage, method):
    model = tu.estimate(random_log(0, ending=0, offset=3), storage=storage)
    endless, long = (
        tu.evaluate(model, "logged", gamma=0.6, horizon=horizon, method=method).at_step(0)
        for horizon in (None, 60)
    )
    for name in ("q", "q_std", "v_std"):
        assert_close(getattr(long, name), getattr(endless, name))
    assert_close(long.occupancy(), endless.occupancy())


@storages
def test_a_discount_near_one_tends_to_the_average(storage):
    model = tu.estimate(random_log(0, ending=0, offset=3), storage=storage)
    near, limit = tu.solve(model, gamma=1 - 1e-7), tu.solve(model, average=True)
    for scaled, expected in zip(near.expected_return(), limit.expected_return(), strict=True):
        assert_close(1e-7 * scaled, expected, 1e-5)
    assert_close(near.q - near.expected_return().value, limit.q, 1e-5)
    assert_close(limit.probe_std(probes=300, seed=0).q_std, limit.q_std, 0.15)
    assert_close(limit.covariance().diagonal(), limit.q_std.flatten() ** 2)


def test_the_inventory_problem():
    model = tu.domains.make("inventory").model()
    best = tu.solve(model, horizon=3)
    assert_close(best.v[0], np.array([67, 129, 194, 227]) / 16)
    assert best.policy[:, 0].argmax(-1).tolist() == [3, 2, 0]
    assert best.at_step(1).policy_by_label()[0] == {2: 1}
    for policy in (best.policy_by_label(), tu.ByStep(best.policy), best.stated_policy):
        assert_close(tu.evaluate(model, policy, horizon=3).q, best.q)
    with pytest.warns(tu.TorchupWarning, match="ByStep"):
        assert tu.evaluate(model, best.policy, horizon=3).q.shape == (3, 3, 4, 4)


@criteria
@storages
def test_solve_beats_every_policy(criterion, storage):
    log, steps = random_log(1, states=3, actions=2), criterion.get("horizon", 1)
    actions = torch.tensor([*itertools.product(range(2), repeat=3 * steps)]).view(-1, steps, 3)
    every = torch.eye(2, dtype=torch.float64)[actions]
    model = tu.estimate(log, tu.Dirichlet(0.3))
    found = tu.evaluate(model, tu.ByStep(every) if steps > 1 else every[:, 0], **criterion)
    best = tu.solve(tu.estimate(log, tu.Dirichlet(0.3), storage=storage), **criterion)
    assert_close(best.expected_return().value, tu.score(found, "return").max())


@criteria
@pytest.mark.parametrize("options", [{"xi": 2}, {"xi": -1}, {"xi": 1, "scheme": "safe"}], ids=str)
def test_batches_and_storage_change_no_search(criterion, options):
    logs, options = [random_log(seed, rows=150) for seed in (3, 4)], criterion | options
    if options["xi"] < 0:
        options["max_iterations"] = 8
    batch = tu.solve(tu.stack(map(tu.estimate, logs)), **options)
    alone = tu.solve(tu.estimate(logs[1], storage="sparse"), **options)
    assert_close(batch.policy[1], alone.policy, 1e-5)
    assert_close(batch.q_std[1], alone.q_std, 1e-5)
    neutral = tu.solve(alone.model, **criterion)
    if options["xi"] == 2:
        assert tu.score(alone) > tu.score(neutral)
    elif options["xi"] > 0:
        logged = tu.evaluate(alone.model, "logged", **criterion)
        assert tu.score(logged, xi=0) < tu.score(alone, xi=0) < tu.score(neutral, xi=0)


def test_under_a_horizon_the_papers_rule_holds_at_every_step():
    found = tu.solve(tu.estimate(random_log(1), tu.Dirichlet(0.1, 3)), horizon=4, xi=-2)
    assert torch.equal(
        found.policy.argmax(-1)[:, :4], (found.q + 2 * found.q_std).argmax(-1)[:, :4]
    )


@criteria
@storages
def test_gradients_equal_finite_differences(criterion, storage):
    p, r = tu.estimate(random_log(0, states=3, actions=2), tu.Dirichlet(0.3)).tensors()

    def figures(p, r, policy):
        model = tu.Model.from_tensors(p, r, counts=5, storage=storage)
        found = tu.evaluate(model, policy, **criterion)
        return torch.stack([*found.expected_return(), found.at_step(0).q_std.sum()])

    inputs = [x.requires_grad_() for x in (p, r, random_policy(0, 3, 2))]
    assert torch.autograd.gradcheck(figures, inputs, fast_mode=True)
    policies = torch.stack([random_policy(seed, 3, 2) for seed in (1, 2)])
    mapped = torch.func.vmap(figures, (None, None, 0))(p, r, policies)
    assert_close(mapped[1], figures(p, r, policies[1]))


@criteria
def test_a_batch_of_starts_or_of_policies_equals_a_loop(criterion):
    model, starts = tu.estimate(random_log(0)), random_policy(0, 2, 5)
    logged = tu.evaluate(model, "logged", **criterion)
    assert_close(logged.expected_return(starts).std[1], logged.expected_return(starts[1]).std)
    policies = torch.stack([random_policy(1), random_policy(2)])
    both, one = (
        tu.evaluate(model, x, **criterion).evidence(logged) for x in (policies, policies[1])
    )
    assert_close(both.estimate.std[1], one.estimate.std)
    assert_close(both.thin_credit[1], one.thin_credit)


@pytest.mark.parametrize("criterion", [*CRITERIA.values(), {"gamma": 0.9}], ids=str)
def test_a_partly_logged_policy_shares_the_error_of_the_logged_one(criterion):
    """The influence of a row is the derivative of the gain by that row's count."""
    log, rule = random_log(0, states=4, rows=400, ending=0.1), tu.PartialPolicy({0: 1}, "logged")
    log = log[log.next_state < 3]
    statistics, options = log.statistics(), {"start": 0} | criterion
    certain = tu.Frequentist(0, deterministic_rewards=True)
    count = statistics.count.double().requires_grad_()
    model = tu.estimate(statistics.replace(count=count), certain)
    new, old = (tu.evaluate(model, policy, **options) for policy in (rule, "logged"))
    gain = new.evidence(old).estimate
    (slope,) = torch.autograd.grad(gain.value, count)
    assert old.logged and not new.logged
    assert_close(gain.std**2, (count * slope**2).sum())
    outcome = torch.where(log.terminated, 4, log.next_state)
    entry = ((log.state * 3 + log.action) * 5 + outcome).unique(return_inverse=True)[1]
    rows = (new.influence(log) - old.influence(log)).rows
    assert_close(torch.zeros_like(slope).index_add(0, entry, rows), count * slope)
    (read,) = new.along(log, torch.zeros(len(log), dtype=torch.long))
    assert read.logged.tolist() == (log.state > 0).tolist()


def test_rows_are_read_at_their_own_step():
    log = log_of(*[("s", "a", float(t), "s") for t in range(5)])
    rows = tu.evaluate(tu.estimate(log), "logged", horizon=2).along(log, torch.arange(5))[0]
    assert_close(rows.surprise, [-2, -1, 0, 1, 2])
    assert rows.cell.tolist() == [0, 1, 2, 3, 2]
    assert rows.ends.tolist() == [False, True, False, True, False]
    assert_close(np.stack([rows.weight, rows.start]), [[1, 1, 0, 0, 0], [1, 0, 0, 0, 0]])


def test_under_the_average_an_episode_that_ends_starts_again():
    log = log_of(*[("a", "go", 1, "b", False), ("b", "go", 5, "a", True)] * 9)
    found = tu.evaluate(tu.estimate(log, tu.Frequentist(0)), "logged", average=True, start="a")
    (rows,) = found.along(log, torch.arange(18) % 2)
    assert_close(found.expected_return().value, 3)
    assert_close(found.expected_return("b").value, 5)
    assert_close(rows.error, [0] * 18)
    assert_close(rows.weight, [1 / 18] * 18)
    assert not (rows.ends.any() or rows.start.any())


@pytest.mark.parametrize("length", [2, 3000])
def test_a_periodic_chain_has_its_average(length):
    state = np.arange(length)
    entries = state, 0 * state, (state + 1) % length, np.ones(length), state
    model = tu.Model.from_entries(*entries, n_states=length, n_actions=1, reward_std=1.0)
    value, std = tu.solve(model, average=True).expected_return()
    assert_close(value, (length - 1) / 2)
    assert_close(std, length**-0.5)


def test_several_recurrent_classes_are_named_or_avoided():
    rows = [("a", "stay", 1, "a"), ("b", "stay", 2, "b"), ("a", "move", 0, "b")] * 20
    model = tu.estimate(log_of(*rows))
    with pytest.raises(tu.InputError, match=r"never gets from state '.' to state '.'"):
        tu.evaluate(model, lambda _: "stay", average=True)
    assert tu.solve(model, average=True).policy_by_label()["a"] == {"move": 1}
    with pytest.raises(tu.InputError, match="several recurrent classes"):
        tu.solve(tu.estimate(log_of(*rows, *[("a", "stay", 9, "a")] * 20)), average=True)
    back = tu.estimate(log_of(*rows, *[("a", "stay", 9, "a"), ("b", "move", 0, "a")] * 20))
    assert tu.solve(back, average=True).policy_by_label() == {"a": {"stay": 1}, "b": {"move": 1}}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give a discount"),
        ({"horizon": 0}, "at least 1"),
        ({"horizon": 2.5}, "whole number"),
        ({"horizon": 10**9}, "limit of 100,000"),
        ({"horizon": 3, "average": True}, "one or the other"),
        ({"gamma": 0.9, "average": True}, "no discount"),
        ({"average": True, "method": "duipi"}, "method full"),
        ({"horizon": 3, "scheme": "duipi-qm"}, "another scheme"),
        ({"gamma": 0.9, "forbid": lambda *_: True}, "leaves no action in state 0"),
    ],
)
def test_bad_questions_are_named(options, message):
    with pytest.raises(tu.TorchupError, match=message):
        tu.solve(tu.estimate(random_log(0)), **options)


def test_a_policy_by_step_needs_only_the_states_of_each_step():
    model = tu.estimate(log_of(*[("a", "go", 1, "b"), ("b", "go", 5, "a")] * 9), tu.Frequentist(0))
    policy = tu.ByStep([{"a": "go"}, {"b": "go"}])
    assert_close(tu.evaluate(model, policy, horizon=2, start="a").expected_return().value, 6)
    with pytest.raises(tu.InputError, match="reaches at step 0: 'b'"):
        tu.evaluate(model, policy, horizon=2, start="b")
    with pytest.raises(tu.InputError, match="has 2 steps"):
        tu.evaluate(model, policy, gamma=0.9)


@pytest.mark.parametrize("options", [{"gamma": 0.5}, {"horizon": 2}, {"average": True}], ids=str)
def test_solve_keeps_to_its_restrictions(options):
    counts = {"usual": (1, 9), "better": (2, 5), "best": (3, 2)}
    model = tu.estimate(
        log_of(*[("s", a, r, "s") for a, (r, n) in counts.items() for _ in range(n)])
    )

    def choice(**limits):
        return next(iter(tu.solve(model, **options, **limits).policy_by_label()["s"]))

    assert [choice(min_count=n) for n in (0, 3, 6, 99)] == ["best", "better", "usual", "usual"]
    assert choice(forbid=lambda state, action: action == "best") == "better"
    assert choice(forbid=[[action != "usual" for action in model.actions]]) == "usual"


def test_an_action_covers_the_states_left_out():
    model = tu.estimate(random_log(0))
    rule = tu.PartialPolicy(lambda state: 0 if state == 1 else None, otherwise=2)
    assert tu.evaluate(model, rule, gamma=0.5).policy.argmax(-1).tolist() == [2, 0, 2, 2, 2]


@criteria
def test_a_budget_follows_the_criterion_of_its_result(criterion):
    found = tu.evaluate(tu.estimate(random_log(0)), "logged", **criterion)
    plan = tu.budget(found, observations=50, horizon=found.horizon, average=found.average)
    assert_close(plan.variance.sum() + plan.logged_variance, found.expected_return().std ** 2)
    assert plan.extra.sum() == 50 and plan.std_after < plan.estimate.std
    with pytest.raises(tu.InputError, match="evaluate"):
        tu.budget(found, horizon=7)
