"""Columns, rewards, labels and bins."""

import re

import numpy as np
import pytest
from support.logs import assert_same_statistics, read_both_ways, rows_of

import torchup as tu


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("s,a,r,sp", "x,go,2,y"),
        ("s,a,r,s'", "x,go,2,y"),
        ("state_t,action_t,reward_t,state_t+1", "x,go,2,y"),
        ("old_state,action,reward,new_state", "x,go,2,y"),
        ("State,Action,NextState,Reward", "x,go,y,2"),
        ("Next State,REWARDS,note,obs,actions", "y,2,,x,go"),
        ("state,obs,action,cost,next_state,probability", "x,other,go,-2,y,0.3"),
    ],
)
def test_usual_spellings(file, header, row):
    assert rows_of(tu.read_log(file(f"{header}\n{row}\n"))) == [("x", "go", 2, "y")]


def test_named_columns_and_tuple_states(file):
    path = file("x,y,move,pay (€),next_x,y_next,state\n10,b,up,1,9,a,0\n9,a,up,2,9,b,0\n")
    log = read_both_ways(path, state="x,y", action="Move", reward="pay (€)")
    assert rows_of(log) == [((10, "b"), "up", 1, (9, "a")), ((9, "a"), "up", 2, (9, "b"))]
    assert list(log.states) == [(9, "a"), (9, "b"), (10, "b")]
    with pytest.raises(
        tu.InputError, match=r"no column 'z', which --state or --features names.*'next_x'"
    ):
        tu.read_log(path, state=["x", "z"])


def test_a_count_stands_for_repeated_rows(file):
    counted = read_both_ways(file("s,a,r,sp,count\n1,0,2,1,3\n1,0,5,1,1\n1,0,99,1,0\n"))
    repeated = tu.read_statistics(file("s,a,r,sp\n" + "1,0,2,1\n" * 3 + "1,0,5,1\n"))
    assert_same_statistics(counted.statistics(), repeated)
    with pytest.raises(tu.InputError, match=r"'count' is '1\.5'"):
        tu.read_log(file("s,a,r,sp,count\n1,0,2,1,1.5\n"))
    with pytest.raises(tu.TooLargeError):
        tu.read_statistics(file("s,a,r,sp,count\n" + "1,0,2,1,1e18\n" * 10), count="count")


def test_a_model_is_not_a_log(file):
    path = file("idstatefrom,idaction,idstateto,probability,reward\n0,0,0,.7,0\n0,0,1,.3,5\n")
    with pytest.raises(tu.InputError, match=r"model without counts.*σ needs counts"):
        tu.read_log(path)
    assert len(tu.read_log(path, count="none")) == 2


FLEET = "bus,period,state,decision,done\n7,0,2,keep,0\n7,1,5,replace,1\n"


def test_reward_formula(file):
    log = read_both_ways(file(FLEET), cost="0.5 * state**2 + 10 * (decision == 'replace') - -1")
    assert log.reward.tolist() == [-3, -23.5]
    assert tu.read_log(file(FLEET), reward="abs(1 - bus) / (state >= 2)").reward.tolist() == [6, 6]


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        (None, "no reward column.*--reward or --cost.*formula"),
        ("2 * miles", "no column 'miles'"),
        ("open('x')", "cannot hold"),
        ("1 / period", "row 1.*the formula '1 / period'"),
        ("decision", "'decision' is 'keep'"),
    ],
)
def test_bad_reward(file, reward, message):
    with pytest.raises(tu.InputError, match=message):
        tu.read_log(file(FLEET), reward=reward)


def test_a_formula_finds_a_text_however_the_file_writes_it(file):
    path = file("s,a,sp\n1,'=go,1\n1,e\u0301\xa0b ,1\n1,stay,1\n")
    log = read_both_ways(path, reward="(a == '=go') + 2 * (a == 'é b') + 4 * (a != 'stay')")
    assert log.reward.tolist() == [5, 6, 0]
    with pytest.raises(tu.InputError, match=r"'a' is never 'Stay'.*Did you mean 'stay'"):
        tu.read_log(path, reward="a == 'Stay'")
    with pytest.warns(tu.TorchupWarning, match="'a' is never 'jump'"):
        tu.read_log(path, reward="a == 'jump'")


def test_rewards_keep_their_digits(file):
    values = 1e9 + np.random.default_rng(0).normal(size=500)
    rows = "".join(f"0,0,{value!r},0\n1,0,-0.1,0\n" for value in values.tolist())
    statistics = tu.read_statistics(file("s,a,r,sp\n" + rows))
    assert statistics.reward_ss[0] == pytest.approx(500 * values.var(), rel=1e-6)
    assert (statistics.reward_mean[1], statistics.reward_ss[1]) == (-0.1, 0)


