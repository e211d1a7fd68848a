"""Verdicts where a log is too small to show what is wrong."""

import numpy as np
import pytest
import torch
from scipy import stats

import torchup as tu
from experiments import designs

FATIGUE, MARKOV = tu.domains.make("fatigue"), tu.domains.make("fatigue", cost=0)


def promote(log, **options):
    return tu.compare(log, FATIGUE.policy(0.8), FATIGUE.policy(0.3), gamma=0.9, **options)


def treat_all(log, **options):
    return tu.compare(log, "always=1", "always=0", horizon=1, **options)


def guards(result):
    return [guard.name for guard in result.guards if guard.applies]


def test_a_small_log_with_a_memory_is_seldom_called_better():
    logs = [FATIGUE.sample(episodes=40, seed=seed) for seed in range(20)]
    assert sum(promote(log, memory=0).verdict == "better" for log in logs) >= 10
    assert sum(promote(log).verdict == "better" for log in logs) <= 2


def test_a_verdict_that_memory_withholds_says_what_memory_0_gives():
    logs = (MARKOV.sample(episodes=50, seed=seed) for seed in range(20))
    log, result = next((x, found) for x in logs if guards(found := promote(x)) == ["memory"])
    declared = promote(log, memory=0)
    assert (result.verdict, declared.verdict) == ("cannot tell", "better")
    assert f"--memory 0, gives better: {declared.gain}" in result.reason


def test_luck_that_lasts_is_named_in_plain_words():
    random = np.random.default_rng(0)
    action, reward = random.integers(2, size=2000), np.convolve(random.normal(size=2001), [1, 1])
    log = tu.Transitions(
        0 * action, action, reward[1:-1], 0 * action, episode=np.arange(2000) // 20
    )
    found = tu.compare(log, "always=1", "logged", gamma=0.5).audit.check("memory")
    assert "how well the previous step went predicts what happens next" in found.sentence


def test_a_stated_memory_takes_that_rung():
    log = FATIGUE.sample(episodes=2000, seed=0)
    rungs = {each.memory: each.estimate.value for each in promote(log).audit.ladder}
    assert promote(log, memory=3).gain.value == pytest.approx(float(rungs[3]))
    whole = tu.rank(log, ["logged"], gamma=1, memory="all").returns.value
    assert float(whole) == pytest.approx(float(log.reward.sum()) / 2000)
    with pytest.raises(tu.InputError, match='"auto", "all" or a number'):
        promote(log, memory="long")


@pytest.mark.parametrize("events", [0, 1, 4])
def test_the_upper_end_for_rare_events_is_wilsons(events):
    action = np.repeat([0, 1], [400, 40_000])
    reward = np.concatenate([np.arange(400) < events, np.arange(40_000) < 160])
    result = treat_all(tu.Transitions(0 * action, action, reward), estimator=tu.Frequentist())
    wilson = stats.binomtest(events, 400).proportion_ci(method="wilson").high
    assert float(result.gain.interval()[0]) == pytest.approx(0.004 - wilson, rel=0.05)
    assert result.verdict == "cannot tell"


def test_an_arm_that_one_unit_holds_gets_no_verdict():
    log = designs.small_arm(np.random.default_rng(0), "one region", 2000).log
    log = log.with_fields(reward=log.reward + 10 * log.action)
    assert guards(treat_all(log)) == ["one unit"]


def test_two_units_in_an_arm_get_the_interval_of_two_observations():
    means = np.array([1.0, 3.0, *np.zeros(200)])
    unit = np.arange(202).repeat(50)
    log = tu.Transitions(0 * unit, 1 * (unit < 2), means[unit] + np.tile([-1, 1], 5050), unit=unit)
    low, high = treat_all(log, estimator=tu.Frequentist()).gain.interval()
    expected = stats.ttest_1samp(means[:2], 0).confidence_interval()
    assert float(high - low) == pytest.approx(expected.high - expected.low, rel=0.15)


def test_the_logs_own_greedy_policy_is_not_called_better_on_noise():
    def verdict(seed):
        random = np.random.default_rng(seed)
        state, action = random.integers(8, size=800), random.integers(2, size=800)
        log = tu.Transitions(state, action, random.normal(size=800))
        greedy = tu.solve(tu.estimate(log), gamma=0).policy
        result = tu.compare(log, greedy, "logged", gamma=0)
        return result.verdict, bool(result.gain.interval()[0] > 0)

    verdicts, clear = zip(*map(verdict, range(20)), strict=True)
    assert sum(clear) >= 8 and verdicts.count("better") <= 1


