"""The cross-fitted estimate for one decision or a few, against formulas written plainly."""

import json
import warnings

import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression

import torchup as tu
from experiments import designs
from torchup.data.labels import Labels
from torchup.data.other_columns import Column
from torchup.policies.bans import withheld

pytestmark = pytest.mark.filterwarnings("error::torchup.TorchupWarning")
ZERO = DummyRegressor(strategy="constant", constant=0.0)


def study(seed=0, rows=600):
    """The older are treated more often and do worse. Treatment adds 1."""
    random = np.random.default_rng(seed)
    age = random.normal(size=rows)
    action = designs.coin(random, expit(age), rows)
    chance = np.where(action, expit(age), expit(-age))
    return age, action, action - 2 * age + random.normal(size=rows), chance


def treat_all(log, **options):
    return tu.compare(log, "always=1", "always=0", horizon=1, **options)


def holds(estimate, truth):
    low, high = estimate.interval(0.999)
    return low < truth < high


AGE, ACTION, REWARD, CHANCE = study()


def test_a_constant_learner_with_known_propensities_is_inverse_propensity_weighting():
    result = treat_all(
        tu.Transitions({"age": AGE}, ACTION, REWARD, propensity=CHANCE), learner=ZERO
    )
    terms = (2 * ACTION - 1) * REWARD / CHANCE
    assert float(result.gain.value) == pytest.approx(terms.mean(), abs=1e-12)
    # σ also has a sliver for the one row whose other action is all but impossible.
    assert float(result.gain.std) == pytest.approx(terms.std(ddof=1) / 600**0.5, rel=1e-4)
    assert result.method == "DummyRegressor"


def test_over_two_stages_it_weighs_each_reward_by_the_ratios_so_far():
    log = designs.two_stage(np.random.default_rng(0), 300).log
    chance = expit(log.state[:, 1].numpy() * (2 * log.action.numpy() - 1))
    log = log.with_fields(propensity=torch.from_numpy(chance))
    found = tu.rank(log, ["always=1"], horizon=2, gamma=0.9, learner=ZERO, memory=0).returns
    ratios = (log.action.numpy() / chance).reshape(-1, 2).cumprod(1)
    plainly = (ratios * log.reward.numpy().reshape(-1, 2) * [1, 0.9]).sum(1).mean()
    assert float(found.value) == pytest.approx(plainly)


@pytest.mark.parametrize("old", ["always=0", "logged"])
def test_one_hot_states_without_folds_give_the_tables_figures(old):
    group = np.digitize(AGE, [-0.5, 0.5])
    table = tu.Transitions(group, ACTION, REWARD)
    expected = tu.compare(table, "always=1", old, horizon=1, estimator=tu.Frequentist()).gain
    one_hot = tu.Transitions(np.eye(3)[group], ACTION, REWARD)
    found = tu.compare(one_hot, "always=1", old, horizon=1, learner=LinearRegression(), folds=1)
    assert float(found.gain.value) == pytest.approx(float(expected.value), abs=1e-9)
    assert float(found.gain.std) == pytest.approx(float(expected.std), rel=0.05)


def test_the_default_undoes_confounding_and_says_what_it_used():
    result = treat_all(tu.Transitions({"age": AGE}, ACTION, REWARD))
    assert REWARD[ACTION == 1].mean() < REWARD[ACTION == 0].mean()
    assert result.verdict == "better" and holds(result.gain, 1) and "linear" in result.method
    q, std = result.new.q([[1.0]]), result.new.q_std([[1.0]])
    assert ((q - torch.tensor([-2, -1])).abs() < 4 * std).all() and std.max() < 0.3


def test_the_logged_policy_earns_the_mean_reward():
    found = tu.rank(tu.Transitions({"age": AGE}, ACTION, REWARD), ["logged"], horizon=1).returns
    assert float(found.value) == pytest.approx(REWARD.mean())
    assert float(found.std) == pytest.approx(REWARD.std(ddof=1) / 600**0.5)


@pytest.mark.parametrize("as_table", [False, True])
def test_the_people_in_the_log_are_a_sample(as_table):
    sign = np.where(AGE > 0, 1, -1)
    action = np.arange(600) % 2
    log = tu.Transitions(sign if as_table else {"sign": sign}, action, action * sign)
    gain = treat_all(log, **({} if as_table else {"learner": "linear"})).gain
    assert float(gain.std) == pytest.approx(sign.std() / 600**0.5, rel=0.02)


def test_where_a_log_shows_no_starts_its_states_count_as_they_occur():
    state, action = np.repeat(["common", "rare"], [180, 20]), np.arange(200) % 2
    log = tu.Transitions(state, action, action * np.where(state == "rare", 2, -0.5), state)
    assert float(treat_all(log, estimator=tu.Frequentist()).gain.value) == pytest.approx(-0.25)


