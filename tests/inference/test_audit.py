import json
import re

import numpy as np
import pytest
import torch
from support.episodes import always, episodic_log, trial

import torchup as tu
from torchup import domains
from torchup.data import streamed

pytestmark = pytest.mark.filterwarnings("ignore:Every episode that ends")
FATIGUE = domains.make("fatigue")
SHAPE = 1500, 8


def failures(result):
    return {check.name for check in result.audit.failures}


def holds(estimate, truth):
    low, high = estimate.interval(0.999)
    return low < truth < high


def coins(seed, chance=0.5, shape=SHAPE):
    return (np.random.default_rng(seed).random(shape) < chance).astype(int)


def wandering(action, reward, **columns):
    """Episodes that are cut off, in two states that nothing depends on, with noise of σ = 1."""
    noise = np.random.default_rng(0).normal(size=SHAPE)
    state = coins(1, shape=(SHAPE[0], SHAPE[1] + 1))
    return episodic_log(state, action, reward + noise, end="truncated", **columns)


def compare(log, **options):
    """At γ = 0.5, a step's gain counts twice."""
    return tu.compare(log, always(1), always(0), gamma=0.5, **options)


ACTION = coins(2)


class TestChecks:
    def test_a_markov_log_passes_and_keeps_the_models_figures(self):
        log = wandering(
            ACTION, ACTION, other_columns={"noise": coins(3), "word": np.where(coins(4), "a", "b")}
        )
        result, alone = compare(log), compare(log, audit=False)
        assert result.audit.passed and result.verdict == "better" and result.audit.rung is None
        assert [*compare(log, memory=0).gain] == [*alone.gain] == [*result.audit.model_estimate]
        assert result.gain.value == alone.gain.value and result.gain.std < 2 * alone.gain.std
        assert alone.audit.passed is None and "Nothing was checked" in alone.audit.sentence

    def test_memory(self):
        result = compare(wandering(ACTION, ACTION - 3 * np.pad(ACTION, ((0, 0), (1, 0)))[:, :-1]))
        assert "previous" in result.audit.check("memory").sentence and "memory" in failures(result)
        assert result.audit.model_estimate.value > 1.5
        assert holds(result.gain, 2 - 3) and result.verdict == "worse"

    def test_memory_in_the_reward_shows_through_the_noise_of_the_next_value(self):
        logs = (FATIGUE.sample(policy=0.1, episodes=1000, seed=seed) for seed in range(5))
        assert all("memory" in failures(tu.compare(x, [1] * 3, "logged", gamma=0.9)) for x in logs)

    def test_the_clock(self):
        result = compare(wandering(ACTION, ACTION * (1 - 0.4 * np.arange(8))))
        assert "number of the step" in result.audit.check("clock").sentence
        assert "clock" in failures(result) and result.audit.model_estimate.value < -0.5
        assert holds(result.gain, 2 - 0.4 * 2) and result.verdict == "better"

    def test_drift(self):
        fading = np.linspace(1.5, -0.5, SHAPE[0])[:, None]
        result = compare(wandering(ACTION, ACTION * fading))
        assert "drift" in failures(result) and result.verdict == "cannot tell"
        assert holds(result.gain, -1) and not holds(result.audit.model_estimate, -1)

    def test_drift_goes_by_the_time_column(self):
        day = np.random.default_rng(5).permutation(SHAPE[0])[:, None]
        reward = day / SHAPE[0] / 2
        assert "drift" not in failures(compare(wandering(ACTION, reward)))
        assert "drift" in failures(compare(wandering(ACTION, reward, time=day + np.arange(8))))

    def test_a_table_sorted_by_its_outcome_is_no_drift(self):
        action, reward = [0] * 500 + [1] * 500, [0] * 300 + [1] * 200 + [0] * 200 + [1] * 300
        log = tu.Transitions([0] * 1000, action, reward, [0] * 1000, terminated=[1] * 1000)
        result = tu.compare(log, {0: 1}, {0: 0}, gamma=1)
        assert result.verdict == "better" and result.audit.check("drift").result == "skipped"

    def test_a_column_that_predicts_only_the_outcome_is_named_and_costs_nothing(self):
        weather = coins(6)
        named = {"weather": np.where(weather, "sun", "rain"), "noise": coins(7)}
        result = compare(wandering(ACTION, ACTION + weather, other_columns=named))
        said = result.audit.check("columns").sentence
        assert result.audit.passed and result.verdict == "better"
        assert "'weather'" in said and "'noise'" not in said

    def test_a_column_behind_the_action_too_leaves_no_false_verdict(self):
        ill = coins(6)
        treated = coins(8, 0.2 + 0.6 * ill)
        log = wandering(treated, 0.3 * treated - 2 * ill, other_columns={"ill": ill})
        result = compare(log)
        assert "both the action" in result.audit.advice and "'ill'" in result.audit.advice
        assert result.verdict == "cannot tell" and holds(result.gain, 0.6)
        assert compare(log, ignore=["Ill"]).verdict == "worse"

    @pytest.mark.parametrize("coding", [lambda ill: ill, lambda ill: 1 - ill])
    def test_a_rare_cause_is_found_however_it_is_coded(self, coding):
        ill = coins(6, 0.08)
        treated = coins(8, 0.6 - 0.5 * ill)
        log = wandering(treated, -0.15 * treated - 4 * ill, other_columns={"flag": coding(ill)})
        assert "both the action" in compare(log).audit.advice and compare(log).verdict != "better"
        with pytest.warns(tu.TorchupWarning, match="Did you mean 'flag'"):
            compare(log, ignore=["flags"])

    def test_units_that_differ_in_both_habit_and_reward_leave_no_false_verdict(self):
        keen = coins(6, shape=(SHAPE[0], 1))
        result = compare(wandering(coins(8, 0.3 + 0.4 * keen), 2 * keen))
        assert "later actions of the same unit" in result.audit.check("hidden cause").sentence
        assert result.audit.model_estimate.value > 1 and result.verdict == "cannot tell"

    def test_so_do_days_that_differ_in_both(self):
        day = np.arange(SHAPE[0])[:, None] // 10 + np.arange(8)
        weekend = day % 7 > 4
        result = compare(wandering(coins(8, 0.3 + 0.4 * weekend), weekend, time=day))
        assert "at the same time" in result.audit.check("hidden cause").sentence
        assert "hidden cause" in failures(result) and result.verdict == "cannot tell"

    def test_a_column_that_names_an_owner_clusters_sigma(self):
        store = np.arange(SHAPE[0])[:, None] % 40
        action, level = (
            np.broadcast_to(store % 2, SHAPE),
            np.random.default_rng(3).normal(size=40)[store],
        )
        named = compare(wandering(action, level, unit=store))
        unnamed = compare(wandering(action, level, other_columns={"store": store.astype(str)}))
        assert "--unit" in unnamed.audit.check("columns").sentence
        assert unnamed.gain.std > 0.9 * named.gain.std > 2 * unnamed.audit.model_estimate.std

    def test_the_end_of_a_study_is_seen_among_dropouts(self):
        log = trial(0)
        stays = np.random.default_rng(0).geometric(0.03, 300)[log.episode] - np.arange(3600) % 12
        log = log.with_fields(terminated=log.terminated | torch.tensor(stays == 1))[stays > 0]
        assert "--horizon 12" in tu.compare(log, always(1), always(0), gamma=1).audit.advice

    def test_logged_propensities_correct_what_the_logging_policy_saw(self):
        ill = coins(6)
        treated = coins(8, chance := 0.2 + 0.6 * ill)
        propensity = np.where(treated, chance, 1 - chance)
        result = compare(wandering(treated, 0.3 * treated - 2 * ill, propensity=propensity))
        assert compare(wandering(treated, 0.3 * treated - 2 * ill)).verdict == "worse"
        assert holds(result.gain, 0.6) and result.gain.std < 0.4

    def test_propensities_of_the_wrong_action_are_noticed(self):
        action = coins(2, 0.2)
        with pytest.raises(tu.InputError, match="chance of 1 in every row"):
            compare(wandering(action, action, propensity=0.2))
        result = compare(wandering(action, action, propensity=0.5))
        assert result.verdict == "cannot tell" and "its own row's action" in result.reason

    def test_a_logging_policy_without_chance_supports_no_correction(self):
        ill = coins(6)
        log = wandering(ill, -2 * ill + np.pad(ill, ((0, 0), (1, 0)))[:, :-1], propensity=1.0)
        result = compare(log)
        assert (result.verdict, result.audit.supported) == ("cannot tell", False)

    def test_the_models_return_meets_the_episodes(self):
        log = domains.make("binned-pole").sample(episodes=300, seed=0)
        found = tu.audit(log, tu.evaluate(tu.estimate(log), "logged", gamma=0.95))
        returns = (1 - 0.95 ** log.episode.bincount().double()) / 0.05
        assert "return" in {check.name for check in found.failures}
        torch.testing.assert_close(found.observed.returns, returns)
        assert float(found.estimate.value) == pytest.approx(float(returns.mean()), abs=1e-9)
        assert found.model_estimate.value < found.estimate.value - 3 * found.estimate.std

    def test_too_few_rows_like_the_policy_leave_no_verdict(self):
        log = FATIGUE.sample(episodes=2000, policy=0.1, seed=0)
        result = tu.compare(log, FATIGUE.policy(1), "logged", gamma=0.9, memory=3)
        assert (
            tu.compare(log, FATIGUE.policy(1), "logged", gamma=0.9, audit=False).verdict == "better"
        )
        assert result.verdict == "cannot tell" and "an interval needs 30" in result.reason
        assert [guard.name for guard in result.guards if guard.applies] == ["support"]
        with pytest.warns(tu.TorchupWarning, match="not to be trusted"):
            ranking = tu.rank(log, [FATIGUE.policy(1)], gamma=0.9, minimum=0, memory=3)
        assert ranking.best is None and ranking.held_back_by(0).name == "support"


