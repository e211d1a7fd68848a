"""Features, one decision a row, weights, propensities and rewards that were not seen."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import torchup as tu

NAN = float("nan")
TRIAL = """age,town,date,arm,y,w
31,Ulm,2024-03-01,1,2,1
NA,,2024-01-01,0,,2.5
,Bonn,2024-01-01,1,5,0
"""
OPTIONS = {"state": "age,town", "action": "arm", "reward": "y", "features": True}


def same(states, expected):
    assert_close(states, torch.tensor(expected, dtype=torch.float64), equal_nan=True)


def test_a_trial_keeps_every_row_with_its_empty_cells(file):
    log = tu.read_log(file(TRIAL), **OPTIONS, one_decision=True, empty_reward="missing", weight="w")
    assert log.features == {"age": None, "town": ["Bonn", "Ulm"]}
    same(log.state, [[31, 1], [NAN, NAN], [NAN, 0]])
    assert log.first.all() and log.terminated.all() and log.episode.tolist() == [0, 1, 2]
    assert log.reward.tolist() == [2, 0, 5] and log.unseen.tolist() == [False, True, False]
    assert log.weight.tolist() == [1, 2.5, 0]
    assert log.state_columns()["town"].values.tolist() == [1, -1, 0]


@pytest.mark.parametrize(
    ("given", "chances"),
    [(0.5, [0.5] * 3), ("1/4", [0.25] * 3), ("0.75 * arm + 0.25 * (1 - arm)", [0.75, 0.25, 0.75])],
)
def test_a_propensity_is_a_number_or_a_formula(file, given, chances):
    options = OPTIONS | {"one_decision": True, "empty_reward": "zero"}
    log = tu.read_log(file(TRIAL), **options, propensity=given)
    assert log.propensity.tolist() == chances and log.unseen is None
    with pytest.raises(tu.InputError, match="above 0 and at most 1"):
        tu.read_log(file(TRIAL), **options, propensity=2)


def test_an_empty_reward_is_refused_with_both_ways_on(file):
    with pytest.raises(tu.InputError, match=r"line 3.*--empty-reward zero.*--empty-reward missing"):
        tu.read_log(file(TRIAL), **OPTIONS, one_decision=True)


def test_categories_that_look_alike_are_weighed_as_labels_are():
    def read(towns, **options):
        rows = {"age": range(len(towns)), "town": towns, "arm": [0] * len(towns)}
        return tu.read_log(rows | {"y": rows["arm"]}, **OPTIONS, one_decision=True, **options)

    with pytest.warns(tu.TorchupWarning, match="'ULM', 'Ulm'"):
        log = read(["Ulm", "ULM", None, "Ulm", "Bonn"])
    assert log.features["town"] == ["Bonn", "Ulm"]
    same(log.state[:, 1], [1, 1, NAN, 1, 0])
    with pytest.raises(tu.InputError, match=r"'town'.*--exact-labels"):
        read(["Ulm", "ulm"] * 9)
    assert read(["Ulm", "ulm"] * 9, exact_labels=True).features["town"] == ["Ulm", "ulm"]


def test_features_of_several_files_share_categories_and_chain_over_gaps(file):
    head = "episode,x,kind,action,reward,done\n"
    paths = [file(head + "1,1,z,a,0,0\n1,,,a,1,1\n"), file(head + "2,3,b,a,0,0\n2,4,z,a,1,1\n")]
    log = tu.read_log(paths, state="x,kind", features=True, one_decision=True)
    same(log.state, [[1, 1], [NAN, NAN], [3, 0], [4, 1]])
    same(log.next_state[::2], [[NAN, NAN], [4, 1]])
    assert log.episode.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("following", [{}, {"next_state": ["b", "b", "b"]}])
def test_counts_and_units_of_single_decisions(following):
    rows = {"state": ["a", "b", "a"], "action": [0, 0, 1], "reward": [1, 2, 3], "who": [7, 8, 7]}
    rows |= following | {"n": [5, 1, 2]}
    log = tu.read_log(rows, count="n", unit="who", one_decision=True)
    made = tu.Transitions(*list(rows.values())[:3], count=rows["n"], unit=rows["who"])
    for each in (log, made):
        assert each.statistics().start_counts.tolist() == [7, 1]
        assert each.terminated.all() and sorted(each.unit.tolist()) == [0, 0, 1]


def test_one_unbroken_run_keeps_its_last_reward():
    with pytest.warns(tu.TorchupWarning, match="unbroken run"):
        log = tu.read_log({"state": [0, 1, 0], "action": [0, 0, 0], "reward": [1, 2, 3]})
    assert log.reward.tolist() == [1, 2, 3] and log.open_ended.tolist() == [False, False, True]


def test_tables_of_states_in_python():
    frame = pd.DataFrame(
        {
            "x": pd.array([1, None], dtype="Int64"),
            "town": pd.array(["Ulm", None], dtype="string"),
            "zip": pd.Categorical([80, 10]),
        }
    )
    one = tu.Transitions(frame, [0, 1], [1, NAN], propensity=0.5, unseen=[False, True])
    assert one.features == {"x": None, "town": ["Ulm"], "zip": [10, 80]}
    assert one.propensity.tolist() == [0.5, 0.5] and one.counted.tolist() == [1, 0]
    other = tu.Transitions({"x": [2], "town": ["Bonn"], "zip": ["5"]}, [0], [3])
    both = tu.Transitions.concatenate([one, other])
    same(both.state, [[1, 1, 2], [NAN, NAN, 1], [2, 0, 0]])
    assert both.reward.tolist() == [1, 0, 3] and both.unseen.tolist() == [False, True, False]
    steps = tu.Transitions({"k": ["b"], "x": [1]}, [0], [0], {"x": [2], "k": ["a"]})
    same(torch.cat([steps.state, steps.next_state]), [[1, 1], [0, 2]])
    with pytest.raises(tu.InputError, match="finite"):
        tu.Transitions({"x": [np.inf]}, [0], [0])
    with pytest.raises(tu.InputError, match="0 or more"):
        tu.Transitions([0], [0], [0], weight=[-1])
