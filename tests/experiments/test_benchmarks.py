import re
from pathlib import Path

import pytest
import torch

from experiments.benchmarks import __main__ as command
from experiments.benchmarks import audit
from experiments.benchmarks.measuring import check_agreement


@pytest.fixture(autouse=True)
def threads_as_before():
    """quantecon's OpenMP pool raises torch's number of threads, and every later test would spin."""
    before = torch.get_num_threads()
    yield
    torch.set_num_threads(before)


def test_the_engine_and_its_peers_agree():
    pytest.importorskip("quantecon")
    pytest.importorskip("mdpsolver")
    results = command.main(["sparse", "caution", "batches", "targets", "--quick"])
    assert len(results["targets"]) == 6
    assert len(results["sparse"]) == 6
    assert all(row["quantecon"] > 0 for row in results["sparse"])
    assert all(row["mdpsolver"] > 0 for row in results["sparse"] if "given" in row["model"])
    assert all(row["gain"] >= 0 for row in results["caution"] if row["xi"] > 0)


def test_the_cases_without_peers_print_their_tables(capsys):
    command.main(["gradient", "memory", "--quick"])
    printed = capsys.readouterr().out
    assert "| grid, estimated |" in printed


def test_the_device_case_runs_on_the_cpu_and_skips_an_absent_device(capsys):
    assert len(command.main(["--device", "cpu", "--quick"])["accelerator"]) == 8
    assert not command.main(["--device", f"cuda:{torch.cuda.device_count()}"])["accelerator"]
    assert "Skipped: Device 'cuda:" in capsys.readouterr().out


def test_the_benchmarks_of_reading_run(capsys):
    results = command.main(["reading", "--quick"])
    assert [row["layout"] for row in results["reading"]] == ["transitions", "episodes"]
    assert "against GROUP BY" in capsys.readouterr().out


def test_the_benchmark_of_the_audit_times_a_correction(monkeypatch, tmp_path, cli):
    monkeypatch.setattr(audit.subprocess, "check_output", lambda line, **_: cli(*line[3:]).stdout)
    audit.write(tmp_path, 20_000)
    assert audit.measure(tmp_path, 1)["compare"] > 0


def test_experiments_use_the_public_interface_but_to_compile_kernels():
    public = "torchup", "torchup.domains", "torchup.figures", "torchup.neural", "torchup.online"
    inside = {
        file.name
        for file in Path(command.__file__).parents[1].rglob("*.py")
        for module in re.findall(r"(?:from|import) (torchup[\w.]*)", file.read_text("utf-8"))
        if module not in public
    }
    assert inside == {"compile_cuda.py", "trees.py"}


def test_every_benchmark_file_is_a_case():
    files = Path(command.__file__).parent.glob("[!_]*.py")
    runnable = {file.stem for file in files if "\ndef main(" in file.read_text("utf-8")}
    assert runnable == {*command.CASES, "accelerator"}


@pytest.mark.parametrize("found", [1 + 1e-8, float("nan")])
def test_a_disagreement_stops_the_run(found):
    with pytest.raises(RuntimeError, match="differs"):
        check_agreement("A peer", [found], [1.0])
