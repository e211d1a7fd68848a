"""Whatever stops a run, it can go on."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import chdir
from pathlib import Path

import pytest
import torch

import torchup as tu
from torchup import online
from torchup.online import logbook


def test_a_run_that_is_killed_resumes_from_its_checkpoint(tmp_path, monkeypatch):
    def copy_as_kill_would_leave_it(done, total):
        if done in (1, 100):
            shutil.copytree(next((tmp_path / "runs").iterdir()), tmp_path / str(done))

    monkeypatch.setattr(logbook, "CHECKPOINT_SECONDS", 0)
    options = {"steps": 150, "trials": 2, "log_every": 50, "logdir": tmp_path / "runs"}
    whole = tu.explore("archery", progress=copy_as_kill_would_leave_it, **options)
    assert online.load_agent(tmp_path / "1").steps == 0
    assert online.load_agent(tmp_path / "100").steps >= 50
    for copy in ("1", "100"):
        resumed = online.resume(tmp_path / copy)
        assert torch.equal(resumed.agent.q, whole.agent.q)
        assert torch.equal(resumed.episode_return.value, whole.episode_return.value)


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("domain", ["trap", "FrozenLake-v1"])
def test_a_slow_step_is_taken_back(domain, count, tmp_path):
    class Stuck(online.Duipi):
        """After one signal, its plan in step 9 would take a minute. A second one acts at once."""

        def plan(self):
            if self.steps == 9 and presses:
                while presses:
                    signal.raise_signal(presses.pop())
                for _ in range(6000 if count == 1 else 0):
                    time.sleep(0.01)
                pytest.fail("The step was not given up.")
            super().plan()

    presses = [signal.SIGINT] * count
    with pytest.raises(online.Interrupted) as stopped:
        tu.explore(domain, Stuck, steps=12, trials=2, sweeps=2, logdir=tmp_path)
    run = stopped.value.run
    assert run.steps < 9
    assert (run.agent.visits.sum((1, 2)) == run.steps).all()
    resumed = online.resume(run.logdir, agent=Stuck)
    whole = tu.explore(domain, Stuck, steps=12, trials=2, sweeps=2)
    assert torch.equal(resumed.agent.q, whole.agent.q)
    assert torch.equal(resumed.totals, whole.totals)


def test_a_compiled_loop_is_given_up_too():
    tu.explore("trap", steps=1)
    threads = threading.active_count()

    def press_soon(done, total):
        timer.start()

    timer = threading.Timer(0.1, signal.raise_signal, [signal.SIGINT])
    with pytest.raises(online.Interrupted) as stopped:
        tu.explore("trap", replan_every=2, sweeps=10**12, progress=press_soon)
    timer.join()
    assert stopped.value.run.steps <= 1
    assert threading.active_count() == threads


def test_no_signal_cuts_the_saving_short(tmp_path):
    class UnderFire(online.RMax):
        def state_dict(self):
            for _ in range(3 if self.steps == 30 else 0):
                signal.raise_signal(signal.SIGINT)
            return super().state_dict()

    with pytest.raises(online.Interrupted) as stopped:
        tu.explore("trap", UnderFire, steps=30, logdir=tmp_path)
    assert online.load_agent(stopped.value.run.logdir, agent=UnderFire).steps == 30


def test_a_programs_own_handler_stays_in_place():
    heard = []
    before = signal.signal(signal.SIGTERM, lambda *_: heard.append(True))
    try:
        run = tu.explore("trap", steps=9, progress=lambda *_: signal.raise_signal(signal.SIGTERM))
    finally:
        signal.signal(signal.SIGTERM, before)
    assert heard and run.steps == 9


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_under_the_event_file_is_reported_and_the_run_kept(tmp_path):
    def fill_the_disk(done, total):
        (events,) = tmp_path.glob("*/events.*")
        events.unlink()
        events.symlink_to("/dev/full")

    with pytest.raises(tu.InputError, match=r"Cannot write .*events.*No space left"):
        tu.explore("trap", steps=100, log_every=10, logdir=tmp_path, progress=fill_the_disk)
    assert online.load_agent(next(tmp_path.iterdir())).steps == 10


@pytest.mark.parametrize("command", ["explore", "sweep"])
def test_a_remote_logdir_is_refused(command, cli, tmp_path):
    with chdir(tmp_path):
        result = cli(command, "trap", "--steps", 2, "--logdir", "s3://bucket/runs")
    assert result.exit_code == 2
    assert "Cannot log to s3://" in result.stderr
    assert not list(tmp_path.iterdir())


def test_a_run_is_kept_without_duckdb(tmp_path):
    job = "import sys; sys.modules['duckdb'] = None; from torchup.cli.app import main; main()"
    flags = "explore trap --agent psrl --steps 30 --out log.tsv.gz"
    env = os.environ | {"PYTHONPATH": str(Path(tu.__file__).parents[1])}
    subprocess.run([sys.executable, "-c", job, *flags.split()], cwd=tmp_path, env=env, check=True)
    rewards = tu.explore("trap", "psrl", steps=30).rewards[0]
    for log in (tmp_path / "log.tsv.gz", *tmp_path.glob("runs/*/observations.csv")):
        assert torch.equal(tu.read_log(log).reward, rewards)
