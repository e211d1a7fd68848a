"""Tables, arrays and data sets."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from support.logs import read_both_ways, rows_of

import torchup as tu

BIG = 2**60 + 1
COLUMNS = {
    "state": [BIG, 2],
    "action": ["yes", "NA"],
    "reward": [0.5, 1.0],
    "next_state": [BIG, None],
    "done": [False, True],
    "info": [{"a": 1}, {"a": 2}],
}
ROWS = [(BIG, "yes", 0.5, BIG), (2, "NA", 1.0, None)]


def pandas_table():
    pandas = pytest.importorskip("pandas")
    columns = COLUMNS | {"next_state": pandas.array(COLUMNS["next_state"], dtype="Int64")}
    return pandas.DataFrame(columns).astype({"action": "category"}).set_index("state")


TABLES = {
    "dict": lambda: COLUMNS,
    "tensors": lambda: COLUMNS | {"reward": torch.tensor([[0.5], [1.0]], requires_grad=True)},
    "pandas": pandas_table,
    "polars": lambda: pytest.importorskip("polars").DataFrame(COLUMNS),
    "lazy polars": lambda: pytest.importorskip("polars").LazyFrame(COLUMNS),
    "arrow": lambda: pytest.importorskip("pyarrow").table(COLUMNS),
}


@pytest.mark.parametrize("kind", TABLES)
def test_tables(kind):
    assert rows_of(tu.read_log(TABLES[kind]())) == ROWS


def test_parquet(tmp_path):
    polars = pytest.importorskip("polars")
    vectors = {"obs": [[0.5, 1.5], [2.5, 3.5]]}
    polars.DataFrame(COLUMNS | vectors).write_parquet(path := tmp_path / "log.bin")
    assert rows_of(read_both_ways(path)) == ROWS
    log = tu.read_log(path, state="obs")
    assert log.state.tolist() == vectors["obs"]
    assert log.next_state[0].tolist() == [2.5, 3.5]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reward": [0.5, float("nan")]}, r"row 1 \(counted from 0\).*reward.*NaN"),
        ({"state": np.array([1.0, np.nan])}, "row 1.*'state' is missing"),
        ({"reward": [1.0]}, "differ in length"),
        ({"state": [[1, 2], [3]]}, "differ in length"),
        (dict.fromkeys(COLUMNS, ()), "empty"),
    ],
)
def test_bad_tables(change, message):
    with pytest.raises(tu.InputError, match=message):
        tu.read_log(COLUMNS | change)


def test_a_record_array():
    records = np.rec.fromarrays([[1], [0], [0.5], [2]], names="s,a,r,sp")
    assert rows_of(tu.read_log(records)) == [(1, 0, 0.5, 2)]


def test_images_are_refused_at_once():
    with pytest.raises(tu.TooLargeError, match="7,056 columns in the state"):
        tu.read_log(COLUMNS | {"state": np.zeros((2, 84, 84))})


def test_tuples_in_a_list_are_labels():
    log = tu.read_log(COLUMNS | {"state": [(1, "a"), (2, "b")], "next_state": [(2, "b"), None]})
    assert list(log.states) == [(1, "a"), (2, "b")]


D4RL = {
    "actions": np.array([[0.0], [1.0], [0.0], [1.0]], np.float32),
    "rewards": np.arange(4, dtype=np.float16),
    "terminals": np.array([0, 1, 0, 0], bool),
    "timeouts": np.array([0, 0, 0, 1], bool),
    "metadata": np.array({"never": "loaded"}),
}


@pytest.mark.filterwarnings("ignore:.*no next state")
def test_d4rl(tmp_path):
    np.savez(path := tmp_path / "log.npz", observations=np.arange(4.0), **D4RL)
    assert rows_of(read_both_ways(path)) == [(0, 0, 0, 1), (1, 1, 1, None), (2, 0, 2, 3)]
    vectors = np.arange(8).reshape(4, 2) / 4
    np.savez_compressed(path, observations=vectors, **D4RL)
    log = tu.read_log(path)
    assert log.state.tolist() == vectors[:3].tolist()
    assert log.next_state[[0, 2]].tolist() == vectors[[1, 3]].tolist()
    binned = tu.read_log(path, state="observations_1", bins=[1])
    assert binned.state.tolist() == [0, 0, 1]


@pytest.mark.filterwarnings("ignore:.*no next state")
def test_continuous_actions():
    torques = np.arange(8).reshape(4, 2) / 3
    arrays = D4RL | {"observations": np.arange(4.0), "actions": torques}
    log = tu.read_log(arrays, continuous_actions=True)
    assert log.continuous_actions and log.action.tolist() == torques[:3].tolist()
    assert log.state.tolist() == [[0], [1], [2]]


def test_npz_is_never_unpickled(tmp_path):
    np.savez(path := tmp_path / "log.npz", observations=np.array([{}] * 4), **D4RL)
    with pytest.raises(tu.InputError, match="pickled"):
        tu.read_log(path)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(tu.InputError, match="cut short"):
        tu.read_log(path)


def test_vector_states_from_text_columns(file):
    path = file("x,y,a,r,done\n0.5,1,0,1,0\n2,3e1,1,2,1\n")
    log = tu.read_log(path, state=["x", "y"], vector=True)
    assert log.state.tolist() == [[0.5, 1], [2, 30]]
    assert log.next_state[0].tolist() == [2, 30]


@pytest.mark.parametrize(("name", "limit"), [("FrozenLake-v1", 4), ("Blackjack-v1", 9)])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_data_set_that_minari_wrote(tmp_path, monkeypatch, name, limit):
    minari, gymnasium = pytest.importorskip("minari"), pytest.importorskip("gymnasium")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = gymnasium.make(name, max_episode_steps=limit)
    env.action_space.seed(0)
    expected, cut_off, buffers = [], [], []
    for episode in range(12):
        seen, steps = [env.reset(seed=episode)[0]], []
        while not (steps and any(steps[-1][2:])):
            action = env.action_space.sample()
            following, reward, terminated, truncated, _ = env.step(action)
            expected.append((seen[-1], action, reward, None if terminated else following))
            cut_off.append(truncated)
            seen.append(following)
            steps.append((action, reward, terminated, truncated))
        names = ("actions", "rewards", "terminations", "truncations")
        columns = dict(zip(names, map(list, zip(*steps, strict=True)), strict=True))
        if isinstance(following, tuple):
            seen = tuple(map(list, zip(*seen, strict=True)))
        buffers.append(minari.data_collector.EpisodeBuffer(observations=seen, **columns))
    dataset = minari.create_dataset_from_buffers("test/random-v0", buffers, env=env)
    for source in (tmp_path / "test" / "random-v0", dataset):
        log = tu.read_log(source)
        assert rows_of(log) == expected
        assert log.truncated.tolist() == cut_off
        assert log.first.sum() == 12


def test_other_sources_are_refused(tmp_path):
    for source, message in [(3, "of type int"), ([], "empty"), (tmp_path, "is a folder")]:
        with pytest.raises(tu.InputError, match=message):
            tu.read_log(source)


def test_no_data_frame_library_is_needed(tmp_path):
    code = """
import sys
sys.modules.update(dict.fromkeys(["pandas", "polars", "pyarrow", "pytz", "h5py"]))
import torchup as tu
log = tu.read_log({"s": ["a", "b"], "a": [0, 1], "r": [1.0, 2.0], "done": [0, 1]})
for name in ("log.csv", "log.parquet"):
    tu.write_log(name, log)
    assert tu.read_statistics(name).reward_mean.tolist() == [1, 2]
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
