import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.random_models import random_log

import torchup as tu
from torchup.propagation import fixed_point, formulas

HEADER = "state,action,reward,next_state\n"


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tu.write_log("log.csv", random_log(0, rows=200))


def write(name, text):
    Path(name).write_text(text, encoding="utf-8")
    return name


def as_json(result):
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "parquet"])
def test_a_policy_that_solve_writes_is_one_that_evaluate_reads(cli, suffix):
    log, policy = f"river.{suffix}", f"policy.{suffix}"
    assert cli("sample", "river-swim", "--steps", 500, "--out", log).exit_code == 0
    solved = as_json(cli("solve", log, "--gamma", 0.9, "--xi", 2, "--out", policy, "--json"))
    again = as_json(cli("evaluate", log, "--gamma", 0.9, "--policy", policy, "--json"))
    for key in ("value", "std"):
        assert again["return"][key] == pytest.approx(solved["return"][key], rel=1e-12)
    assert solved["optimistic"] and "compare" in solved["notes"][0]


@pytest.mark.parametrize("method", ["full", "duipi", "autodiff"])
def test_the_flags_reach_the_library(cli, method):
    flags = "--gamma", 0.7, "--alpha", 0.3, "--reward-max", 2, "--start", 1, "--start", 2
    found = as_json(
        cli("evaluate", "log.csv", "--policy", "logged", "--method", method, *flags, "--json")
    )
    model = tu.estimate(random_log(0, rows=200), tu.Dirichlet(0.3, 2))
    solution = tu.evaluate(model, "logged", gamma=0.7, method=method, start={1: 0.5, 2: 0.5})
    assert found["return"]["value"] == pytest.approx(float(solution.expected_return().value))
    assert found["return"]["std"] == pytest.approx(float(solution.expected_return().std))
    for row in found["pairs"]:
        assert row["q_std"] == pytest.approx(float(solution.q_std[row["state"], row["action"]]))


def test_a_game_shows_labels_and_only_legal_moves(cli):
    rows = "[bold]start,left,0,mid\n[bold]start,right,-1,lost\nmid,up,1,won\nmid,up,1,won\n"
    game = write("game.csv", HEADER + rows)
    warned = cli("solve", game, "--gamma", 0.9)
    assert "2 of its states" in warned.stderr and "--dead-ends" in warned.stderr
    result = cli("solve", game, "--gamma", 1, "--dead-ends", "terminal", "--out", "policy.csv")
    assert "[bold]start" in result.stdout and "optimistic" in result.stdout
    assert not result.stderr
    with Path("policy.csv").open(encoding="utf-8-sig") as file:
        table = {(r["state"], r["action"]): float(r["probability"]) for r in csv.DictReader(file)}
    assert table == {("[bold]start", "left"): 1, ("[bold]start", "right"): 0, ("mid", "up"): 1}


def test_duipi_qm_says_that_its_q_is_no_return(cli):
    result = cli("solve", "log.csv", "--gamma", 0.5, "--xi", -0.1, "--scheme", "duipi-qm")
    assert "not an expected return" in result.stdout


def test_a_large_model_gets_exact_rows_and_probes_on_request(cli, monkeypatch):
    tu.write_log("large.csv", random_log(0, states=400, rows=3000))
    command = "evaluate", "large.csv", "--policy", "logged", "--gamma", 0.9
    exact = cli(*command).stdout.splitlines()
    monkeypatch.setattr(fixed_point, "MAX_EXACT_STATES", 100)
    assert cli(*command).stdout.splitlines()[:9] == exact[:9]
    without = cli(*command, "--json")
    assert "--probes" in without.stderr and "q_std" not in as_json(without)["pairs"][0]
    probed = as_json(cli(*command, "--json", "--probes", 8))
    assert 0 < probed["q_std_error"] < 0.3 and probed["pairs"][0]["q_std"] > 0