def test_an_offset_a_skew_and_a_constant_change_nothing():
    def gain(features, offset):
        log = tu.Transitions(features, ACTION, REWARD + offset, propensity=CHANCE)
        return treat_all(log, learner="boosting").gain

    plain, odd = gain({"age": AGE}, 0), gain({"amount": np.exp(4 * AGE), "same": np.ones(600)}, 1e5)
    torch.testing.assert_close([odd.value, odd.std], [plain.value, plain.std])


def test_a_needless_feature_with_empty_cells_costs_little():
    plain = treat_all(tu.Transitions({"age": AGE}, ACTION, REWARD)).gain
    extra = np.where(np.arange(600) % 7, np.sin(np.arange(600)), np.nan)
    odd = treat_all(tu.Transitions({"age": AGE, "extra": extra}, ACTION, REWARD)).gain
    assert abs(odd.value - plain.value) < plain.std and odd.std < 1.3 * plain.std


@pytest.mark.parametrize("kind", ["product", "threshold", "categories"])
def test_the_weights_alone_remove_a_confounder_that_the_propensities_half_learn(kind):
    """Q is 0 and the reward is the confounder, so the estimate is the imbalance that is left."""
    random = np.random.default_rng(0)
    x, code = random.normal(size=(2000, 6)), random.integers(100, size=2000)
    cause, state = {
        "product": (x[:, 0] * x[:, 1].clip(-1, 1), x),
        "threshold": (2.0 * (x[:, 0] > 0.5), x),
        "categories": (random.normal(size=100)[code], {"shop": np.char.add("S", code.astype(str))}),
    }[kind]
    action = designs.coin(random, expit(0.7 * cause), 2000)
    result = treat_all(tu.Transitions(state, action, cause), learner=ZERO, audit=False)
    ratio = 1 / result.new.task.logging.taken
    treated, others = (np.average(cause, weights=ratio * (action == arm)) for arm in (1, 0))
    assert abs(result.gain.value) < 0.4 * (treated - others)


def test_a_trial_is_not_tilted():
    action = designs.coin(np.random.default_rng(1), 0.4, 600)
    result = treat_all(tu.Transitions({"age": AGE}, action, REWARD), learner=ZERO, audit=False)
    ratio = 1 / result.new.task.logging.taken
    treated, others = (np.average(REWARD, weights=ratio * (action == arm)) for arm in (1, 0))
    assert float(result.gain.value) == pytest.approx(treated - others)


def test_a_category_with_many_levels_is_allowed_for():
    log = designs.many_categories(np.random.default_rng(0), 4000, 80).log
    naive = log.reward[log.action == 1].mean() - log.reward[log.action == 0].mean()
    gain = treat_all(log, learner="linear").gain
    assert holds(gain, 0) and naive > 10 * gain.std


@pytest.mark.parametrize("as_table", [False, True])
def test_sampling_weights_move_the_mean_and_add_no_observations(as_table):
    old, action = 1 * (AGE > 0), np.arange(600) % 2
    reward, weight = action * old + np.sin(np.arange(600)), 1 + 8.0 * old
    state, options = (old, {}) if as_table else ({"old": old}, {"learner": "linear"})
    once, scaled = (
        treat_all(tu.Transitions(state, action, reward, weight=k * weight), **options)
        for k in (1, 1000)
    )
    assert holds(once.gain, weight @ old / weight.sum()) and not holds(once.gain, old.mean())
    assert [*map(float, scaled.gain)] == pytest.approx([*map(float, once.gain)])
    log = tu.Transitions(state, action, reward, weight=weight)
    today = tu.rank(log, ["logged"], horizon=1, **options).returns.value
    assert float(today) == pytest.approx(weight @ reward / weight.sum(), abs=2e-3)


def test_known_propensities_undo_confounding_in_a_table_and_in_solve():
    log = tu.Transitions(np.zeros(600, int), ACTION, REWARD, propensity=CHANCE)
    own = [np.average(REWARD[a == ACTION], weights=1 / CHANCE[a == ACTION]) for a in (0, 1)]
    found = tu.solve(tu.estimate(log, tu.Frequentist()), horizon=1)
    assert found.q[0, 0].tolist() == pytest.approx(own) and found.policy[0, 0].tolist() == [0, 1]
    result = tu.compare(log, "always=1", "logged", horizon=1, estimator=tu.Frequentist())
    assert float(result.gain.value) == pytest.approx(own[1] - REWARD.mean())


def test_the_chance_of_treatment_is_not_taken_for_the_rows_own():
    with pytest.raises(tu.InputError, match="chance of 1 in every row"):
        treat_all(tu.Transitions({"age": AGE}, ACTION, REWARD, propensity=expit(AGE)))