class TestTrial:
    """Every patient keeps one drug for twelve weeks, which the state does not count."""

    def test_a_real_difference_is_the_difference_of_the_two_groups(self):
        log = trial(0, effect=0.2)
        result = tu.compare(log, always(1), always(0), gamma=1)
        totals, drug = log.reward.reshape(300, 12).sum(1), log.action[log.first]
        first, second = totals[drug == 1], totals[drug == 0]
        assert result.verdict == "better" and "--horizon 12" in result.audit.advice
        assert float(result.gain.value) == pytest.approx(float(first.mean() - second.mean()))
        std = (first.var() / len(first) + second.var() / len(second)).sqrt()
        assert float(result.gain.std) == pytest.approx(float(std), rel=0.1)

    @pytest.mark.parametrize("switching", [{0: 1, 1: 0}, [[0.001, 0.999]] * 2])
    def test_a_policy_that_switches_is_never_certified(self, switching):
        result = tu.compare(trial(0, effect=0.5), switching, always(0), gamma=1)
        assert result.verdict == "cannot tell" and "previous action fixes" in result.reason

    @pytest.mark.parametrize("gamma", [0.9, 1])
    def test_where_every_week_pays_the_same_nothing_is_better(self, gamma):
        log = trial(0, effect=0.5, reward=1)
        for new, old in (always(1), always(0)), (always(0), "logged"), ({0: 1, 1: 0}, "logged"):
            assert tu.compare(log, new, old, gamma=gamma).verdict == "cannot tell"


