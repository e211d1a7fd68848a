"""Rules match rows of columns, be they a table's labels or a network's features."""

import numpy as np
import pytest

import torchup as tu
from torchup.data.labels import Labels
from torchup.policies.rules import pairs_where

ACTIONS = Labels(["keep", "replace"], ["decision"])
BINS = Labels(["[-inf, 10)", "[10, 20)", "[20, inf)"], ["miles"])


def test_the_first_rule_that_holds_decides():
    rules = tu.Rules(
        {"x > 2": "replace", "x > 1": {"keep": 0.25, "replace": 0.75}}, otherwise="logged"
    )
    shares, logged = rules.probabilities({"x": np.array([3.0, 1.5, 0.0])}, ACTIONS)
    assert shares.tolist() == [[0, 1], [0.25, 0.75], [0, 0]]
    assert logged.tolist() == [False, False, True]


def test_rows_that_no_rule_covers_need_otherwise():
    with pytest.raises(tu.InputError, match=r"1 of the 2 states.*--otherwise"):
        tu.Rules({"x > 2": "replace"}).probabilities({"x": [3, 0]}, ACTIONS)


def test_a_rule_may_cut_only_through_a_bin_that_an_earlier_one_took():
    with pytest.raises(tu.InputError, match=r"cuts through the bin \[10, 20\) of miles"):
        tu.Rules({"miles >= 15": "replace"}).by_step(BINS, None)
    rules = tu.Rules({"miles >= 10": "replace", "miles < 15": "keep"})
    assert list(rules.by_step(BINS, None)[0].values()) == ["keep", "replace", "replace"]


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"dose > 7": "keep"}, "matches no state. In the log, dose is one of 1, 2"),
        ({"dose > 0": "keep", "dose > 1": "replace"}, "earlier rules cover"),
        ({"drug in ('a', 'B')": "keep"}, "names 'B', which drug never is"),
    ],
)
def test_a_rule_without_effect_is_named(rules, message):
    with pytest.warns(tu.TorchupWarning, match=message):
        tu.Rules(rules).by_step(Labels([("a", 1), ("b", 2)], ["drug", "dose"]), None)


def test_a_rule_may_name_the_step_under_a_horizon():
    rules = tu.Rules({"step >= 1 and miles >= 20": "replace"})
    assert rules.by_step(BINS, 2) == [{}, {"[20, inf)": "replace"}]
    with pytest.raises(tu.InputError, match="--horizon"):
        rules.by_step(BINS, None)


def test_a_formula_picks_pairs():
    found = pairs_where("decision == 'keep' and miles >= 10", BINS, ACTIONS)
    assert found.tolist() == [[False, False], [True, False], [True, False]]


def test_a_formula_is_never_run(tmp_path):
    with pytest.raises(tu.InputError, match="cannot hold"):
        tu.Rules({f"open({str(tmp_path / 'x')!r}, 'w')": "keep"})
    assert not (tmp_path / "x").exists()