@pytest.mark.parametrize("as_table", [False, True])
def test_outcomes_that_were_not_seen_are_allowed_for(as_table):
    log = designs.dropout(np.random.default_rng(0), 4000).log
    if as_table:
        level = (3 * log.state[:, 0]).round().clamp(-6, 6).long()
        log = tu.Transitions(level, log.action, log.reward, unseen=log.unseen)
    options = {} if as_table else {"learner": "linear"}
    complete = log[~log.unseen].with_fields(unseen=None)
    assert holds(treat_all(log, **options).gain, 1)
    assert not holds(treat_all(complete, **options).gain, 1)


def test_a_feature_that_gives_away_the_action_leaves_no_verdict_and_names_for_whom():
    action = np.where(AGE > 0.5, 1, ACTION)
    log = tu.Transitions({"noise": np.sin(np.arange(600)), "age": AGE}, action, REWARD + 9 * action)
    result = treat_all(log, learner="linear")
    assert result.verdict == "cannot tell" and "above all 0 where age > 0." in result.reason
    rule = tu.Rules({"age < 0.3": 0}, otherwise="logged")
    assert tu.compare(log, rule, "logged", horizon=1, learner="linear").verdict == "worse"


def test_a_randomised_trial_has_overlap_in_any_dimension():
    random = np.random.default_rng(0)
    action = designs.coin(random, 0.5, 500)
    log = tu.Transitions(random.normal(size=(500, 12)), action, action + random.normal(size=500))
    result = treat_all(log, learner="linear")
    assert result.verdict == "better" and result.new_thin.never == result.old_thin.never == 0


@pytest.mark.parametrize("treated", [1, 3])
def test_an_arm_with_fewer_rows_than_folds_gets_no_verdict(treated):
    action = 1 * (np.arange(600) < treated)
    with warnings.catch_warnings(action="ignore", category=tu.TorchupWarning):
        result = treat_all(tu.Transitions({"age": AGE}, action, REWARD - ACTION))
    assert result.verdict == "cannot tell"


class Broken(DummyRegressor):
    def fit(self, inputs, target):
        raise ZeroDivisionError("no luck")


class Undefined(DummyRegressor):
    def predict(self, inputs):
        return np.full(len(inputs), np.nan)


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (Broken(), "Broken failed on .* rows: no luck"),
        (Undefined(), "finite number"),
        (LinearRegression, "fit and predict"),
        ("forrest", "Did you mean 'forest'"),
    ],
)
def test_a_learner_that_fails_gets_one_message(learner, message):
    with pytest.raises(tu.InputError, match=message):
        treat_all(tu.Transitions({"age": AGE}, ACTION, REWARD), learner=learner)


def test_the_robustness_value_is_the_strength_of_the_cause_that_was_left_out():
    """With a linear outcome, the bound on the bias is nearly attained."""
    random = np.random.default_rng(0)
    hidden, known = random.normal(size=(2, 20_000))
    action = designs.coin(random, expit(0.6 * hidden + 0.3 * known), 20_000)
    reward = 0.3 * hidden + 0.15 * known + random.normal(size=20_000)
    without = treat_all(tu.Transitions({"known": known}, action, reward), learner="linear")
    both = tu.Transitions({"known": known, "hidden": hidden}, action, reward + action)
    benchmark = treat_all(both, learner="linear").robustness
    assert without.verdict == "better" and benchmark.feature == "hidden"
    assert without.robustness.value == pytest.approx(benchmark.of_feature, rel=0.2)
    assert 0 < without.robustness.of_interval < without.robustness.value
    assert treat_all(both, learner="linear", randomised=True).robustness is None


def test_the_command_gives_the_functions_answer(cli, tmp_path):
    rows = "".join(f"{x},{a},{r}\n" for x, a, r in zip(AGE, ACTION, REWARD, strict=True))
    (path := tmp_path / "trial.csv").write_text("age,drug,score\n" + rows)
    flags = ["--features", "age", "--action", "drug", "--reward", "score", "--horizon", 1]
    flags += ["--learner", "linear", "--new", "always=1", "--old", "always=0"]
    found = json.loads(cli("compare", path, *flags, "--json").stdout)
    expected = treat_all(tu.Transitions({"age": AGE}, ACTION, REWARD), learner="linear")
    assert found["gain"]["value"] == pytest.approx(float(expected.gain.value))
    assert (found["verdict"], found["learner"]) == ("better", "linear")
    shown = cli("compare", path, *flags, "--report", tmp_path / "page.html").stdout
    assert "Learner: linear." in shown and "A hidden cause" in shown


