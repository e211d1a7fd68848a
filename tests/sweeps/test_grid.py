import csv
import dataclasses
import importlib
import shutil
import sys
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from support.sweep_agents import Cued

import torchup as tu
from torchup.sweeps import identity

SMALL = {"steps": 40, "trials": 2}
# Long enough for the cue, and short, since a subclass is not compiled.
CUED = {"steps": 8, "trials": 2, "sweeps": 1}


def column(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


def test_every_row_is_what_explore_gives():
    result = tu.sweep(["trap", "river-swim"], ["duipi", "psrl"], xi=[-2, -1], seed=[3, 1], **SMALL)
    assert column(result.rows, "domain", "agent", "xi", "seed") == [
        (domain, agent, xi, seed)
        for domain in ("trap", "river-swim")
        for agent, xi in (("duipi", -2), ("duipi", -1), ("psrl", None))
        for seed in (3, 1)
    ]
    for row in result.rows:
        own = {"xi": row["xi"]} if row["xi"] else {}
        run = tu.explore(row["domain"], row["agent"], seed=row["seed"], **own, **SMALL)
        assert row["total_reward"] == pytest.approx(float(run.total_reward.value))
        assert row["total_reward_sem"] == pytest.approx(float(run.total_reward.std))
        assert row["regret"] == pytest.approx(float(run.regret.value))
        assert (row["gamma"], row["sweeps"]) == (run.agent.gamma, run.agent.sweeps)


def test_pooling_takes_the_trials_of_all_seeds():
    (row,) = tu.sweep("trap", seed=range(3), steps=200, trials=2).pooled
    runs = [tu.explore("trap", seed=seed, steps=200, trials=2) for seed in range(3)]
    totals = np.concatenate([run.totals for run in runs])
    assert row["seeds"] == 3
    assert row["total_reward"] == pytest.approx(totals.mean())
    assert row["total_reward_sem"] == pytest.approx(totals.std(ddof=1) / 6**0.5)
    assert row["regret"] == pytest.approx(np.mean([run.regret.value for run in runs]))


def test_one_trial_has_no_standard_error():
    assert tu.sweep("trap", steps=10).rows[0]["total_reward_sem"] is None


def test_a_setting_may_be_given_by_agent():
    agents = ["duipi", "duipi-qm", "full"]
    result = tu.sweep("trap", agents, xi={"duipi": np.array([-3, -2]), "duipi-qm": -0.01}, **SMALL)
    assert column(result.rows, "agent", "xi") == [
        *(("duipi", -3), ("duipi", -2), ("duipi-qm", -0.01), ("full", -1))
    ]


def test_equal_cells_run_once():
    reports, grid = [], {"xi": [-1, -1.0, None], "seed": [0, 0], **SMALL}
    tu.sweep(
        ["trap"] * 2, ["duipi", tu.online.Duipi], progress=lambda *x: reports.append(x), **grid
    )
    assert reports == [(0, 1), (1, 1)]


@pytest.mark.parametrize(
    ("bounds", "expected"), [((-9, 9), [(-9, 9)]), ([[-9, 9], None], [(-9, 9), None])]
)
def test_reward_bounds_are_one_value(bounds, expected):
    rows = tu.sweep("trap", reward_bounds=bounds, **SMALL).rows
    assert [row["reward_bounds"] for row in rows] == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"domain": ["trap", "rivr-swim"]}, "Did you mean 'river-swim'"),
        ({"agent": ["auto", "dupi"]}, "Did you mean 'duipi'"),
        ({"agent": ["auto", "r-max"], "known_after": [3, 0]}, "r-max on trap: known_after must"),
        ({"gamma": [0.9, 1]}, "gamma below 1"),
        ({"steps": [10, 0]}, "steps must"),
        ({"trials": [1, 1.5]}, "trials must"),
        ({"seed": [0, -1]}, "seed must"),
        ({"seeds": 3}, "Unknown setting 'seeds'"),
        ({"xi": [-1]}, "auto has no setting xi"),
        ({"agent": ["auto", "duipi"], "xi": {"auto": -1}}, "auto has no setting xi"),
        ({"agent": "duipi", "xi": {"full": -1}}, "Unknown agent for xi 'full'"),
        ({"agent": "duipi", "xi": [-1, float("nan")]}, "finite"),
        ({"agent": "duipi", "xi": []}, "empty"),
        ({"agent": "duipi", "xi": {-1, -2}}, "not a set"),
        ({"agent": "duipi", "xi": [len]}, "numbers, text and tuples"),
        ({"dtype": torch.int8}, "Unknown dtype"),
        ({"record": 1}, "does not take record"),
        ({"device": "cuda:99"}, "not available"),
        ({"seed": range(10**30)}, "limit is 100,000"),
        ({"seed": range(1000), "steps": range(1, 1000)}, "999,000 cells"),
        ({"domain": [tu.domains.trap(), tu.domains.trap(slip=0.3)]}, "Two domains are called"),
    ],
)
def test_a_mistake_anywhere_is_refused_before_anything_runs(arguments, message, tmp_path):
    grid = {"domain": "trap", "logdir": tmp_path / "sweep"} | arguments
    with pytest.raises(tu.TorchupError, match=message):
        tu.sweep(**grid, progress=lambda *_: pytest.fail("The sweep began."))
    assert list(tmp_path.iterdir()) == []


