import json
import sys
from contextlib import chdir

import pytest
from support.pressing import lake_with_ctrl_c

import torchup as tu


@pytest.fixture
def sweep(cli, tmp_path):
    with chdir(tmp_path):
        yield lambda line: cli("sweep", "--steps", 40, *line.split())


def test_the_flags_make_the_same_grid_as_python(sweep, tmp_path):
    result = sweep(
        "trap deep-sea:size=3,seed=1 --agent duipi,r-max --agent full --xi duipi=-2,default "
        "--xi full=-3 --known-after 2,3 --seed 0-1,5 --trials 2 --json --out cells.csv"
    )
    expected = tu.sweep(
        ["trap", "deep-sea:size=3,seed=1"],
        ["duipi", "r-max", "full"],
        xi={"duipi": [-2, None], "full": -3},
        known_after=[2, 3],
        seed=[0, 1, 5],
        steps=40,
        trials=2,
    )
    assert (result.exit_code, result.stderr, len(expected.rows)) == (0, "", 30)
    assert json.loads(result.stdout) == {
        "warnings": [],
        "rows": list(expected.rows),
        "pooled": list(expected.pooled),
        "reused": 0,
        "logdir": "runs/sweep",
        "interrupted": False,
    }
    assert (tmp_path / "cells.csv").read_text() == (tmp_path / "runs/sweep/table.csv").read_text()


def test_the_table_shows_numbers_and_failures(sweep):
    result = sweep("trap --agent duipi-qm --xi -0.01,-5 --trials 4")
    run = tu.explore("trap", "duipi-qm", xi=-0.01, steps=40, trials=4)
    assert result.exit_code == 0
    for text in (str(run.total_reward), str(run.regret), "failed [1]", "[1] duipi-qm diverges"):
        assert text in result.stdout
    assert "1 of 2 cells failed" in result.stderr


def test_a_sweep_without_any_result_exits_with_1(sweep):
    assert sweep("trap --agent duipi-qm --xi -5").exit_code == 1


def test_ctrl_c_prints_the_table_so_far(sweep):
    with lake_with_ctrl_c(at=60) as lake:
        result = sweep(f"{lake} --seed 0-2 --json")
    printed = json.loads(result.stdout)
    assert (result.exit_code, printed["interrupted"]) == (130, True)
    assert [row["status"] for row in printed["rows"]] == ["done", "pending", "pending"]
    assert "Stopped after 1 of 3 cells" in result.stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--gamma 0.9,,0.8", "--gamma takes numbers"),
        ("--trials 1.5", "--trials takes whole numbers"),
        ("--agent duipi --xi -1 --xi duipi=-2", "in every --xi"),
        ("--seed 5-1", "such as 0,1,2 or 0-9"),
        ("--seed 0-99999999999", "the limit is"),
        ("--beta 1", "choose an agent that has: mbie-eb"),
        ("--device cuda:99", "not available"),
        ("--out missing/table.csv", "no folder"),
    ],
)
def test_a_mistake_gets_one_message(line, message, sweep, tmp_path):
    result = sweep(f"trap {line}")
    assert (result.exit_code, result.stdout, list(tmp_path.iterdir())) == (2, "", [])
    assert message in result.stderr


def test_without_dask_the_extra_is_named(sweep, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    result = sweep("trap --scheduler tcp://127.0.0.1:1")
    assert result.exit_code == 2
    assert 'pip install ".[dask]"' in result.stderr
    assert sweep("trap").exit_code == 0