def test_a_report_is_written(cli, tmp_path):
    assert cli("solve", "log.csv", "--gamma", 0.9, "--report", "r.html").exit_code == 0
    assert "optimistic" in (tmp_path / "r.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("log", "flags", "message"),
    [
        ("", (), "empty"),
        (HEADER, (), "empty|no rows|no transitions"),
        ("state,action,next_state\n0,0,0\n", (), "reward"),
        (HEADER + "0,0,1,0\n0,0,NaN,0\n", (), "(row|line) [23]"),
        (HEADER + "0,0,1,0\n", ("--gamma", 1.5), "from 0 to 1"),
        (HEADER + "0,0,1,0\n", ("--gamma", 1), "ever ends"),
        (HEADER + "0,0,1,0\n", ("--start", "x"), "Unknown start state"),
        (HEADER + "0,0,1,0\n", ("--method", "ful"), "Did you mean 'full'"),
        (HEADER + "0,0,1,0\n", ("--reward-max", 1), "--alpha"),
        (HEADER + "0,0,1,0\n", ("--device", "cuda:99"), "not available"),
        (HEADER + "0,0,1,0\n", ("--out", "bad.csv"), "input"),
        (
            HEADER + "0,0,1,1\n1,0,0,0\n",
            ("--scheme", "duipi-qm", "--xi", -5, "--alpha", 1),
            "diverged",
        ),
    ],
)
def test_a_mistake_gets_one_message_and_status_two(cli, log, flags, message):
    result = cli("solve", write("bad.csv", log), "--gamma", 0.9, *flags)
    assert (result.exit_code, result.stdout, result.stderr.count("Error:")) == (2, "", 1)
    assert re.search(message, result.stderr), result.stderr


def test_a_policy_row_that_sums_to_too_much_is_named(cli):
    policy = write("policy.csv", "state,action,probability\n0,a,0.9\n0,b,0.9\n")
    log = write("two.csv", HEADER + "0,a,1,0\n0,b,0,0\n")
    result = cli("evaluate", log, "--policy", policy, "--gamma", 0.5)
    assert result.exit_code == 2 and "1.8" in result.stderr


@pytest.mark.parametrize("subject", [(), ("river-swim", "--alpha", 0.3), ("log.csv",)])
def test_check_passes(cli, subject):
    result = as_json(cli("check", *subject, "--gamma", 0.6, "--json"))
    assert result["passed"] and len(result["identities"]) == 9


def test_check_exits_with_one_on_a_wrong_formula(cli, monkeypatch):
    right = formulas.duipi_sweep
    monkeypatch.setattr(formulas, "duipi_sweep", lambda *given: 1.01 * right(*given))
    result = cli("check", "--gamma", 0.5)
    assert result.exit_code == 1 and "FAILED" in result.stdout


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)


def test_help_does_not_import_torch():
    code = """
import sys
from torchup.cli.app import app
for command in ([], *([each.name] for each in app.registered_commands)):
    app([*command, "--help"], standalone_mode=False)
assert not {"torch", "duckdb", "matplotlib"} & set(sys.modules)
"""
    assert "--gamma" in run_python(code).stdout


def test_the_core_needs_only_torch_and_numpy_and_a_table_no_scikit_learn():
    code = """
import sys
others = "duckdb gymnasium matplotlib typer rich safetensors tensorboard scipy numba".split()
sys.modules.update(dict.fromkeys(others))
import torchup as tu
log = tu.domains.sample(tu.domains.make("river-swim"), steps=300, seed=0)
print(tu.solve(tu.estimate(log), gamma=0.9, xi=1).expected_return())

for name in others:
    del sys.modules[name]
log = tu.domains.sample(tu.domains.make("fatigue"), episodes=50, seed=0)
tu.compare(log, "always=1", "logged", gamma=0.9)
assert "sklearn" not in sys.modules
"""
    assert run_python(code).stdout.count("±") == 1


def test_the_error_of_a_counted_start_is_shown(cli):
    rewards = [0, 10] * 200
    rows = "".join(f"{i},{r},go,{r},end,1\n" for i, r in enumerate(rewards))
    log = write("starts.csv", "episode,state,action,reward,next_state,terminated\n" + rows)
    command = "evaluate", log, "--policy", "logged", "--gamma", 1
    assert as_json(cli(*command, "--json"))["start_std"] == pytest.approx(5 / 400**0.5, rel=1e-6)
    assert "Return: 5.00 ± 0.25" in cli(*command).stdout
    assert as_json(cli(*command, "--start", 0, "--start", 10, "--json"))["start_std"] == 0