def test_a_diverging_xi_costs_no_other_cell():
    bad, good = tu.sweep("trap", "duipi-qm", xi=[-5, -0.01], **SMALL).rows
    assert (bad["status"], bad["xi"], bad["total_reward"]) == ("failed", -5, None)
    assert "diverges at ξ = -5" in bad["error"]
    assert (good["status"], good["error"]) == ("done", None)


@dataclass(kw_only=True, eq=False)
class Overflowing(tu.online.Agent):
    def plan(self):
        self.q = (self.q + 1) * 1e100


def test_a_late_divergence_is_saved_with_its_message(tmp_path):
    first, second = (tu.sweep("trap", Overflowing, logdir=tmp_path, **SMALL) for _ in range(2))
    assert "Q left the range" in first.rows[0]["error"]
    assert (second.rows, second.reused) == (first.rows, 1)


def test_a_passing_failure_is_recorded_and_tried_again(tmp_path):
    grid = {"seed": range(3), "folder": str(tmp_path), "logdir": tmp_path / "sweep", **CUED}
    (tmp_path / "fail-1").touch()
    first = tu.sweep("trap", Cued, **grid)
    assert [row["error"] for row in first.rows] == [None, "MemoryError: =no room", None]
    assert column(first.pooled, "status", "total_reward") == [("failed", None)]
    second = tu.sweep("trap", Cued, **grid)
    assert (second.reused, second.pooled[0]["status"]) == (2, "done")


@pytest.mark.parametrize("cue", ["interrupt", "terminate"])
def test_a_signal_keeps_the_finished_cells_and_a_rerun_does_the_rest(cue, tmp_path):
    grid = {"seed": range(4), "folder": str(tmp_path), **CUED}
    (tmp_path / f"{cue}-2").touch()
    with pytest.raises(tu.SweepInterrupted, match="2 of 4") as stopped:
        tu.sweep("trap", Cued, logdir=tmp_path / "a", **grid)
    assert [row["status"] for row in stopped.value.sweep.rows] == ["done"] * 2 + ["pending"] * 2
    assert (tmp_path / "a/table.csv").read_text().count("pending") == 2
    (tmp_path / "fail-0").touch()
    assert tu.sweep("trap", Cued, logdir=tmp_path / "a", **grid).reused == 2
    # The cue is still there, so its cell has not run again.
    (tmp_path / "fail-0").unlink()
    tu.sweep("trap", Cued, logdir=tmp_path / "b", **grid)
    assert (tmp_path / "a/table.csv").read_bytes() == (tmp_path / "b/table.csv").read_bytes()


def test_a_cell_is_on_disk_when_it_is_reported(tmp_path):
    seen = []

    def progress(done, total):
        seen.append((done, total, len(list(tmp_path.glob("cells/*")))))

    tu.sweep("trap", seed=range(2), logdir=tmp_path, progress=progress, **SMALL)
    assert seen == [(0, 2, 0), (1, 2, 1), (2, 2, 2)]


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    grid = {"domain": "trap", "agent": "duipi", "steps": 4, "trials": 2}
    return grid, tu.sweep(**grid, logdir=tmp_path_factory.mktemp("swept")).logdir


@pytest.mark.parametrize(
    ("change", "reused"),
    [
        ({}, 1),
        ({"xi": -1, "gamma": tu.domains.trap().gamma, "dtype": torch.float64}, 1),
        ({"domain": tu.domains.trap()}, 1),
        ({"seed": [1, 0], "agent": ["auto", "duipi"]}, 1),
        ({"domain": dataclasses.replace(tu.domains.trap(), horizon=7)}, 0),
        ({"domain": tu.domains.trap(slip=0.3)}, 0),
        ({"agent": "full", "sweeps": 10}, 0),
        *(
            ({name: value}, 0)
            for name, value in {
                **{"xi": -2, "alpha": 0.1, "gamma": 0.5, "steps": 5, "trials": 3, "seed": 1},
                **{"replan_every": 2, "sweeps": 2, "dtype": "float32", "reward_bounds": (-20, 20)},
            }.items()
        ),
    ],
)
def test_a_rerun_skips_exactly_the_same_cells(change, reused, swept, tmp_path):
    grid, folder = swept
    shutil.copytree(folder, tmp_path / "copy")
    assert tu.sweep(**grid | change, logdir=tmp_path / "copy").reused == reused