@pytest.mark.parametrize(
    ("written", "labels"),
    [
        (["300000", "1", "20"], [1, 20, 300000]),
        (["007", "7", "10"], ["007", "7", "10"]),
        (["None", "yes", "#x", "1e3", "東京"], ["#x", "1e3", "None", "yes", "東京"]),
        (["a b", " a b", "a b\t", "a\xa0b"], ["a b"]),
        (["1" * 30, "-2"], [-2, int("1" * 30)]),
    ],
)
def test_labels_stay_as_written(file, written, labels):
    log = tu.read_log(file("s,a,r,sp\n" + "".join(f"{s},0,0,{s}\n" for s in written)))
    assert list(log.states) == labels


def test_a_float_column_beside_whole_numbers_is_the_same_states(file):
    log = read_both_ways(file("s,a,r,sp,done\n1,0,0,2.0,0\n2,0,1,,1\n"))
    assert rows_of(log) == [(1, 0, 0, 2), (2, 0, 1, None)]
    assert log.episode.tolist() == [0, 0]


@pytest.mark.parametrize("three", ["3.0", "3.000000000000000000e+00"])
def test_whole_numbers_that_one_file_writes_as_floats(file, three):
    whole, floats = file("s,a,r,sp\n3,0,1,3\n"), file(f"s,a,r,sp\n{three},0,2,{three}\n")
    assert rows_of(read_both_ways([whole, floats])) == [(3, 0, 1, 3), (3, 0, 2, 3)]
    for log, state in ((whole, three), (floats, 3)):
        policy = tu.read_policy(file(f"state,action\n{state},0\n"))
        solution = tu.evaluate(tu.estimate(tu.read_log(log)), policy, gamma=0)
        assert solution.policy.tolist() == [[1]]


def test_whole_numbers_with_a_point_are_in_numerical_order(file):
    assert list(tu.read_log(file("s,a,r,sp\n10.0,0,1,2.0\n")).states) == ["2.0", "10.0"]


@pytest.mark.parametrize("gap", ["NaN", "NA", "#DIV/0!"])
def test_a_missing_value_among_numbers_stays_a_label_and_gets_a_warning(file, gap):
    with pytest.warns(tu.TorchupWarning, match=f"'{gap}', which is one more state"):
        assert gap in tu.read_log(file(f"s,a,r,sp\n1,0,1,{gap}\n{gap},0,1,2\n")).states


def test_a_missing_value_among_words_gets_a_warning(file):
    with pytest.warns(tu.TorchupWarning, match="'s' has 'NA', which is one more state"):
        assert "NA" in tu.read_log(file("s,a,r,sp\nill,NA,1,NA\nNA,go,1,ill\n")).states


def test_many_labels():
    states = np.random.default_rng(0).permutation(20_000) % 9_000
    log = tu.read_log({"s": states, "a": 0 * states, "r": states, "sp": states[::-1]})
    assert log.state.tolist() == states.tolist() == log.next_state.tolist()[::-1]


def test_prices_can_be_binned(file):
    log = tu.read_log(file("s,a,r,sp\n$0,0,$1,$10\n"), bins=2)
    assert rows_of(log) == [("[-inf, 5)", 0, 1, "[5, inf)")]


def test_numbers_that_one_file_tells_apart_stay_apart(file):
    paths = [file("s,a,r,sp\n2,0,1,2\n"), file("s,a,r,sp\n1.0,0,2,1.00\n")]
    states = tu.read_log(paths).states
    assert list(states) == ["1.0", "1.00", "2"]
    assert 1 not in states


@pytest.mark.parametrize(("one", "other"), [("Low", "low"), ("(1, 2)", "(1,2)")])
def test_labels_that_look_alike_get_a_warning(file, one, other):
    with pytest.warns(tu.TorchupWarning, match=re.escape(f"{one!r}, {other!r}")):
        assert tu.read_log(file(f's,a,r,sp\n"{one}",0,0,"{other}"\n')).n_states == 2


def test_spaces_that_may_matter_are_refused(file):
    with pytest.raises(tu.InputError, match="Spaces at the ends"):
        tu.read_log(file('s,a,r,sp\n"X  ",0,0," X "\n'))


def test_continuous_states_get_a_warning_and_can_be_binned(file):
    path = file("x,a,r,next_x\n" + "".join(f"{i / 4},0,0,{i / 4 + 0.25}\n" for i in range(40)))
    with pytest.warns(tu.TorchupWarning, match="'x' looks continuous.*--bins x=10"):
        tu.read_statistics(path, state="x")
    even = read_both_ways(path, state="x", bins=2)
    assert list(even.states) == ["[-inf, 5)", "[5, inf)"]
    assert even.state.tolist() == [0] * 20 + [1] * 20
    assert even.next_state.tolist() == [0] * 19 + [1] * 21
    cut = tu.read_log(path, state="x", bins={"x": [0.5, 1, 9.5]})
    assert cut.statistics().visits.flatten().tolist() == [2, 2, 34, 2]
    for bins in (0, [2, 1], {"y": 3}, "ten", 2.5):
        with pytest.raises(tu.InputError, match="--bins"):
            tu.read_log(path, state="x", bins=bins)
    with pytest.raises(tu.TooLargeError):
        tu.read_log(path, state="x", bins=10**9)
