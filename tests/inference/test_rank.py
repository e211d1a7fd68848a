import numpy as np
import pytest
import torch
from support.random_models import assert_close, log_of, random_log, random_policy

import torchup as tu
from torchup import domains

POLICIES = {name: {"s": name} for name in ("steady", "wild", "lucky")}
LOG = log_of(
    *[("s", "steady", r, "s", True) for r in [0.9, 1.1] * 200],
    *[("s", "wild", r, "s", True) for r in [-8.5, 11.5] * 200],
    ("s", "lucky", 100.0, "s", True),
)


def test_scores_are_the_papers_equations():
    solution = tu.evaluate(tu.estimate(random_log(0)), random_policy(0), gamma=0.9)
    start = torch.tensor([0.5, 0.25, 0.25, 0, 0], dtype=torch.float64)
    weights = (start[:, None] * solution.policy).flatten()
    std = (weights @ solution.covariance() @ weights).sqrt()
    as_they_occur = random_log(0).state.bincount(minlength=5).double() / 60
    assert_close(tu.score(solution, "return"), as_they_occur @ solution.v)
    quantile = as_they_occur @ (solution.v - 3 * solution.v_std)
    assert_close(tu.score(solution, "quantile", xi=3), quantile)
    assert_close(tu.score(solution, "bound", xi=3, start=start), start @ solution.v - 3 * std)
    assert tu.score(solution, "quantile", start=start) < tu.score(solution, "bound", start=start)


def test_caution_changes_the_order():
    two = {name: POLICIES[name] for name in ("steady", "wild")}
    assert tu.rank(LOG, two, gamma=1, score="return").best == "wild"
    ranking = tu.rank(LOG, two, gamma=1)
    assert (ranking.best, ranking.order.tolist()) == ("steady", [0, 1])
    assert ranking.scores.tolist() == pytest.approx([0.99, 0.5], abs=0.01)


def test_the_minimum_is_a_gate_that_thin_data_cannot_open():
    ranking = tu.rank(LOG, POLICIES, gamma=1, minimum=0.8)
    assert ranking.order.tolist() == [2, 0, 1]
    assert ranking.passes.tolist() == [True, False, False]
    assert ranking.thin_decides.tolist() == [False, False, True]
    assert ranking.best == "steady"
    assert tu.rank(LOG, POLICIES, gamma=1, minimum=2).best is None


@pytest.mark.parametrize("reward", [1.0, 0.1])
@pytest.mark.parametrize(("times", "passes"), [(1, False), (50, True)])
def test_a_thin_log_in_which_nothing_varies_cannot_open_the_gate(reward, times, passes):
    log = log_of(*[(state, "go", reward, (state + 1) % 3) for state in range(3)] * times)
    ranking = tu.rank(log, ["logged"], gamma=0.9, minimum=reward)
    assert (bool(ranking.passes), bool(ranking.thin_decides)) == (passes, not passes)


def test_a_chance_mix_of_start_states_cannot_open_the_gate():
    log = log_of(*[("rich", "a", 1.0, "rich", True)] * 54, *[("poor", "a", 0.0, "poor", True)] * 46)
    assert tu.rank(log, ["logged"], gamma=1, minimum=0.5).best is None
    assert tu.rank(log, ["logged"], gamma=1, minimum=0.5, start=[0.46, 0.54]).best == 0


def test_each_policy_on_its_own_log():
    logs = {"x": random_log(1, states=4), "y": random_log(2, states=7, offset=5)}
    by_name = tu.rank(logs, {"y": "logged", "x": "logged"}, gamma=0.9, start=0, audit=False)
    by_position = tu.rank(list(logs.values()), ["logged", "logged"], gamma=0.9)
    assert (by_name.best, by_position.best) == ("y", 1)
    own = tu.evaluate(tu.estimate(logs["x"]), "logged", gamma=0.9, start=0).expected_return()
    assert_close(by_name.returns.value[1], own.value)


def test_a_batch_is_ranked_member_by_member():
    models = [tu.estimate(random_log(seed, rows=200)) for seed in range(4)]
    policies = [random_policy(seed) for seed in range(3)]
    batch = tu.rank(tu.stack(models), policies, gamma=0.9)
    assert batch.best == tuple(tu.rank(model, policies, gamma=0.9).best for model in models)
    assert len(set(batch.best)) > 1


def test_policies_may_differ_in_their_batch():
    policies = [torch.stack([random_policy(0), random_policy(1)]), "logged"]
    assert tu.rank(random_log(0), policies, gamma=0.9).scores.shape == (2, 2)


def test_a_policy_chosen_on_its_log_is_flagged_and_cannot_open_the_gate():
    model = tu.estimate(domains.sample_pairs(domains.garnet(states=150), 5, seed=0))
    policies = {"greedy": tu.solve(model, gamma=0.9).policy, "fixed": [0] * 150}
    with pytest.warns(tu.TorchupWarning, match="optimistic: 'greedy'\\."):
        free, gated = (tu.rank(model, policies, gamma=0.9, minimum=m) for m in (None, -100))
    assert free.optimistic.tolist() == [True, False]
    assert (free.best, gated.best) == ("greedy", "fixed")


def test_only_the_quantile_score_has_a_size_limit():
    model = domains.garnet(states=6000, actions=1).model()
    assert tu.rank(model, [[0] * 6000], gamma=0.5).best == 0
    with pytest.raises(tu.TooLargeError, match="bound"):
        tu.rank(model, [[0] * 6000], gamma=0.5, score="quantile")


@pytest.mark.parametrize(
    ("log", "policies", "options", "message"),
    [
        (LOG, [], {}, "one or more"),
        (LOG, "logged", {}, "one or more"),
        ([LOG], ["logged"] * 2, {}, "logs is 1, and that of policies 2"),
        ({"a": LOG}, {"b": "logged"}, {}, "no log for the policy 'b'"),
        (LOG, ["logged"], {"score": "bond"}, "Did you mean 'bound'"),
        (LOG, ["logged"], {"minimum": np.nan}, "minimum"),
        (LOG, ["logged"], {"xi": -1}, "must not be negative"),
        (LOG, ["logged"], {"xi": [1, 2]}, "one number"),
    ],
)
def test_mistakes(log, policies, options, message):
    with pytest.raises(tu.InputError, match=message):
        tu.rank(log, policies, gamma=1, **options)