def test_a_changed_torchup_runs_the_cells_again(tmp_path, monkeypatch):
    tu.sweep("trap", logdir=tmp_path, **SMALL)
    monkeypatch.setattr(identity, "library_identity", lambda: "another")
    assert tu.sweep("trap", logdir=tmp_path, **SMALL).reused == 0


def test_an_edited_agent_runs_again(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def reused(body):
        source = f"import torchup\nclass Mine(torchup.online.Agent):\n  def plan(self): {body}\n"
        (tmp_path / "my_agent.py").write_text(source)
        importlib.invalidate_caches()
        try:
            kind = importlib.import_module("my_agent").Mine
            return tu.sweep("trap", kind, logdir=tmp_path, steps=3).reused
        finally:
            del sys.modules["my_agent"]

    assert [reused(body) for body in ("pass", "pass", "self.q = -self.visits.double()")] == [
        0,
        1,
        0,
    ]


def test_a_function_for_a_domain_is_never_taken_as_unchanged(tmp_path):
    pytest.importorskip("gymnasium")
    grid = {"reward_bounds": (-10, 10), "logdir": tmp_path, "steps": 3}
    for _ in range(2):
        with pytest.warns(tu.TorchupWarning, match="cannot tell whether"):
            result = tu.sweep(lambda: tu.domains.gymnasium_env("trap"), **grid)
        assert (result.reused, result.rows[0]["status"]) == (0, "done")


def test_a_damaged_cell_runs_again(tmp_path):
    first = tu.sweep("trap", seed=[0, 1], logdir=tmp_path, **SMALL)
    file = next(tmp_path.glob("cells/*"))
    file.write_bytes(file.read_bytes()[:-3])
    with pytest.warns(tu.TorchupWarning, match="runs again"):
        second = tu.sweep("trap", seed=[0, 1], logdir=tmp_path, **SMALL)
    assert (second.rows, second.reused) == (first.rows, 1)


def test_the_file_holds_exact_numbers_and_no_formula(tmp_path):
    domain = dataclasses.replace(tu.domains.trap(), name="=1+1/../..")
    result = tu.sweep(domain, ["duipi", "auto"], xi=-2, logdir=tmp_path / "sweep", **SMALL)
    with (tmp_path / "sweep/table.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert column(rows, "domain", "xi") == [("'=1+1/../..", "-2.0"), ("'=1+1/../..", "")]
    assert [float(row["regret"]) for row in rows] == [row["regret"] for row in result.rows]
    assert len(list(tmp_path.glob("sweep/hparams/*/events*"))) == 2


def board_rows(logdir):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.plugins.hparams import metadata

    for folder in sorted((logdir / "hparams").iterdir()):
        events = EventAccumulator(str(folder)).Reload()
        content = events.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
        settings = metadata.parse_session_start_info_plugin_data(content).hparams
        yield settings, events.Scalars("reward/regret")[0].value


def test_tensorboard_lists_the_last_grid(tmp_path):
    tu.sweep("trap", "r-max", logdir=tmp_path, **SMALL)
    result = tu.sweep("trap", "duipi-qm", xi=[-0.01, -0.02, -5], logdir=tmp_path, **SMALL)
    found = {settings["xi"].number_value: regret for settings, regret in board_rows(tmp_path)}
    assert found == pytest.approx(dict(column(result.pooled[:2], "xi", "regret")))


def test_tensorboard_gets_no_gaps_which_would_empty_its_plots(tmp_path):
    tu.sweep("trap", ["duipi", "r-max"], xi=[-1, -2], logdir=tmp_path, **SMALL)
    (duipi, _), _, (r_max, _) = board_rows(tmp_path)
    assert set(duipi) == set(r_max)
    assert [row["xi (if set)"].string_value for row in (duipi, r_max)] == ["-1.0", "none"]


@pytest.mark.gpu
def test_a_gpu_gives_the_same_rewards_but_shares_no_cells(tmp_path):
    grid = {"agent": "r-max", "logdir": tmp_path, **SMALL}
    cpu, cuda = (tu.sweep("trap", device=device, **grid) for device in ("cpu", "cuda"))
    assert cuda.reused == 0
    assert cuda.rows[0]["total_reward"] == pytest.approx(cpu.rows[0]["total_reward"])
