import pytest
import torch
from support.vector_logs import GAMMA, OneHotProblem, drifting_log, mlp, uniform
from torch.testing import assert_close

import torchup as tu
from torchup import neural


def towards_centre(states):
    return torch.cat([states > 0, states <= 0], 1)


def test_the_paired_sigma_is_the_tables():
    problem = OneHotProblem()
    other = 0.7 * problem.table + 0.15
    result = neural.compare(
        mlp(5, 2).double(),
        problem.log(),
        lambda states: other[states.argmax(1)],
        problem.policy,
        gamma=GAMMA,
        start_states=problem.eye,
    )
    (new, new_errors), (old, old_errors) = problem.tabular_return(other), problem.tabular_return()
    assert_close(
        (result.gain.value, result.gain.std), (new - old, (new_errors - old_errors).norm())
    )
    assert result.gain.std < 0.5 * result.new_return.std


@pytest.mark.parametrize(
    ("new", "old", "verdict"),
    [
        (towards_centre, uniform, "better"),
        (uniform, towards_centre, "worse"),
        (uniform, uniform, "cannot tell"),
    ],
)
def test_verdicts(new, old, verdict):
    assert neural.compare(mlp(1, 6, 2), drifting_log(), new, old, gamma=GAMMA).verdict == verdict


def test_learn_assesses_on_the_other_half(tmp_path):
    calls = []
    result = neural.compare(
        mlp(1, 6, 2),
        drifting_log(),
        "learn",
        uniform,
        gamma=GAMMA,
        logdir=tmp_path,
        progress=lambda *call: calls.append(call),
    )
    assert result.verdict == "better"
    assert (result.split.learning, result.split.assessing) == (200, 200)
    assert "200 rows" in repr(result.new)
    assert not result.new.optimistic
    assert {path.name for path in tmp_path.iterdir()} == {"learn", "old", "new"}
    assert calls == [(0, 3), (1, 3), (2, 3), (3, 3)]


def test_learning_from_pure_noise_shows_no_gain():
    problem = OneHotProblem(states=30, rows=1500)
    noise = torch.randn(1500, generator=torch.Generator().manual_seed(1))
    log, network = problem.log(reward=noise), mlp(30, 2)
    in_sample = neural.solve(network, log, gamma=0.5).greedy()
    assert neural.compare(network, log, in_sample, uniform, gamma=0.5).verdict == "better"
    splits = [neural.compare(network, log, "learn", uniform, gamma=0.5, seed=s) for s in range(6)]
    gains = tu.Estimate.stack([each.gain for each in splits])
    assert gains.value.mean().abs() < gains.std.mean()


def bandit(rewards_by_action):
    action = [a for a, rewards in enumerate(rewards_by_action) for _ in rewards]
    reward = [r for rewards in rewards_by_action for r in rewards]
    ones = torch.ones(len(action), 1)
    log = tu.Transitions(ones, action, reward, ones)
    return neural.solve(mlp(1, len(rewards_by_action)), log, gamma=0)


SURE, LUCKY = [0.9, 1.1] * 50, [-1.0, 5.0]


@pytest.mark.parametrize(("xi", "action"), [(-1, 1), (0, 1), (0.4, 1), (0.5, 0)])
def test_acting_on_q_less_xi_sigma(xi, action):
    # 1 ± 0.01 against 2 ± 3/√2: they cross at ξ = 0.474.
    assert bandit([SURE, LUCKY]).greedy(xi=xi)([[1.0]]).argmax() == action


def test_ranking_prefers_the_sure_policy():
    fits = {"lucky": bandit([LUCKY]), "sure": bandit([SURE])}
    ranking = neural.rank(fits, xi=1, audit=False)
    assert (ranking.best, ranking.order.tolist()) == ("sure", [1, 0])
    assert_close(ranking.scores, torch.tensor([2 - 3 / 2**0.5, 0.99]))
    assert neural.rank(list(fits.values()), xi=0, audit=False).best == 0


def test_a_warning_names_the_policy():
    log = drifting_log(100)
    fit = neural.evaluate(mlp(1, 2), log[log.action == 0], uniform, gamma=GAMMA)
    with pytest.warns(tu.TorchupWarning, match="^Policy 'blind': The log does not") as caught:
        neural.rank({"blind": fit})
    assert caught[0].filename == __file__


def test_wrong_arguments_get_a_clear_error():
    log, network = drifting_log(50), mlp(1, 2)
    for fits in ([], [uniform], None):
        with pytest.raises(tu.InputError, match="one or more"):
            neural.rank(fits)
    with pytest.raises(tu.InputError, match="different discounts"):
        neural.rank([neural.evaluate(network, log, uniform, gamma=gamma) for gamma in (0, 0.5)])
    for new, old in [(uniform, "learn"), (uniform, "loged"), ("lern", uniform)]:
        with pytest.raises(tu.InputError, match="as the new policy"):
            neural.compare(network, log, new, old, gamma=GAMMA)
