"""Wide tables, lags, odd names, and the files of other libraries."""

import datetime
import json

import numpy as np
import pytest
import torch
from support.logs import read_both_ways, rows_of, workbook
from torch.testing import assert_close

import torchup as tu

NAN = float("nan")
WIDE = "id,age,pain1,dose1,pain2,dose2,y\nann,30,hi,1,lo,0,7\nbo,40,lo,0,hi,1,9\n"
STAGES = {"wide": True, "state": "pain", "action": "dose"}


def test_a_wide_table_pays_one_outcome_at_its_last_stage(file):
    log = read_both_ways(file(WIDE), **STAGES, reward="y")
    assert rows_of(log) == [
        ("hi", 1, 0, "lo"),
        ("lo", 0, 7, None),
        ("lo", 0, 0, "hi"),
        ("hi", 1, 9, None),
    ]
    assert log.episode.tolist() == [0, 0, 1, 1] and set(log.other_columns) == {"id", "age"}
    assert tu.read_log(file(WIDE), **STAGES, cost="2 * dose").reward.tolist() == [-2, 0, 0, -2]
    assert tu.read_log(file(WIDE), **STAGES, reward="y - dose1").reward.tolist() == [0, 6, 0, 9]
    with pytest.raises(tu.InputError, match="mixes columns"):
        tu.read_log(file(WIDE), **STAGES, reward="y - dose")
    options = STAGES | {"state": "age,pain", "features": True, "reward": "y", "episode": "id"}
    log = tu.read_log(file(WIDE), **options)
    assert log.state.tolist() == [[30, 0], [30, 1], [40, 1], [40, 0]] and log.units == ["ann", "bo"]


def test_wide_episodes_that_stop_early(file):
    path = file(
        WIDE.replace("lo,0,7", "lo,0.0,7").replace("hi,1,9", "hi,1.0,9") + "cy,50,hi,0,,,3\n" * 3
    )
    with pytest.raises(tu.InputError, match=r"3 row.*'dose'.*--episode-end terminated"):
        tu.read_log(path, **STAGES, reward="y")
    log = tu.read_log(path, **STAGES, reward="y", episode_end="terminated")
    assert rows_of(log)[4:] == [("hi", 0, 3, None)] * 3
    with pytest.raises(tu.InputError, match=r"line 4\).*--empty-reward missing"):
        tu.read_log(file(WIDE + "cy,50,hi,0,lo,1,\n"), **STAGES, reward="y")


def test_stages_are_not_joined_into_one_state():
    columns = {f"{name}_{t}": [0, 1] for t in (0, 1, 2) for name in ("obs", "action")}
    with pytest.raises(tu.InputError, match=r"--wide.*--action action_0,action_1,action_2"):
        tu.read_log(columns | {"reward": [1, 2]})
    assert tu.read_log(columns | {"reward": [1, 2]}, wide=True).reward.tolist() == [
        0,
        0,
        1,
        0,
        0,
        2,
    ]


STEPS = {
    "episode": [0, 0, 0, 1, 1],
    "level": [1, 2, 1, 2, 2],
    "action": list("abbab"),
    "reward": [0, 1, 2, 3, 4],
    "done": [0, 0, 1, 0, 1],
}


def test_lags_of_labels():
    log = read_both_ways(STEPS, state="level", lags=2)
    assert log.states.columns == ("level", "level_lag1", "action_lag1", "level_lag2", "action_lag2")
    start, second, third = (1, *["NA"] * 4), (2, 1, "a", "NA", "NA"), (1, 2, "b", 1, "a")
    assert rows_of(log)[:3] == [
        (start, "a", 0, second),
        (second, "b", 1, third),
        (third, "b", 2, None),
    ]
    assert rows_of(log)[3] == ((2, *["NA"] * 4), "a", 3, (2, 2, "a", "NA", "NA"))
    with pytest.raises(tu.InputError, match="--lags needs the steps of episodes"):
        tu.read_log({"s": [1, 2, 3], "a": [0] * 3, "r": [0] * 3, "sp": [1, 2, 3]}, lags=1)


