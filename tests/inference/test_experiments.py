from importlib.util import find_spec
from statistics import median

import pytest

from experiments import (
    audit,
    budget_forecast,
    calibration,
    few_decisions,
    safe_improvement,
    verdicts,
)
from experiments.benchmarks import bootstrap
from torchup import domains


@pytest.fixture
def quick(tmp_path):
    """Another seed than that of the published figures, so that no test can tune them."""
    return ["--quick", "--seed", "0", "--out", str(tmp_path)]


def test_the_default_is_calibrated_where_the_others_are_not(quick):
    rows = calibration.main([*quick, "--only", "small"])["intervals"]
    # deep-sea is deterministic, so its error has no spread to set σ against.
    defaults = [row["default"] for name, row in rows.items() if "deep-sea" not in name]
    assert sum(cell["coverage"] for cell in defaults) / len(defaults) > 0.9
    ratios = [cell["ratio"] for cell in defaults]
    assert min(ratios) > 0.7 and median(ratios) < 1.7 and max(ratios) < 3
    assert rows["RiverSwim, 1,000: optimal"]["DUIPI"]["coverage"] < 0.5
    assert rows["Garnet, 5 a pair: optimal"]["default"]["coverage"] >= 0.9


@pytest.mark.skipif(find_spec("icu_sepsis") is None, reason="needs the icu-sepsis package")
def test_a_small_sepsis_log_proves_nothing(quick):
    counted = calibration.main([*quick, "--only", "icu-sepsis"])["verdicts"]
    assert [row["says better"] for row in counted.values()] == [0]


def test_verdicts(quick):
    rows = verdicts.main(quick)
    assert sum(row["wrongly"] for row in rows.values()) / len(rows) <= 0.05
    assert rows["garnet: the optimal policy against logged, 1000"]["says better"] > 0.8


def test_a_true_gain_of_0_is_called_better_as_often_as_the_level_allows():
    garnet = domains.garnet(states=10, actions=2, seed=0)
    row = verdicts.trial(verdicts.placebo(garnet), [0] * 10, [1] * 10, 3000, logs=1000, seed=0)
    # 2.5%, give or take three standard errors.
    assert 0.01 <= row["wrongly"] <= 0.04


@pytest.mark.parametrize(
    ("setting", "episodes", "widest"),
    [(("fatigue", 0.5, 1.0), 2000, 1.2), (("binned-pole", 0.6, 0.7), 400, 0.15)],
)
def test_the_audit_mends_what_the_model_gets_wrong(setting, episodes, widest):
    (question,) = audit.hidden_questions(*setting, runs=30_000, sizes=(episodes,))
    row = audit.study(question, logs=16, seed=0)
    assert row["better if Markov"] == row["a check fails"] == 1
    assert row["holds"] >= 13 / 16 and row["std"] < widest
    assert row["better"] == (row["truth"] > 0)


def test_the_audit_leaves_markov_logs_alone():
    row = audit.study(next(audit.markov_questions(seed=0)), logs=30, seed=0)
    assert row["a check fails"] <= 0.15 and row["better"] > 0.8


def test_a_design_with_one_decision_holds():
    row = few_decisions.study("small-arm-conversions", logs=20, seed=0)
    assert row["holds"] >= 0.9 and row["better"] == 0


def test_the_safe_scheme_improves_on_the_logging_policy(quick):
    row = safe_improvement.main(quick)[1000]
    assert row["safe, ξ = 1"]["mean"] > row["Lower-SPIBB"]["mean"] + 2
    assert row["safe, ξ = 1"]["worst"] > row["ξ = 0"]["worst"] + 2


def test_the_forecast_comes_true(quick):
    (row,) = budget_forecast.main(quick).values()
    assert row["σ ÷ forecast"] == pytest.approx(1, abs=0.15)
    assert row["σ as advised"] < row["σ, old policy"]


def test_the_bootstrap_agrees_with_sigma():
    row = bootstrap.main(["--quick"])[50]
    assert row["std"] == pytest.approx(row["bootstrap"], rel=0.25)
