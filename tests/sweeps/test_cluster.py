"""Against a real scheduler and two worker processes, all on 127.0.0.1."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.sweep_agents import Cued

import torchup as tu
from torchup.sweeps import cluster as on_cluster

distributed = pytest.importorskip("distributed")

LOCAL = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
GRID = {
    "domain": ["river-swim", tu.domains.trap(slip=0.2)],
    "agent": ["auto", "duipi-qm", "psrl"],
    "xi": [-0.02, -5],
    "seed": range(2),
    "steps": 20,
    "trials": 3,
}


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Cluster:
    def __init__(self, folder):
        self.folder, self.file, self.workers = folder, folder / "scheduler.json", []
        self.scheduler = self.start("scheduler", "--port", "0")

    def start(self, role, *flags):
        tests = Path(__file__).parents[1]
        paths = os.pathsep.join(map(str, (tests, tests.parent)))
        command = [sys.executable, "-m", "dask", role, *LOCAL, "--scheduler-file", self.file]
        environment = os.environ | {"PYTHONPATH": paths, "OMP_NUM_THREADS": "1"}
        return subprocess.Popen([*command, *flags], cwd=self.folder, env=environment)

    def __enter__(self):
        try:
            wait_until(self.file.exists)
            self.client = distributed.Client(scheduler_file=self.file, set_as_default=False)
        except BaseException:
            self.scheduler.kill()
            raise
        self.address = self.client.scheduler.address
        return self

    def with_two_workers(self):
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        while len(self.workers) < 2:
            self.workers.append(self.start("worker", "--no-nanny", "--nthreads", "1"))
        wait_until(lambda: len(self.client.nthreads()) == 2)
        return self

    def __exit__(self, *_):
        self.client.close()
        for process in (*self.workers, self.scheduler):
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def running_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("dask")) as cluster:
        yield cluster


@pytest.fixture
def cluster(running_cluster):
    return running_cluster.with_two_workers()


def table(logdir):
    return (logdir / "table.csv").read_bytes()


def test_the_documented_flags_keep_every_port_on_this_machine(cluster):
    import psutil

    page = Path(__file__).parents[2] / "docs/how-to/run-a-sweep.md"
    manual = page.read_text(encoding="utf-8")
    assert manual.count(" ".join(LOCAL)) == 2
    for process in (cluster.scheduler, *cluster.workers):
        sockets = psutil.Process(process.pid).net_connections()
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}


def test_the_table_is_the_same_as_here(cluster, tmp_path):
    here = tu.sweep(**GRID, logdir=tmp_path / "here")
    there = tu.sweep(**GRID, logdir=tmp_path / "there", scheduler=cluster.address)
    assert [row["status"] for row in here.rows].count("done") == 12
    assert (there.rows, there.pooled) == (here.rows, here.pooled)
    assert table(tmp_path / "there") == table(tmp_path / "here")
    executed = cluster.client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert len(executed) == 2
    assert min(executed.values()) > 0


def test_an_interrupted_sweep_goes_on(cluster, tmp_path):
    def ctrl_c(done, total):
        if done == total // 2:
            signal.raise_signal(signal.SIGINT)

    remote = {"logdir": tmp_path / "there", "scheduler": cluster.address}
    with pytest.raises(tu.SweepInterrupted, match="8 of 16"):
        tu.sweep(**GRID, **remote, progress=ctrl_c)
    # Four of the eight were refused for their ξ, and never ran.
    assert tu.sweep(**GRID, **remote).reused == 4
    tu.sweep(**GRID, logdir=tmp_path / "here")
    assert table(tmp_path / "there") == table(tmp_path / "here")


def test_ctrl_c_frees_a_worker_from_a_long_cell(cluster, tmp_path):
    def ctrl_c(done, total):
        if done:
            wait_until(lambda: not (tmp_path / "begin-0").exists())
            raise KeyboardInterrupt

    (tmp_path / "begin-0").touch()
    grid = {"steps": [2, 10**9], "folder": str(tmp_path), "progress": ctrl_c}
    with pytest.raises(tu.SweepInterrupted):
        tu.sweep("trap", Cued, **grid, scheduler=cluster.client)
    busy = lambda dask_worker: dask_worker.state.executing_count  # noqa: E731
    wait_until(lambda: not any(cluster.client.run(busy).values()))


def test_a_device_that_the_workers_lack_stops_the_sweep(cluster, cli, tmp_path):
    flags = "--scheduler", cluster.address, "--device", "cuda:99", "--logdir", tmp_path
    result = cli("sweep", "trap", *flags)
    assert result.exit_code == 2
    assert "A Dask worker cannot run this sweep. Device 'cuda:99'" in result.stderr


def test_workers_with_another_version_stop_the_sweep(cluster, monkeypatch):
    monkeypatch.setattr(tu, "__version__", "99")
    with pytest.raises(tu.InputError, match="Install 99 there"):
        tu.sweep("trap", scheduler=cluster.address)


def test_a_worker_killed_halfway_changes_nothing(cluster, tmp_path):
    grid = {"seed": range(8), "steps": 12, "trials": 3, "folder": str(tmp_path)}
    tu.sweep("trap", Cued, **grid, logdir=tmp_path / "here")
    (tmp_path / "die-4").touch()
    tu.sweep("trap", Cued, **grid, logdir=tmp_path / "there", scheduler=cluster.address)
    assert {worker.poll() for worker in cluster.workers} == {None, -signal.SIGKILL}
    assert table(tmp_path / "there") == table(tmp_path / "here")


def test_a_scheduler_without_workers_warns_and_its_loss_is_reported(tmp_path, monkeypatch):
    as_completed = distributed.as_completed
    with Cluster(tmp_path) as empty:

        def lose_the_scheduler(*arguments, **options):
            empty.scheduler.kill()
            return as_completed(*arguments, **options)

        monkeypatch.setattr(distributed, "as_completed", lose_the_scheduler)
        with (
            pytest.warns(tu.TorchupWarning, match="no workers yet"),
            pytest.raises(tu.TorchupError, match="scheduler went away"),
        ):
            tu.sweep("trap", scheduler=empty.address)


def test_a_scheduler_that_does_not_answer(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(on_cluster, "CONNECT_SECONDS", 0.3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        result = cli("sweep", "trap", "--scheduler", address, "--logdir", tmp_path)
    assert result.exit_code == 2
    assert f"No Dask scheduler answered at {address}" in result.stderr


@pytest.mark.parametrize("scheduler", ["", 8786, "tcp://127.0.0.1:port", "what://127.0.0.1:1"])
def test_an_unusable_address(scheduler):
    with pytest.raises(tu.InputError, match=r"tcp://127\.0\.0\.1:8786"):
        tu.sweep("trap", scheduler=scheduler)
