import numpy as np
import pytest
import torch
from scipy import stats
from support.episodes import always, episodic_log, trial
from torch.testing import assert_close

import torchup as tu
from torchup import domains
from torchup.data.streamed import PiecewiseLog

pytestmark = pytest.mark.filterwarnings("ignore:Every episode that ends")
PLAIN = {"estimator": tu.Frequentist(), "audit": False}
LOG = domains.make("fatigue").sample(episodes=60, seed=0)


@pytest.mark.parametrize("storage", ["dense", "sparse"])
@pytest.mark.parametrize("policy", ["logged", [[0.2, 0.8], [1, 0], [0.5, 0.5]]])
def test_an_influence_is_what_one_more_copy_of_the_row_does(policy, storage):
    def solution(log):
        model = tu.estimate(log, tu.Frequentist(), storage=storage)
        return tu.evaluate(model, policy, gamma=0.9, start=1)

    found, copies = solution(LOG).influence(LOG), 10**6
    for row in (0, 17, int(LOG.terminated.nonzero()[0])):
        count = torch.full((len(LOG),), copies)
        count[row] += 1
        moved = solution(LOG.with_fields(count=count)).expected_return().value - found.value
        assert float(moved * copies) == pytest.approx(float(found.rows[row]), rel=1e-4)


def test_the_rows_and_the_rest_make_up_the_closed_form():
    model = tu.estimate(LOG)
    new, old = (tu.evaluate(model, each, gamma=0.9) for each in ([1, 1, 1], "logged"))
    assert_close(new.influence(LOG).std, new.expected_return().std)
    gain, closed = (
        new.influence(LOG) - old.influence(LOG),
        tu.compare(model, [1, 1, 1], "logged", gamma=0.9),
    )
    assert_close(gain.value, closed.gain.value)
    assert float(gain.row_variance.sqrt()) == pytest.approx(float(closed.gain.std), rel=0.05)


def test_an_influence_needs_the_models_own_log():
    solution = tu.evaluate(tu.estimate(LOG[LOG.action == 0]), [0, 0, 0], gamma=0.9)
    with pytest.raises(tu.InputError, match="estimated from"):
        solution.influence(LOG)
    with pytest.raises(tu.InputError, match="not estimated from this log"):
        tu.audit(LOG[:100], tu.evaluate(tu.estimate(LOG), "logged", gamma=0.9))


def visits(customers, each, seed=0):
    """One-step episodes, whose rewards are mostly their customer's."""
    random = np.random.default_rng(seed)
    reward = random.normal(size=(customers, 1)) + 0.1 * random.normal(size=(customers, each))
    zeros, owner = np.zeros(reward.size, int), np.arange(customers).repeat(each)
    return tu.Transitions(
        zeros, zeros, reward.ravel(), zeros, terminated=zeros + 1, unit=owner
    ), reward


def test_with_equal_units_the_interval_is_students_for_their_means():
    log, reward = visits(8, 200)
    ranking = tu.rank(log, ["logged"], gamma=1, **PLAIN)
    expected = stats.ttest_1samp(reward.mean(1), 0).confidence_interval()
    # A skew widens one side alone.
    nearer = min(abs(end - ranking.returns.value) for end in ranking.returns.interval())
    assert float(2 * nearer) == pytest.approx(expected.high - expected.low, rel=2e-3)
    assert ranking.audits[0].units == tu.Units("unit", 8)
    value, std = ranking.returns
    assert float(std) == pytest.approx(stats.sem(reward.mean(1)), rel=1e-3)
    assert float(value) == pytest.approx(reward.mean())


def test_one_unit_is_named_as_a_limit():
    units = tu.rank(visits(1, 200)[0], ["logged"], gamma=1).audits[0].units
    assert (units.kind, units.count) == ("episode", 200) and "only one unit" in units.sentence


def test_a_drug_without_effect_seldom_gets_a_verdict():
    logs = [trial(seed, patients=100) for seed in range(60)]
    ask = {"new": always(1), "old": always(0), "gamma": 0.9}
    clustered = [tu.compare(log, **ask, audit=False) for log in logs]
    assert sum(each.verdict != "cannot tell" for each in clustered) <= 6
    gains = tu.Estimate.stack([each.gain for each in clustered])
    assert 0.85 < gains.std.median() / gains.value.std() < 1.3