class TestLastRung:
    @pytest.mark.parametrize("end", ["terminated", "truncated"])
    def test_it_is_the_per_decision_doubly_robust_estimate(self, end):
        random, gamma = np.random.default_rng(0), 0.9
        state, chance = random.integers(3, size=(40, 7)), random.uniform(0.2, 0.8, (40, 6))
        action, reward = coins(1, chance, chance.shape), random.normal(5, size=(40, 6))
        propensity = np.where(action, chance, 1 - chance)
        log = episodic_log(state, action, reward, end=end, propensity=propensity)
        policy = np.array([[0.3, 0.7], [0, 1], [0.9, 0.1]])
        solution = tu.evaluate(tu.estimate(log), policy, gamma=gamma)
        q, v = solution.q.numpy(), solution.v.numpy()
        value = v[state[:, -1]] * (end == "truncated")
        for t in reversed(range(6)):
            s, a = state[:, t], action[:, t]
            value = v[s] + policy[s, a] / propensity[:, t] * (
                reward[:, t] + gamma * value - q[s, a]
            )
        last = tu.audit(log, solution).ladder[-1]
        assert last.memory is None
        assert float(last.estimate.value) == pytest.approx(value.mean(), abs=1e-9)

    def test_for_one_step_the_model_is_that_of_bandits_but_for_its_prior(self):
        random = np.random.default_rng(0)
        s, chance = random.integers(3, size=500), random.uniform(0.2, 0.8, 500)
        a, r = coins(1, chance, 500), random.normal(chance)
        b, policy = np.where(a, chance, 1 - chance), np.array([[0.3, 0.7], [0, 1], [0.9, 0.1]])
        log = tu.Transitions(s, a, r, s, terminated=np.ones(500), propensity=b)
        solution = tu.evaluate(tu.estimate(log), policy, gamma=1)
        q = solution.q.numpy()
        expected = (policy[s] * q[s]).sum(1) + policy[s, a] / b * (r - q[s, a])
        found = tu.audit(log, solution)
        assert float(found.estimate.value) == pytest.approx(expected.mean(), abs=2e-3)
        assert [found.check(name).result for name in ("memory", "clock")] == ["skipped"] * 2