def test_a_log_with_most_failures_left_out_is_mended_by_its_weights():
    random = np.random.default_rng(0)
    action = designs.coin(random, 0.5, 100_000)
    converts = designs.coin(random, 0.01 + 0.01 * action, 100_000)
    kept = (converts == 1) | (random.random(100_000) < 0.02)
    columns = {"x": random.normal(size=kept.sum())}, action[kept], converts[kept]
    weight = np.where(converts, 1, 50)[kept]
    for options, stated in (({}, {}), ({"randomised": True}, {}), ({}, {"propensity": 0.5})):
        log = tu.Transitions(*columns, weight=weight, **stated)
        result = treat_all(log, learner="linear", **options)
        assert holds(result.gain, 0.01) and result.gain.std < 0.002 and result.verdict == "better"


def test_rows_without_weight_are_no_observations():
    action, weight = np.arange(600) % 2, 1.0 * (np.arange(600) < 300)
    log = tu.Transitions({"age": AGE}, action, REWARD + 100 * (1 - weight), weight=weight)
    found, expected = (treat_all(x, learner="linear").gain for x in (log, log[:300]))
    assert [*map(float, found)] == pytest.approx([*map(float, expected)])


@pytest.mark.parametrize("counted", [False, True])
def test_known_chances_do_not_hide_those_who_are_always_treated(counted):
    ill, action = AGE > 0.5, np.where(AGE > 0.5, 1, np.arange(600) % 2)
    columns = np.zeros(600, int), action, np.sin(np.arange(600)) - 2 * ill
    count = np.full(600, 2) if counted else None
    result = treat_all(tu.Transitions(*columns, propensity=np.where(ill, 1, 0.5), count=count))
    assert result.verdict == "cannot tell" and "had no chance in 3" in result.reason


def test_overstated_chances_of_three_arms_leave_no_verdict():
    action = np.arange(600) % 3
    log = tu.Transitions({"age": AGE}, action, action + AGE, propensity=0.5)
    assert "too high" in treat_all(log, learner="linear").reason


def test_each_subgroup_fills_in_its_own_unseen_outcomes():
    group, action = np.arange(600) // 300, np.arange(600) % 2
    unseen = (group == 1) & (np.arange(600) % 10 > 1)
    reward = (action * np.where(group, -0.5, 2) + 0.1 * np.sin(np.arange(600))) * ~unseen
    log = tu.Transitions(0 * group, action, reward, unseen=unseen, other_columns={"group": group})
    result = treat_all(log, by="group", randomised=True, reward_range=(-1, 2.1))
    assert holds(result.by[1].estimate, -0.5)


def test_cases_whose_outcome_is_never_seen_are_outside_the_log():
    action = np.arange(600) % 2
    unseen = (action == 1) & (AGE > 0)
    log = tu.Transitions({"age": AGE}, action, (action + AGE) * ~unseen, unseen=unseen)
    result = treat_all(log, learner="linear", randomised=True)
    assert result.verdict == "cannot tell" and "where age >" in result.reason


def test_a_category_with_many_levels_can_be_the_strongest_feature():
    log = designs.many_categories(np.random.default_rng(0), 2000, 40).log
    state = {"x": np.sin(np.arange(2000)), "postcode": log.state[:, 0].numpy().astype(str)}
    log = tu.Transitions(state, log.action, log.reward + log.action)
    assert treat_all(log, learner="linear").robustness.feature == "postcode"


@pytest.mark.filterwarnings("ignore::torchup.TorchupWarning")
def test_an_arm_without_any_outcome_is_outside_the_log_for_everyone():
    action = np.where(np.arange(600) % 60, ACTION, 2)
    log = tu.Transitions({"age": AGE}, action, REWARD * (action < 2), unseen=action == 2)
    result = tu.compare(log, "always=2", "always=0", horizon=1, learner="linear")
    assert result.verdict == "cannot tell" and result.new.thin.never >= 0.999


def test_an_id_among_the_features_is_not_called_the_strongest():
    features = {"age": AGE, "id": np.char.add("c", np.arange(600).astype(str))}
    result = treat_all(tu.Transitions(features, ACTION, REWARD), learner="linear")
    assert result.robustness.feature == "age" and holds(result.gain, 1)


def test_shops_that_lack_a_rare_action_by_chance_are_not_barred_from_it():
    random = np.random.default_rng(0)
    shop, taken = random.integers(60, size=3000), random.random(3000) < 0.03
    columns = {"shop": Column(torch.from_numpy(shop), Labels(range(60)))}
    assert not withheld(taken, 0.001, columns).any()
    common = (random.random(3000) < 0.5) & (shop >= 30)
    assert (withheld(common, 0.01, columns) == (shop < 30)).all()