def test_lags_of_features(tmp_path):
    log = tu.read_log(STEPS, state="level", features=True, lags=1)
    assert log.features == {"level": None, "level_lag1": None, "action_lag1": ["a", "b"]}
    expected = [[1, NAN, NAN], [2, 1, 0], [1, 2, 1], [2, NAN, NAN], [2, 2, 0]]
    assert_close(log.state, torch.tensor(expected).double(), equal_nan=True)
    assert torch.equal(log.next_state[[0, 1, 3]], log.state[[1, 2, 4]])
    tu.write_log(tmp_path / "log.csv", log)
    back = tu.read_log(tmp_path / "log.csv", state=list(log.features), features=True)
    assert back.features == log.features
    assert_close((back.state, back.next_state), (log.state, log.next_state), equal_nan=True)


@pytest.mark.parametrize(
    "policy",
    [
        {1: "a", 2: "b"},
        {1: "a", 2: "a", (2, 1, "a"): "b"},
        tu.Rules({"state == 1": "a", "level_lag1 == 1": "b"}, otherwise="a"),
    ],
)
def test_what_was_written_without_lags_applies_with_them(policy):
    model = tu.estimate(tu.read_log(STEPS, state="level", lags=1), tu.Frequentist())
    found = tu.evaluate(model, policy, horizon=2, start=1).expected_return()
    assert found.value == pytest.approx(1)


def test_names_with_signs(file):
    path = file('CD4,CD4%,age 65+,"a, b",action,done\n300,20,1,x,0,1\n')
    options = {"reward": "`CD4%` + CD4 / 100", "where": "`age 65+` == 1", "keep": "`age 65+`"}
    log = tu.read_log(path, state="CD4%,`a, b`,cd4", **options)
    assert rows_of(log) == [((20, "x", 300), 0, 23, None)]
    with pytest.raises(tu.InputError, match="no column 'CD4#'"):
        tu.read_log(path, state="CD4#", reward="CD4")
    lines = json.dumps({"CD4": 1, "cd4": 2, "a": 0, "r": 1, "done": True})
    assert tu.read_log(file(lines), state="cd4,CD4").states == [(2, 1)]


def test_a_file_of_9000_columns(file):
    header = "s,a,r,sp," + ",".join(f"gene{i}" for i in range(8996))
    assert len(tu.read_log(file(header + ("\n1,0,2,1" + ",0.5" * 8996) * 3))) == 3


def test_json_is_text_first(file):
    record = {"s": "08:00", "a": {"day": "01-02-2024"}, "r": 1, "sp": "2024-01-01T10:00:00Z"}
    log = tu.read_log(file(json.dumps(record)), action="a.day")
    assert rows_of(log) == [("08:00", "01-02-2024", 1, "2024-01-01T10:00:00Z")]
    with pytest.raises(tu.TooLargeError, match="bytes in a line"):
        tu.read_log(file(json.dumps(record | {"note": "x" * 2**24})))
    with pytest.raises(tu.InputError, match="pickles that RLlib packed"):
        tu.read_log(file(json.dumps(record | {"s": "BCJNGGhAeAAA"})), action="a.day")


def test_durations_past_a_day_and_errors_in_a_workbook(tmp_path, file):
    hours = [datetime.timedelta(hours=h) for h in (50, 3, 25)]
    rows = [["t", "s", "a", "r"], *([t, s, 0, None] for t, s in zip(hours, "zxy", strict=True))]
    options = {"time": "t", "episode_end": "terminated", "empty_reward": "zero"}
    text = "t,s,a,r\n2 days 02:00:00,z,0,\n0 days 03:00:00,x,0,\n25:00:00,y,0,\n"
    for source in (workbook(tmp_path / "log.xlsx", log=rows), file(text)):
        assert tu.read_log(source, **options).time.tolist() == [3 * 3600, 25 * 3600, 50 * 3600]
    rows[2][3] = "#N/A"
    with pytest.raises(tu.InputError, match=r"line 3\): 'r' is '#N/A'"):
        tu.read_log(workbook(tmp_path / "log.xlsx", log=rows), **options)


