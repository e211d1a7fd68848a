"""Workbooks, JSON, partitions and nested files."""

import datetime
import gzip
import json

import numpy as np
import pytest
from support.logs import rows_of, workbook

import torchup as tu

NAMES = ["state", "action", "reward", "next_state", "done"]
STEPS = [[1, "007", 0.1, 2, False], [2, "café", -3, None, True]]
ROWS = [(1, "007", 0.1, 2), (2, "café", -3, None)]
RECORDS = [dict(zip(NAMES, step, strict=True)) for step in STEPS]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


def test_a_workbook(tmp_path):
    path, days = (
        tmp_path / "log.xlsx",
        [datetime.date(2024, 2, 1), datetime.datetime(2024, 2, 10, 8)],
    )
    dated = [[None, day, *step] for day, step in zip(days, STEPS, strict=True)]
    rows = [["Trial, 2024"], [], [None, "Date", *NAMES], dated[1], [], dated[0]]
    assert rows_of(tu.read_log(workbook(path, notes=[["state of play"]], log=rows))) == ROWS
    workbook(path, one=[NAMES, *STEPS], two=[[], NAMES, STEPS[0], [1, 1, "x", 1, 0]])
    with pytest.raises(tu.InputError, match=r"'one', 'two'.*--sheet"):
        tu.read_log(path)
    assert rows_of(tu.read_log(path, sheet="one")) == ROWS
    with pytest.raises(tu.InputError, match=r"\(line 4\): 'reward' is 'x'"):
        tu.read_log(path, sheet="two")


JSON = {
    "lines": LINES,
    "as Windows saves them": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "gzip": gzip.compress(LINES.encode()),
    "an array": json.dumps(RECORDS, indent=2),
    "a key left out": LINES.replace('"next_state": null, ', ""),
    "NaN": LINES.replace("null", "NaN"),
    "mixed types": LINES.replace("0.1", '"0.1"').replace("false", "0"),
    "columns": json.dumps({name: [record[name] for record in RECORDS] for name in NAMES}),
    "nested": LINES.replace('"next_state": 2', '"next": {"state": 2}').replace(
        '"next_state": null', '"next": {}'
    ),
    "one episode a line": json.dumps(
        {"obs": [1, 2, 3], "actions": ["007", "café"], "rewards": [0.1, -3], "terminated": True}
    ),
}


@pytest.mark.parametrize("form", JSON)
def test_json(file, form):
    assert rows_of(tu.read_log(file(JSON[form]))) == ROWS


def test_parquet_with_nan_or_one_episode_a_row(tmp_path):
    polars, path = pytest.importorskip("polars"), tmp_path / "log.parquet"
    frame = polars.DataFrame(RECORDS, strict=False)
    frame.with_columns(next_state=np.array([2, np.nan])).write_parquet(path)
    assert rows_of(tu.read_log(path)) == ROWS
    lists = {"obs": [[5], [6, 7]], "a": [[0], [0, 1]], "r": [[1], [2, 3]], "dones": [[1], [0, 1]]}
    polars.DataFrame(lists).write_parquet(path)
    assert rows_of(tu.read_log(path)) == [(5, 0, 1, None), (6, 0, 2, 7), (7, 1, 3, None)]


def test_partitions(tmp_path):
    polars = pytest.importorskip("polars")
    for record in RECORDS:
        folder = tmp_path / "log" / f"action={record['action'].replace('é', '%C3%A9')}"
        folder.mkdir(parents=True)
        polars.DataFrame([record]).drop("action").write_parquet(folder / "part-0.parquet")
    (tmp_path / "log" / "_SUCCESS").touch()
    for source in (tmp_path / "log", tmp_path / "log" / "*" / "*.parquet"):
        assert rows_of(tu.read_log(source)) == ROWS


def test_a_buffer_of_several_environments(tmp_path):
    seen = np.arange(8).reshape(2, 4).T
    arrays = {
        "obs": seen[:-1, :, None],
        "next_obs": seen[1:, :, None],
        "a": 0 * seen[1:],
        "r": seen[1:],
    }
    expected = [(s, 0, s + 1, s + 1) for s in (0, 1, 2, 4, 5, 6)]
    np.savez(path := tmp_path / "buffer.npz", **arrays)
    for source in (path, {name: values.swapaxes(0, 1) for name, values in arrays.items()}):
        log = tu.read_log(source)
        assert (rows_of(log), log.episode.tolist()) == (expected, [0, 0, 0, 1, 1, 1])
    del arrays["next_obs"]
    with pytest.raises(tu.InputError, match=r"3 episodes.*2 environments.*--wide.*--autoreset"):
        tu.read_log(arrays, episode_end="terminated")
    assert tu.read_log(arrays, episode_end="terminated", autoreset="disabled").first.sum() == 2
    assert tu.read_log(arrays, episode_end="terminated", wide=True).first.sum() == 3


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("form", ["hdf5", "arrow", "parquet"])
def test_minari_folders(tmp_path, monkeypatch, form):
    minari, spaces = pytest.importorskip("minari"), pytest.importorskip("gymnasium").spaces
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def write(name, space, seen):
        ends = {"terminations": [False, True], "truncations": [False, False]}
        episode = minari.data_collector.EpisodeBuffer(
            observations=seen, actions=[1, 0], rewards=[1.0, 2.0], **ends
        )
        known = {"observation_space": space, "action_space": spaces.Discrete(2)}
        minari.create_dataset_from_buffers(name, [episode] * 2, data_format=form, **known)
        return tmp_path / name

    space = spaces.Tuple([spaces.Discrete(5), spaces.MultiDiscrete([5, 5])])
    folder = write("labels-v0", space, ([0, 1, 2], np.arange(6).reshape(3, 2) % 5))
    assert (
        rows_of(tu.read_log(folder)) == [((0, 0, 1), 1, 1, (1, 2, 3)), ((1, 2, 3), 0, 2, None)] * 2
    )
    images = np.zeros((3, 64, 64, 3), np.uint8)
    with pytest.raises(tu.InputError, match="holds images"):
        tu.read_log(write("images-v0", spaces.Box(0, 255, (64, 64, 3), np.uint8), images))


def test_arrays_that_cannot_fit_are_refused_before_they_are_loaded(tmp_path):
    with pytest.importorskip("h5py").File(path := tmp_path / "huge.h5", "w") as file:
        for name in ("observations", "actions", "rewards"):
            file.create_dataset(name, (10**12,), "f8", chunks=(1000,))
    with pytest.raises(tu.TooLargeError, match="GB of memory"):
        tu.read_statistics(path)
