"""inspect, save and update, and the flags that all commands share."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

import torchup as tu
from experiments.benchmarks import reading
from torchup.cli.reading import open_source
from torchup.io.files import locked

LOG = """bus,period,miles,decision,note
1,0,0,keep,
1,1,1,keep,
1,2,2,=fix,
1,3,0,keep,
2,0,0,keep,
2,1,1,=fix,
2,2,7,keep,
"""
FLAGS = ["--state", "miles", "--episode", "bus", "--cost", "miles + 3 * (decision == '=fix')"]


def result(run):
    assert run.exit_code == 0, run.stderr
    return json.loads(run.stdout)


def value_and_std(run):
    found = result(run)["return"]
    return found["value"], found["std"]


def test_inspect(cli, file):
    found = result(cli("inspect", file(LOG), *FLAGS, "--json"))
    assert found["files"][0]["columns"]["time"] == ["period"]
    assert found["files"][0]["unused"] == ["note"]
    assert (found["transitions"], found["episodes"]) == (5, 2)
    assert found["dead_ends"] == {"count": 1, "examples": ["7"]}
    assert found["pairs"] == {"possible": 8, "seen": 4, "seen_once": 3, "share_seen_once": 0.75}
    assert found["mean_reward"] == -2
    shown = cli("inspect", file(LOG), *FLAGS, "--bins", "miles=0.5,2").stdout
    assert "[-inf, 0.5), [0.5, 2), [2, inf)" in shown
    assert "75.0% of those seen" in shown


def test_a_saved_model_stands_for_its_logs(cli, file, tmp_path):
    old, new, model = (
        file(LOG),
        file(LOG.replace(",7,", ",2,").replace("\n1,", "\n3,")),
        tmp_path / "m",
    )
    choices = ["--alpha", 0.1, "--dead-ends", "terminal", "--available", "tried"]
    assert result(cli("save", old, *FLAGS, *choices, "--out", model, "--json"))["transitions"] == 5
    assert result(cli("update", model, new, *FLAGS, "--json"))["transitions"] == 10
    solve = ["solve", "--gamma", 0.9, "--json"]
    expected = value_and_std(cli(*solve, old, new, *FLAGS, *choices))
    assert value_and_std(cli(*solve, model)) == pytest.approx(expected)
    assert "Dirichlet(alpha=0.1" in cli("inspect", model).stdout


@pytest.mark.parametrize(
    ("extra", "name"),
    [([], "p.csv"), (["--state", "miles,period", "--bins", "miles=2"], "p.parquet")],
)
def test_a_policy_that_solve_writes_is_one_that_evaluate_reads(cli, file, tmp_path, extra, name):
    shared = [file(LOG), *FLAGS, *extra, "--dead-ends", "terminal", "--gamma", 0.9, "--json"]
    solved = value_and_std(cli("solve", *shared, "--out", tmp_path / name))
    evaluated = value_and_std(cli("evaluate", *shared, "--policy", tmp_path / name))
    assert evaluated == pytest.approx(solved)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ("miles,decision\n0,keep\n8,keep\n9,keep\n", "8, 9"),
        ("state,action\n0,sell\n", "'sell'"),
        ("state,action\n0,keep\n1,keep\n", "2"),
    ],
)
def test_a_policy_that_does_not_fit_the_log(cli, file, policy, message):
    run = cli("evaluate", file(LOG), *FLAGS, "--gamma", 0.9, "--policy", file(policy))
    assert run.exit_code == 2
    assert message in run.stderr.partition("Error:")[2]


@pytest.mark.parametrize(
    ("command", "key"),
    [(["evaluate", "--policy"], "return"), (["compare", "--old", "logged", "--new"], "gain")],
)
def test_states_of_another_log_can_be_skipped(cli, file, command, key):
    fitting = "state,action\n0,keep\n1,keep\n2,=fix\n"
    shared = [command[0], file(LOG), *FLAGS, "--gamma", 0.9, "--json", *command[1:]]
    wider = file(fitting + "8,keep\n9,keep\n")
    assert "--skip-unknown-states" in cli(*shared, wider).stderr
    run = cli(*shared, wider, "--skip-unknown-states")
    assert "Skipped 2 of the 5 states" in run.stderr
    assert result(run)[key] == result(cli(*shared, file(fitting)))[key]
    foreign = cli(*shared, file("state,action\nx,keep\n"), "--skip-unknown-states")
    assert (foreign.exit_code, "None of the states" in foreign.stderr) == (2, True)


def test_no_command_overwrites_an_input(cli, file, tmp_path):
    log, model = file(LOG), tmp_path / "m"
    cli("save", log, *FLAGS, "--out", model)
    before = model.read_bytes()
    for arguments, message in [
        (["save", tmp_path / "*.csv", "--out", log], "overwrite the input"),
        (["update", model, log, "--out", log], "overwrite the input"),
        (["update", log, model], "not a saved model"),
        (["update", model, model], "named twice"),
        (["update", model, file("miles,decision,bus\n1,keep,\n")], "'bus' is empty"),
    ]:
        run = cli(*arguments, *FLAGS)
        assert (run.exit_code, message in run.stderr) == (2, True), run.stderr
    assert (log.read_text(), model.read_bytes()) == (LOG, before)


def test_the_benchmark_runs():
    results = reading.main(["--quick", "--growth"])
    assert [row["rows"] for row in results] == [10_000, 100_000] * 2


def test_a_log_that_is_added_again_gets_a_warning(cli, file, tmp_path):
    model = tmp_path / "m"
    cli("save", file(LOG), *FLAGS, "--out", model)
    assert "count twice" not in cli("update", model, file(LOG + "2,3,0,keep,\n"), *FLAGS).stderr
    assert "count twice" in cli("update", model, file(LOG), *FLAGS).stderr
    assert tu.read_statistics(model).states.columns == ("miles",)


def test_an_update_waits_for_another(cli, file, tmp_path):
    model, other = tmp_path / "m", tmp_path / "other"
    cli("save", file(LOG), *FLAGS, "--out", model)
    cli("update", model, file(LOG), *FLAGS, "--out", other)
    waiting = threading.Thread(target=cli, args=["update", model, file(LOG), *FLAGS])
    with locked(model):
        waiting.start()
        waiting.join(0.7)
        other.replace(model)
    waiting.join()
    assert tu.read_statistics(model).count.sum() == 15


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_the_exit_status_says_that_the_model_changed_though_printing_failed(cli, file, tmp_path):
    cli("save", log := file(LOG), *FLAGS, "--out", model := tmp_path / "m")
    command = [sys.executable, "-m", "torchup", "update", model, log, *FLAGS]
    with Path("/dev/full").open("w") as full:
        assert subprocess.run(command, stdout=full, stderr=subprocess.DEVNULL).returncode == 0
    assert tu.read_statistics(model).count.sum() == 10


def test_a_narrow_encoding():
    narrow = os.environ | {"PYTHONIOENCODING": "cp1252"}
    run = subprocess.run(
        [sys.executable, "-m", "torchup", "--help"], env=narrow, capture_output=True
    )
    assert run.returncode == 0 and "σQ" in run.stdout.decode()


@pytest.mark.parametrize(
    ("summary", "message"),
    [
        (lambda _: torch.empty(2**58), "Out of memory"),
        (lambda _: np.empty(2**58), "Out of memory"),
        (lambda _: {"mean_reward": float("inf")}, "JSON cannot hold"),
    ],
)
def test_a_failure_is_one_message(cli, file, monkeypatch, summary, message):
    monkeypatch.setattr("torchup.io.summary.summarize", summary)
    run = cli("inspect", file(LOG), *FLAGS, "--json")
    assert (run.exit_code, message in run.stderr) == (2, True)


def test_the_files_are_read_once(file):
    source = open_source([str(path := file("s,a,r,sp\nx,0,1,y\n"))], terminal_states=["y"])
    assert source.exact_model("cpu") is None
    path.write_text("")
    assert source.statistics().states is source.log().states


def test_json_lists_the_warnings_of_its_own_command(cli, file):
    run = cli("inspect", file("s,a,r\nx,0,1\ny,0,1\n"), "--json")
    (warning,) = result(run)["warnings"]
    assert "one unbroken run" in warning and warning in run.stderr
    assert result(cli("inspect", file("s,a,r,sp\nx,0,1,x\n"), "--json"))["warnings"] == []


def test_a_domain_too_large_to_explore_is_refused_before_a_step(cli, tmp_path):
    run = cli("explore", "deep-sea:size=2300", "--logdir", tmp_path)
    assert (run.exit_code, "past the limit" in run.stderr) == (2, True)
    assert not list(tmp_path.iterdir())
