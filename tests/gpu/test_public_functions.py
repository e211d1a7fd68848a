"""Every public function runs here under the check for stray CPU tensors in conftest.py."""

import inspect
import re
from pathlib import Path

import pytest
from support import device_jobs
from support.pretend_device import PRETEND, pretending
from support.random_models import random_log

import torchup as tu


def test_files_and_pages_take_results_from_a_device(tmp_path):
    pytest.importorskip("duckdb")
    log, policy, saved = (tmp_path / name for name in ("log.csv", "policy.csv", "m.safetensors"))
    with pretending():
        tu.write_log(log, random_log(0, states=3, actions=2))
        assert tu.read_statistics(log).count.sum() == tu.read_log(log).statistics().count.sum()
        tu.save_model(tu.estimate(tu.read_log(log), device=PRETEND), saved)
        model = tu.load_model(saved, device=PRETEND)
        solution = tu.solve(model, gamma=0.5)
        tu.write_policy(policy, solution.policy_by_label())
        assert tu.evaluate(model, tu.read_policy(policy), gamma=0.5).q.device == PRETEND
        tu.write_report(solution, tmp_path / "report.html")


def test_a_table_of_probabilities_is_read_onto_a_device(tmp_path):
    pytest.importorskip("duckdb")
    path = tmp_path / "model.csv"
    path.write_text("state,action,next_state,probability,reward\n0,0,0,1,2\n")
    with pretending():
        assert tu.solve(tu.read_model(path, device=PRETEND), gamma=0.5).q.device == PRETEND


def test_the_check_runs_on_a_device():
    with pretending():
        assert tu.check(tu.estimate(random_log(0, states=2, actions=2), device=PRETEND), gamma=0.2)


def test_a_sweep_runs_on_a_device():
    options = {"steps": 5, "trials": 2, "seed": [0, 1], "compiled": False}
    with pretending():
        found = tu.sweep("river-swim", "duipi", device=PRETEND, **options).rows
    expected = tu.sweep("river-swim", "duipi", **options).rows
    assert [row["status"] for row in found] == ["done", "done"]
    assert [row["total_reward"] for row in found] == [row["total_reward"] for row in expected]


def test_no_public_function_is_left_out():
    source = inspect.getsource(device_jobs) + Path(__file__).read_text("utf-8")
    called = set(re.findall(r"\btu\.([\w.]+)\(", source))
    public = {
        prefix + name
        for prefix, module in (("", tu), ("neural.", tu.neural))
        for name in module.__all__
        if inspect.isfunction(getattr(module, name))
    }
    assert len(public) > 25
    # A saved policy is applied on the CPU.
    assert public - called == {"neural.load_policy"}
