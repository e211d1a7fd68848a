"""Saving, loading and updating models."""

import pickle
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file
from support.logs import assert_same_statistics

import torchup as tu
from torchup.io import load_container, save_container, saved

FIXTURES = Path(__file__).parent / "fixtures"


def small_log():
    return tu.Transitions(
        state=[("a", 1), ("b", 2), ("a", 1), ("a", 1)],
        action=["go", "stay", "go", "go"],
        reward=[1.0, 4.0, 3.0, -1.0],
        next_state=[("b", 2), ("b", 2), ("b", 2), ("007", 3)],
        terminated=[0, 1, 0, 0],
        episode=[0, 0, 1, 2],
    )


@pytest.fixture
def path(tmp_path):
    tu.save_model(tu.estimate(small_log()), tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"estimator": tu.Dirichlet(0.1, 2.0, deterministic_rewards=True), "available": "tried"},
        {"estimator": tu.Frequentist(), "dead_ends": "terminal"},
        {"available": [[True, False], [False, True], [True, True]]},
    ],
)
def test_a_loaded_model_is_the_saved_one(tmp_path, options):
    model = tu.estimate(small_log(), **options)
    tu.save_model(model, tmp_path / "model")
    loaded = tu.load_model(tmp_path / "model")
    assert (loaded.states, loaded.estimator) == (model.states, model.estimator)
    one, other = (tu.solve(m, gamma=0.9) for m in (model, loaded))
    for name in ("q", "q_std", "policy"):
        assert torch.equal(getattr(one, name), getattr(other, name))
    assert torch.equal(loaded.start, model.start)


@pytest.mark.parametrize("version", range(1, saved.VERSION + 1))
def test_every_format_version_still_loads(version):
    model = tu.load_model(FIXTURES / f"model-v{version}.safetensors")
    assert_same_statistics(model.statistics, small_log().statistics())
    assert (model.estimator, model.dead_ends) == (tu.Dirichlet(0.5, 4.0), "terminal")


LABEL = st.sampled_from(["1", "2", "10", "007", "x"])
ROW = st.tuples(LABEL, LABEL, st.floats(-1e3, 1e3), LABEL, st.booleans())


@settings(max_examples=10)
@given(st.lists(st.lists(ROW, min_size=1, max_size=8), min_size=2, max_size=3))
@pytest.mark.filterwarnings("ignore:The saved model has no")
def test_merging_parts_equals_estimating_from_the_whole(tmp_path_factory, parts):
    folder = tmp_path_factory.mktemp("parts")
    lines = [
        [f"{i}-{j},{','.join(map(str, row))}\n" for j, row in enumerate(part)]
        for i, part in enumerate(parts)
    ]
    paths = [folder / f"{i}.csv" for i in range(len(parts) + 1)]
    for path, rows in zip(paths, [[line for part in lines for line in part], *lines], strict=True):
        path.write_text("episode,s,a,r,sp,done\n" + "".join(rows))
    tu.save_model(tu.estimate(tu.read_statistics(paths[1])), paths[1])
    assert_same_statistics(tu.read_statistics(paths[1:]), tu.read_log(paths[0]).statistics())


def test_a_log_read_another_way_is_not_merged_in_silence(path, file):
    with pytest.raises(tu.InputError, match="another number of columns"):
        tu.read_statistics([path, file("s,a,r,sp\na,go,1,b\n")])
    other = file("x,y,a,r,next_x,next_y\n1,a,go,0,2,b\n")
    with pytest.warns(tu.TorchupWarning, match="no states in common"):
        tu.read_statistics([path, other], state="x,y")
    with pytest.raises(tu.InputError, match="cut points"):
        tu.read_statistics([path, other], state="x,y", bins={"x": 3})


def rewrite(path, kind="model", version=1, **tensors):
    old = load_container(path, "model", 1)
    save_container(path, kind, version, old.tensors | tensors, old.metadata)


DAMAGE = {
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-5]),
    "cut short or damaged": lambda path: path.write_bytes(b""),
    "checksum": lambda path: path.write_bytes(path.read_bytes()[:-1] + b"?"),
    "is not a torchup model": lambda path: path.write_bytes(pickle.dumps({"a": "model"})),
    "but not a torchup model": lambda path: save_file({"weight": torch.ones(2)}, path),
    "version 2.*newer torchup": lambda path: rewrite(path, version=2),
    "agent file": lambda path: rewrite(path, kind="agent"),
    "out of range": lambda path: rewrite(path, outcome=torch.tensor([0, 1, 9], dtype=torch.int32)),
    "No such file": Path.unlink,
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_bad_file_gets_a_clear_message(path, message):
    DAMAGE[message](path)
    with pytest.raises(tu.InputError, match=message):
        tu.load_model(path)


def test_a_saved_model_has_no_rows_and_an_exact_one_no_statistics(path):
    with pytest.raises(tu.InputError, match="is a saved model"):
        tu.read_log(path)
    with pytest.raises(tu.InputError, match="made from a log"):
        tu.save_model(tu.Model.from_tensors([[[1.0]]], [[0.0]]), path)


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_kill_during_a_save_leaves_the_old_file(path):
    code = """
import os, signal, sys, safetensors.torch, torchup as tu
def die_halfway(tensors, path, header):
    path.write_bytes(safetensors.torch.save(tensors, header)[:100])
    os.kill(os.getpid(), signal.SIGKILL)
safetensors.torch.save_file = die_halfway
tu.save_model(tu.load_model(sys.argv[1]), sys.argv[1])
"""
    before = path.read_bytes()
    assert subprocess.run([sys.executable, "-c", code, path]).returncode == -signal.SIGKILL
    assert path.read_bytes() == before


def test_a_container_takes_views_scalars_and_empty_tensors(tmp_path):
    base = torch.arange(6.0).reshape(2, 3)
    tensors = {"a": base, "b": base.T, "c": torch.tensor(True), "d": torch.zeros(0, 2)}
    save_container(tmp_path / "f", "agent", 3, tensors, {"seed": 2**70})
    back = load_container(tmp_path / "f", "agent", 4)
    assert (back.version, back.metadata) == (3, {"seed": 2**70})
    assert all(torch.equal(back.tensors[name], tensors[name]) for name in tensors)
