"""No guess about a file changes a number: it is right, or the refusal names the column."""

import json
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.logs import assert_same_statistics

import torchup as tu
from torchup.io.conventions import CONVENTIONAL_NAMES, SPELLINGS


def walks(n_episodes=40, seed=0):
    """Episodes of 3 to 8 steps among four states, which all finish."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(3, 9, n_episodes)
    episode = np.repeat(np.arange(n_episodes), lengths)
    state, ends = rng.choice(list("wxyz"), len(episode)), np.diff(episode, append=-1) != 0
    return {
        "episode": episode,
        "state": state,
        "action": rng.integers(2, size=len(state)),
        "reward": rng.normal(size=len(state)).round(2),
        "next_state": np.roll(state, -1),
        "terminated": ends,
    }


def without(columns, *names):
    return {name: cells for name, cells in columns.items() if name not in names}


LEFT_OUT = [(), ("next_state",), ("episode",), ("episode", "next_state")]
VAGUE = ["n", "weight", "size", "mask", "final", "us_state", "patient_id", "week", "chance"]
KNOWN = SPELLINGS | {"of other libraries": sorted(set(CONVENTIONAL_NAMES)), "vague": VAGUE}
MEASUREMENTS = {
    "temperatures": lambda rng, n: rng.normal(70, 10, n).round(1),
    "hertz": lambda rng, n: rng.choice([50, 55, 60, 65, 70, 75, 80, 85], n),
    "cells": lambda rng, n: rng.poisson(4, n),
    "shares": lambda rng, n: rng.random(n).round(2),
}


@pytest.mark.parametrize("role", KNOWN)
@settings(max_examples=2)
@given(st.sampled_from(LEFT_OUT), st.sampled_from(sorted(MEASUREMENTS)), st.integers(0, 99))
def test_a_measurement_under_a_known_name_changes_nothing(role, left_out, kind, seed):
    columns, truth = without(walks(seed=seed), *left_out), tu.Transitions(**walks(seed=seed))
    cells = MEASUREMENTS[kind](np.random.default_rng([seed, 1]), len(truth))
    names = [name for name in KNOWN[role] if name not in columns]
    # Where the part is taken, none of its other names hides another, so they are tried at once.
    batches = [names] if role in columns else [[name] for name in names]
    for batch in filter(None, batches):
        try:
            found = tu.read_statistics(columns | dict.fromkeys(batch, cells))
        except tu.InputError as error:
            named = [name for name in batch if re.search(rf"\b{name}\b", str(error))]
            assert named
            batches.append([name for name in batch if name not in named])
        else:
            assert_same_statistics(found, truth.statistics())


def test_only_a_table_with_each_transition_once_has_counts():
    arms = {"state": ["x"] * 4, "action": list("aabb"), "reward": [0, 1, 0, 1], "done": [1] * 4}
    arms["next_state"], counts = arms["state"], [90, 10, 80, 20]
    assert tu.read_log(arms | {"Freq": counts}).count.tolist() == counts
    with pytest.raises(tu.InputError, match=r"--count visits.*--count none"):
        tu.read_log(arms | {"visits": counts})
    people = {"state": np.arange(50.0), "action": [0, 1] * 25, "reward": np.arange(50.0)}
    people["weight"] = np.arange(50, 100)
    assert tu.read_log(people, features=True, one_decision=True).count is None


def test_an_outcome_on_last_rows_is_never_dropped():
    columns = without(walks(), "next_state", "terminated")
    with pytest.warns(tu.TorchupWarning, match="as usual, so they were cut off"):
        assert len(tu.read_log(columns)) == len(columns["state"]) - 40
    last = walks()["terminated"]
    once = last & (last.cumsum() == 7)
    for outcome in (columns["reward"] + 3 * last, 1.0 * once):
        for vector in ({}, {"state": np.random.default_rng(0).normal(size=(len(last), 2))}):
            with pytest.raises(tu.InputError, match=r"'reward' stands out.*--episode-end"):
                tu.read_log(columns | {"reward": outcome} | vector)
    with pytest.warns(tu.TorchupWarning, match="stands out"):
        log = tu.read_log(columns | {"reward": 1.0 * last}, episode_end="truncated")
    assert log.reward.sum() == log.open_ended.sum() == 40
    assert tu.read_statistics(
        columns | {"reward": 1.0 * last}, one_decision=True
    ).count.sum() == len(last)


def test_a_steady_rise_in_rewards_is_no_outcome():
    step = np.tile(np.arange(20.0), 30)
    noise = np.random.default_rng(0).normal(size=600)
    arrays = {"obs": np.c_[step, noise], "a": 0 * step, "r": step + noise, "timeouts": step == 19}
    assert len(tu.read_log(arrays)) == 570


def test_a_horizon_counts_the_last_step_of_a_study(cli, file):
    rows = [f"{i},v{t},see,{(i % 5) * (t == 2)}" for i in range(50) for t in range(3)]
    path = file("\n".join(["episode,state,action,reward", *rows]))
    run = cli("evaluate", path, "--policy", "logged", "--horizon", 3, "--json")
    assert json.loads(run.stdout)["return"]["value"] == pytest.approx(2, abs=0.01)


def test_a_state_that_many_episodes_stop_in_is_terminal():
    steps = [(i, "up", "up") for i in range(30) for _ in range(3)] + [
        (i, "up", "down") for i in range(30)
    ]
    episode, state, following = zip(*sorted(steps, key=lambda step: step[0]), strict=True)
    log = tu.Transitions(state, [0] * 120, [1] * 120, following, episode=episode)
    value = tu.evaluate(tu.estimate(log), "logged", gamma=1).expected_return().value
    assert value == pytest.approx(4, rel=0.02)
    with pytest.raises(tu.InputError, match=r"'down'.*--dead-ends terminal.*--dead-ends unknown"):
        tu.estimate(tu.Transitions(state, [0] * 120, [1] * 120, following))


@pytest.mark.parametrize("block", ["period", "sex"])
def test_a_model_in_blocks_is_no_log(file, block):
    rows = "".join(
        f"{b},up,0,up,{p},1,0\n{b},up,0,down,{100 - p},0,1\n" for b, p in enumerate([90, 75])
    )
    path = file(f"{block},s,a,sp,percent,r,done\n{rows}")
    with pytest.raises(tu.InputError, match=f"within each '{block}'.*--where"):
        tu.read_log(path)
    model = tu.read_model(path, where=f"{block} == 1")
    assert tu.solve(model, gamma=1).q.item() == pytest.approx(3)


def test_resets_are_found_late_in_a_log():
    clean = np.tile([[0, 1, 1, 0], [1, 1, 2, 1]], (60_000, 1))
    late = np.tile([[0, 1, 1, 0], [1, 1, 2, 1], [2, 0, 0, 0]], (700, 1))
    state, reward, following, done = np.concatenate([clean, late]).T
    with pytest.raises(tu.InputError, match="--autoreset next-step"):
        tu.read_log({"s": state, "a": 0 * state, "r": reward, "sp": following, "done": done})


def test_labels_that_look_alike_are_weighed_by_their_rows():
    columns = walks()
    columns["action"] = np.array(["wait", "call"])[columns["action"]]
    columns["action"][:3] = "Call"
    with pytest.warns(tu.TorchupWarning, match="'Call', 'call'"):
        log = tu.read_log(columns)
    assert log.actions == ["call", "wait"] and not log.action[:3].any()
    columns["action"][:40] = "Call"
    with pytest.raises(tu.InputError, match=r"'action'.*--exact-labels"):
        tu.read_log(columns)
    assert tu.read_log(columns, exact_labels=True).n_actions == 3


def test_missing_rows_are_not_taken_for_starts():
    columns = without(walks(200), "episode")
    kept = np.random.default_rng(0).random(len(columns["state"])) > 0.08
    columns = {name: cells[kept] for name, cells in columns.items()}
    with pytest.raises(tu.InputError, match=r"--episode-end truncated.*--episode none"):
        tu.read_log(columns)
    assert tu.read_log(columns, episode="none").episode is None


def test_a_mark_in_the_middle_of_episodes_is_no_end():
    columns = without(walks(), "terminated")
    columns["terminal"] = columns["reward"] > 0.5
    with pytest.raises(tu.InputError, match=r"'terminal' is set in the middle.*--terminated"):
        tu.read_log(columns)


def test_files_must_agree_on_how_episodes_end():
    tables = [walks(), without(walks(), "terminated")]
    with pytest.raises(tu.InputError, match=r"no column like 'terminated'.*--episode-end"):
        tu.read_log(tables)
    assert tu.read_log(tables, episode_end="terminated").terminated.sum() == 80


def test_steps_of_unequal_length_get_a_note():
    columns = walks()
    days = np.random.default_rng(0).choice([1, 1, 30], len(columns["state"])).cumsum()
    with pytest.warns(tu.TorchupWarning, match="differ widely in length by 'date'"):
        tu.read_log(columns | {"date": np.datetime64("2020-01-01") + days})


@pytest.mark.parametrize("row", ["Total,,,6", ",,,6", "Grand Total,Total,Total,6", "1,Subtotal,,1"])
def test_a_row_of_totals_is_named(file, row):
    with pytest.raises(tu.InputError, match=r"line 5\) is a row of totals"):
        tu.read_log(file(f"episode,s,a,r\n1,x,0,1\n1,y,0,2\n2,x,0,3\n{row}\n"))