class TestKindsOfLog:
    @pytest.mark.parametrize("bad", [0, 1.2, np.nan, None])
    def test_a_propensity_that_is_no_chance_is_refused(self, bad):
        with pytest.raises(
            tu.InputError, match=r"propensity is .* in row 1 .* above 0 and at most 1"
        ):
            tu.Transitions([0, 0], [0, 1], [1, 1], [0, 0], propensity=[0.5, bad])

    def test_rows_in_no_order_and_models_are_not_checked(self):
        log = FATIGUE.sample(episodes=100, seed=0)
        shuffled = log[torch.randperm(len(log), generator=torch.Generator().manual_seed(0))]
        for data in (shuffled, tu.estimate(log)):
            result, declared = (
                tu.compare(data, [1, 1, 1], "logged", gamma=0.9, memory=k) for k in ("auto", 0)
            )
            assert result.audit.passed is None and result.verdict == declared.verdict == "better"
            assert "Markov" in result.reason and "Markov" not in declared.reason
            with pytest.raises(tu.InputError, match="--memory needs"):
                tu.compare(data, [1, 1, 1], "logged", gamma=0.9, memory=2)

    def test_one_long_run_is_corrected_from_its_stretches(self):
        action = coins(2, shape=(1, 12_000))
        reward = (
            action - 3 * np.roll(action, 1) + np.random.default_rng(0).normal(size=action.shape)
        )
        result = compare(episodic_log(coins(1, shape=(1, 12_001)), action, reward, end="truncated"))
        assert result.units.kind == "block" and holds(result.gain, -1) and result.verdict == "worse"

    def test_three_sites_that_take_turns_are_still_checked(self):
        site = np.broadcast_to(np.arange(SHAPE[0])[:, None] % 3, (SHAPE[0], 9))
        reward = ACTION - 3 * np.pad(ACTION, ((0, 0), (1, 0)))[:, :-1]
        log = episodic_log(site, ACTION, reward, end="truncated")
        assert "memory" in failures(tu.compare(log, [1] * 3, [0] * 3, gamma=0.5))

    def test_under_a_horizon_too(self):
        action = coins(2, shape=(1, 12_000))
        reward = (
            action - 3 * np.roll(action, 1) + np.random.default_rng(0).normal(size=action.shape)
        )
        log = episodic_log(coins(1, shape=(1, 12_001)), action, reward, end="truncated")
        result = tu.compare(log, always(1), always(0), horizon=3)
        assert holds(result.gain, 3 - 2 * 3) and result.verdict == "worse"

    def test_interleaved_units_and_missing_rows_are_still_checked(self):
        units = np.arange(SHAPE[0])[:, None]
        log = wandering(ACTION, ACTION - 3 * np.roll(ACTION, 1, 1), unit=units, time=np.arange(8))
        by_time = log[log.time.argsort(stable=True)].with_fields(episode=None)
        for other in (by_time, log[torch.tensor(coins(9, 0.7, len(log)) > 0)]):
            assert "memory" in failures(compare(other)) and compare(other).verdict != "better"

    def test_short_cut_episodes_do_not_pass_for_the_whole_future(self):
        log = wandering(ACTION, ACTION - 2 * np.pad(ACTION, ((0, 0), (1, 0)))[:, :-1])
        result = tu.compare(log, always(1), always(0), gamma=0.98)
        assert not result.audit.ladder[-1].supported
        assert holds(result.gain, (1 - 2 * 0.98) / 0.02) and result.verdict == "worse"

    def test_a_large_log_is_audited_on_a_sample(self, monkeypatch):
        monkeypatch.setattr(streamed, "SAMPLE_ROWS", 6000)
        log = wandering(ACTION, ACTION - 3 * np.pad(ACTION, ((0, 0), (1, 0)))[:, :-1])
        result = compare(streamed.PiecewiseLog(lambda _: [log[:5003], log[5003:]], len(log)))
        assert re.search(r"saw \d\d% of the rows", result.audit.sentence)
        assert holds(result.gain, -1) and result.units.count == 1500
        monkeypatch.setattr(streamed, "ROWS_WORTH_HOLDING", 9000)
        assert compare(log).audit.sentence == result.audit.sentence