def test_a_greedy_policy_whose_choices_are_clear_keeps_its_verdict():
    state, action = np.arange(800) % 8, np.arange(800) // 8 % 2
    log = tu.Transitions(state, action, (action == state % 2) + np.sin(np.arange(800)))
    assert tu.compare(log, [0, 1] * 4, "logged", gamma=0).verdict == "better"


def test_an_outcome_never_seen_undoes_the_verdict_at_the_stated_cost():
    action = np.arange(400) % 2
    log = tu.Transitions(0 * action, action, 0.5 * action + np.sin(np.arange(400) ** 2))
    sentence = treat_all(log).doubts[-1]
    cost, usual = float(sentence.split("cost ")[1].split()[0]), float(log.reward.mean())
    assert "once in about 67 decisions of the new policy" in sentence
    bounded = (treat_all(log, reward_range=(usual - k * cost, 2)).verdict for k in (0.9, 1.1))
    assert [*bounded] == ["better", "cannot tell"]
    with pytest.raises(tu.InputError, match="outside the range"):
        treat_all(log, reward_range=(0, 1))


class TestUnusedColumns:
    random = np.random.default_rng(0)
    mood, noise = random.normal(size=6000), random.normal(size=(3, 6000))

    def log(self, action, reward, **others):
        return tu.Transitions(np.zeros(6000, int), action, reward, other_columns=others)

    def test_other_outcomes_of_a_trial_do_not_withhold_its_verdict(self):
        action = np.arange(6000) % 2
        visits, orders, spend = 0.6 * action + self.mood + self.noise
        log = self.log(action, visits, orders=orders, spend=spend)
        assert treat_all(log).verdict == "better"
        known = treat_all(log, randomised=True)
        assert known.audit.passed and known.gain.std == known.audit.model_estimate.std

    def test_a_real_confounder_does(self):
        action = 1 * (self.mood + self.noise[0] > 0)
        result = treat_all(self.log(action, self.mood + self.noise[1], mood=self.mood))
        assert result.audit.model_estimate.value > 20 * result.audit.model_estimate.std
        assert guards(result) == ["columns"] and "'mood'" in result.reason

    def test_so_does_one_beside_features(self):
        action = 1 * (self.mood + self.noise[0] > 0)
        state = {"proxy": self.mood + self.noise[2]}
        log = tu.Transitions(
            state, action, self.mood + self.noise[1], other_columns={"m": self.mood}
        )
        assert guards(treat_all(log, learner="linear")) == ["columns"]


def test_a_horizon_that_was_passed_is_not_advised():
    log = tu.domains.sample(tu.domains.make("inventory"), episodes=100, horizon=20, seed=0)
    log = log.with_fields(terminated=log.truncated, truncated=torch.zeros_like(log.truncated))
    result = tu.compare(log, "always=0", "logged", horizon=20)
    assert not any("--horizon" in check.sentence for check in result.audit.checks)


def test_a_saved_model_allows_for_rare_events_too():
    log = tu.Transitions([0] * 3, [0, 1, 1], [0, 0, 1], count=[400, 19_520, 80])
    assert treat_all(log).verdict == treat_all(log.statistics()).verdict == "cannot tell"


def test_rank_does_not_name_an_arm_that_one_unit_holds():
    log = designs.small_arm(np.random.default_rng(0), "one region", 2000).log
    log = log.with_fields(reward=log.reward + 10 * log.action)
    ranking = tu.rank(log, ["always=0", "always=1"], horizon=1)
    assert ranking.best == 0 and ranking.held_back_by(1).name == "one unit"


def test_no_subgroup_judges_a_policy_that_the_whole_log_chose():
    random = np.random.default_rng(0)
    state, action, reward, half = random.integers([[20], [2], [2], [2]], size=(4, 2000))
    log = tu.Transitions(state, action, reward, other_columns={"half": half})
    policy = tu.solve(tu.estimate(log), horizon=1).policy_by_label()
    result = tu.compare(log, policy, "logged", horizon=1, by="half")
    assert all("learned on these rows" in each.reason for each in (result, *result.by.values()))