def test_a_policy_finds_its_own_sheet(tmp_path, cli):
    log = [["state", "action", "reward", "done"], *[["x", "a", 1, 1], ["x", "b", 5, 1]] * 9]
    path = workbook(tmp_path / "all.xlsx", log=log, plan=[["state", "action"], ["x", "b"]])
    run = cli("evaluate", path, "--sheet", "log", "--policy", path, "--gamma", 0.5, "--json")
    assert json.loads(run.stdout)["return"]["value"] == pytest.approx(5, rel=0.01)


def test_scope_rl_steps_on_after_the_end():
    arrays = {
        "size": 6,
        "step_per_trajectory": 3,
        "action_type": "discrete",
        "state_keys": None,
        "state": np.arange(6.0)[:, None],
        "action": np.zeros(6, int),
        "reward": np.arange(1.0, 7),
        "done": np.array([0.0, 0, 1, 1, 0, 1]),
        "terminal": np.array([0.0, 0, 1, 0, 0, 1]),
        "info": None,
    }
    for more in ({}, {"pscore": np.ones(6)}):
        log = tu.read_log(arrays | more)
        assert rows_of(log) == [(0, 0, 1, 1), (1, 0, 2, 2), (2, 0, 3, None), (3, 0, 4, None)]


@pytest.mark.parametrize("parts", [[""], ["_0", "_1"]])
def test_a_dump_of_d3rlpy(tmp_path, parts):
    with pytest.importorskip("h5py").File(path := tmp_path / "buffer.h5", "w") as file:
        file["columns"] = ["observations", "actions", "rewards", "terminated"]
        file["num_episodes"], file["version"] = 11, "2.1"
        for i in range(11):
            for part in parts:
                file[f"observations_{i}{part}"] = np.full((3, 2 // len(parts)), i / 2)
            file[f"actions_{i}"], file[f"rewards_{i}"] = np.zeros((3, 1), int), np.ones((3, 1))
            file[f"terminated_{i}"] = i == 10
    log = tu.read_log(path)
    assert log.state[log.first].tolist() == [[i / 2] * 2 for i in range(11)]
    assert len(log) == 23 and log.terminated.nonzero().tolist() == [[22]]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("form", ["hdf5", "arrow"])
def test_minari_orders_a_dict_as_gymnasium_flattens_it(tmp_path, monkeypatch, form):
    minari, spaces = pytest.importorskip("minari"), pytest.importorskip("gymnasium").spaces
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    keys = ["speed", "z", "angle"]
    space = spaces.Dict([(key, spaces.Box(0, 9, (1,))) for key in keys])
    seen = {key: np.full((2, 1), i + 0.5, np.float32) for i, key in enumerate(keys)}
    episode = minari.data_collector.EpisodeBuffer(
        observations=seen, actions=[1], rewards=[1.0], terminations=[True], truncations=[False]
    )
    known = {"observation_space": space, "action_space": spaces.Discrete(2)}
    dataset = minari.create_dataset_from_buffers("dict-v0", [episode], data_format=form, **known)
    flat = spaces.flatten(space, {key: values[0] for key, values in seen.items()})
    for source in (tmp_path / "dict-v0", dataset):
        assert tu.read_log(source).state[0].tolist() == flat.tolist()


def test_a_policy_that_solve_writes_with_lags_reads_back(cli, tmp_path):
    tu.write_log(log := tmp_path / "log.csv", tu.read_log(STEPS, state="level"))
    shared = [log, "--state", "state", "--lags", 1, "--gamma", 0.5, "--json"]
    solved = json.loads(cli("solve", *shared, "--out", tmp_path / "p.csv").stdout)
    again = json.loads(cli("evaluate", *shared, "--policy", tmp_path / "p.csv").stdout)
    assert again["return"]["value"] == pytest.approx(solved["return"]["value"])


@pytest.mark.parametrize(
    ("word", "unseen"), [("missing", [1, 0, 1, 1]), ("missing-at-end", [0, 0, 0, 1])]
)
def test_an_outcome_that_is_due_at_the_end_may_be_missing(file, word, unseen):
    path = file("episode,state,action,reward\n1,a,0,\n1,b,1,5\n2,a,1,\n2,b,0,\n")
    log = tu.read_log(path, empty_reward=word, episode_end="terminated")
    assert log.unseen.tolist() == unseen and log.reward.tolist() == [0, 5, 0, 0]