def test_sigma_is_never_below_that_of_independent_steps():
    # Each episode's two rewards cancel, so its sum never varies.
    swing = np.random.default_rng(0).normal(size=(50, 1)) * [1, -1]
    log = episodic_log(np.zeros((50, 3), int), np.zeros((50, 2), int), swing, end="truncated")
    alone, with_rows = (
        tu.rank(x, ["logged"], gamma=0.5, audit=False) for x in (log.statistics(), log)
    )
    assert_close(with_rows.returns.std, alone.returns.std)
    assert "independent" in alone.audits[0].units.sentence and alone.audits[0].units.count is None


def test_a_long_run_is_cut_into_blocks_and_a_shuffled_one_is_not():
    run = domains.make("units").sample(episodes=1, horizon=2000, seed=0).with_fields(episode=None)
    shuffled = run[torch.randperm(2000, generator=torch.Generator().manual_seed(0))]
    kinds = [tu.rank(log, ["logged"], gamma=0.9).audits[0].units for log in (run, shuffled)]
    assert [(each.kind, each.count) for each in kinds] == [("block", 32), ("step", None)]


def test_neither_pieces_nor_interleaved_episodes_change_the_result():
    log = trial(0)
    by_week = log[torch.arange(len(log)).reshape(300, 12).T.flatten()]
    pieces = PiecewiseLog(lambda _: [log[:1001], log[1001:]], len(log))
    whole, *others = (tu.compare(x, always(1), always(0), gamma=1) for x in (log, by_week, pieces))
    for other in others:
        assert_close(tuple(other.gain), tuple(whole.gain))
        assert_close(other.audit.model_estimate.std, whole.audit.model_estimate.std)
        assert other.units == whole.units == tu.Units("episode", 300)


def test_learning_keeps_a_unit_in_one_fold():
    log = trial(0, unit=np.arange(300)[:, None] // 10)
    result = tu.compare(log, "learn", "logged", gamma=0.9)
    assert (result.split.by, result.units.count) == ("unit", 30)
    assert len({*zip(result.rows.unit.tolist(), result.rows.fold.tolist(), strict=True)}) == 30


def test_an_episode_with_two_owners_is_refused():
    with pytest.raises(tu.InputError, match="owns whole episodes"):
        trial(0, unit=np.arange(12))


def test_each_member_of_a_batch_gets_its_own_figures():
    world = domains.make("fatigue")
    log, policies = (
        world.sample(policy=0.05, episodes=500, seed=1),
        [world.policy(p) for p in (0.1, 0.3, 1)],
    )
    batch = tu.compare(log, torch.stack(policies), "logged", gamma=0.9)
    for index, policy in enumerate(policies):
        alone = tu.compare(log, policy, "logged", gamma=0.9)
        assert_close(batch.gain.member(index).interval(), alone.gain.interval())
        assert batch.verdict[index] == alone.verdict
        assert batch.audit.members[index].checks == alone.audit.checks
    assert [each.supported for each in batch.audit.members] == [True, True, False]


@pytest.mark.parametrize("audit", [False, True])
def test_the_clustered_bound_has_the_gradient_of_its_differences(audit):
    log = (
        domains.make("fatigue", cost=0).sample(episodes=60, seed=0)
        if audit
        else trial(0, patients=60)
    )

    def bound(chance):
        policy = torch.stack([1 - chance, chance]).expand(log.n_states, 2)
        return tu.rank(log, [policy], gamma=0.9, audit=audit, memory=0).scores[0]

    chance = torch.tensor(0.7, dtype=torch.float64)
    assert_close(
        torch.func.grad(bound)(chance),
        (bound(chance + 1e-6) - bound(chance - 1e-6)) / 2e-6,
        rtol=1e-6,
        atol=0,
    )


def test_learning_names_a_part_without_an_end():
    ends = np.arange(400) == 399
    log = tu.Transitions([0] * 400, [0, 1] * 200, np.ones(400), [0] * 400, terminated=ends)
    with pytest.raises(tu.InputError, match="A part of the log has no episode that ends"):
        tu.compare(log, "learn", "logged", gamma=1)