class TestCommands:
    @pytest.fixture(autouse=True)
    def files(self, cli, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        cli("sample", "fatigue", "--out", "log.csv")
        tu.write_policy("more.csv", {state: {0: 0.2, 1: 0.8} for state in range(3)})

    @pytest.mark.parametrize(
        "job", ["evaluate --policy more.csv", "solve", "budget --policy more.csv"]
    )
    def test_the_json_has_the_audited_return(self, cli, job):
        command, *flags = job.split()
        on, off = (
            json.loads(cli(command, "log.csv", "--gamma", 0.9, "--json", *flags, *extra).stdout)
            for extra in ((), ("--no-audit",))
        )
        assert (on["audit"]["passed"], off["audit"]["passed"]) == (False, None)
        no_interval = {"interval": None} if command == "solve" else {}
        assert on["audit"]["model_estimate"] | no_interval == off["return"]
        assert (on["return"] != off["return"]) == on["audit"]["supported"]
        assert on["units"] == off["units"] == {"kind": "episode", "count": 2000}

    def test_the_terminal_and_the_report_lead_with_the_failure(self, cli, tmp_path):
        job = "compare log.csv --new more.csv --old logged --gamma 0.9 --report page.html"
        shown = cli(*job.split()).stdout
        assert "Verdict: cannot tell" in shown and "Checks that failed: memory" in shown
        assert "2,000 episodes" in shown
        page = (tmp_path / "page.html").read_text(encoding="utf-8")
        assert page.index("The log shows that the recorde") < page.index("<h2")
        assert "The state is not all that matters" in page
        assert "logged episodes" in page and "Memory of 2 steps" in page

    def test_a_saved_model_says_what_it_cannot_do(self, cli):
        cli("save", "log.csv", "--out", "model.safetensors")
        shown = cli("evaluate", "model.safetensors", "--policy", "logged", "--gamma", 0.9).stdout
        assert "Nothing was checked" in shown and "all steps are independent" in shown