def test_an_effect_that_differs_by_site_does_not_withhold_a_trials_verdict():
    random = np.random.default_rng(0)
    site, action = random.integers(12, size=3000), random.integers(2, size=3000)
    reward = action * (site - 5.1) / 2 + random.normal(size=3000) + 0.2 * action
    log = tu.Transitions(0 * site, action, reward, other_columns={"site": site.astype(str)})
    assert treat_all(log, randomised=True).verdict == "better"


def test_an_outcome_on_the_last_row_is_judged_by_whole_episodes_and_chooses_no_policy():
    random = np.random.default_rng(0)
    action, week = random.integers(2, size=1200), np.arange(1200) % 3
    rows = {"episode": np.arange(1200) // 3, "state": 0 * week, "action": action}
    rows["reward"] = (week == 2) * (np.roll(action, 1) + random.normal(size=1200))
    log = tu.read_log(rows, study_end_is_cut=True)
    for options in ({}, {"memory": 0}, {"audit": False}):
        low, high = tu.compare(log, "always=1", "always=0", horizon=3, **options).gain.interval()
        assert 0 < low < 1 < high
    with pytest.raises(tu.InputError, match="last row"):
        tu.compare(log, "learn", "logged", horizon=3)


def test_a_solved_policy_by_label_knows_its_log():
    log = MARKOV.sample(episodes=300, seed=0)
    policy = tu.solve(tu.estimate(log), gamma=0.9).policy_by_label()
    assert guards(tu.compare(log, policy, "logged", gamma=0.9, memory=0)) == ["reused log"]
    fresh = MARKOV.sample(episodes=300, seed=1)
    assert tu.compare(fresh, policy, "logged", gamma=0.9, memory=0).verdict == "better"


@pytest.mark.parametrize(("hidden", "result"), [(0, "passed"), (2, "failed")])
def test_a_habit_that_differs_by_stage_is_no_hidden_cause(hidden, result):
    random, size = np.random.default_rng(0), 4000
    cause, first = hidden * random.normal(size=size), random.normal(size=size)
    early = random.logistic(size=size) < cause - first
    second = early + random.normal(size=size)
    late = random.logistic(size=size) < cause + second
    log = tu.Transitions(
        {"x": np.c_[first, second].ravel()},
        1 * np.c_[early, late].ravel(),
        np.c_[cause, cause + 3 * second].ravel() + random.normal(size=2 * size),
        {"x": second.repeat(2)},
        terminated=np.tile([False, True], size),
        episode=np.arange(size).repeat(2),
    )
    found = tu.compare(log, new="always=1", old="always=0", horizon=2, learner="linear")
    assert found.audit.check("hidden cause").result == result


def test_a_memory_that_few_rows_can_judge_costs_no_more_than_a_fifth_of_them():
    """With 25 actions, rung 1 keeps one row in 25, and its σ alone would hide a gain of 4σ."""
    random, size = np.random.default_rng(0), 50_000
    action = random.integers(25, size=size)
    reward, state = 0.1 * (action == 0) + random.normal(size=size), np.zeros(size, int)
    log = tu.Transitions(state, action, reward, state, episode=np.arange(size) // 50)
    result = tu.compare(log, "always=0", "logged", gamma=0.9)
    assert result.audit.ladder[1].estimate.std > 4 * result.audit.model_estimate.std
    assert result.gain.std < 2 * result.audit.model_estimate.std and result.verdict == "better"


def test_a_divisor_that_no_action_moves_gives_no_ratio():
    random = np.random.default_rng(0)
    visits, action = 1 + random.random(400), np.arange(400) % 2
    others = {"spend": action + random.normal(size=400), "seen": visits}
    log = tu.Transitions({"visits": visits}, action, others["spend"], other_columns=others)
    found = treat_all(log, also=["spend per seen"], learner="linear").also
    assert found["extra spend per extra seen"].estimate is None


def test_an_action_that_empty_cells_never_get_is_described_by_them():
    random = np.random.default_rng(0)
    age = np.where(random.random(1000) < 0.3, np.nan, random.random(1000))
    action = random.integers(2, size=1000) * ~np.isnan(age)
    log = tu.Transitions({"age": age}, action, random.normal(size=1000))
    assert "where empty(age)." in treat_all(log, learner="linear").reason
