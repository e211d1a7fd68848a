import io
import json
import shlex
import signal
import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support.pressing import lake_with_ctrl_c
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

import torchup as tu
from torchup import online
from torchup.online import pictures


def events(folder):
    return EventAccumulator(str(folder), size_guidance={"scalars": 0, "images": 0}).Reload()


def curve(log, tag):
    return {event.step: event.value for event in log.Scalars(tag)}


def test_the_event_file_holds_the_agents_numbers(tmp_path):
    options = {"agent": "duipi-qm", "alpha": 0.3, "trials": 3, "record": 3}
    run = tu.explore("river-swim", steps=250, log_every=100, logdir=tmp_path, **options)
    log, totals = events(run.logdir), run.rewards.mean(0).cumsum(0).tolist()
    earlier = tu.explore("river-swim", steps=100, **options).agent
    for step, agent in ((100, earlier), (250, run.agent)):
        for group, table in (("q", agent.q[0]), ("q_std", agent.q_std[0])):
            logged = [curve(log, f"{group}/s{s}_a{a}")[step] for s in range(6) for a in range(2)]
            assert logged == pytest.approx(table.flatten().tolist(), rel=1e-6)
            mean = (table * agent.visits[0]).sum() / step
            assert curve(log, f"{group}/mean")[step] == pytest.approx(float(mean), rel=1e-6)
    assert curve(log, "reward/total") == pytest.approx({t: totals[t - 1] for t in (100, 200, 250)})
    assert curve(log, "reward/per_step")[250] == pytest.approx((totals[249] - totals[199]) / 50)
    assert curve(log, "reward/regret")[250] == pytest.approx(250 * 3000 * 243 / 1090 - totals[-1])
    assert set(log.Tags()["images"]) == {f"tables/{x}" for x in ("q", "q_std", "visits", "q_bands")}
    picture = Image.open(io.BytesIO(log.Images("tables/q")[-1].encoded_image_string))
    expected = pictures.heat_map(run.agent.q[0].numpy(), range(6), ["left", "right"])
    assert np.array_equal(picture, expected)
    start = log.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    settings = metadata.parse_session_start_info_plugin_data(start).hparams
    assert (settings["agent"].string_value, settings["xi"].number_value) == ("duipi-qm", -0.049)


def test_a_heat_map_puts_each_value_in_its_place():
    image = pictures.heat_map(np.array([[0.0, 1.0], [np.nan, 0.5]]), "ab", "xy")
    corners = [image.getpixel((x, y)) for x in (100, 200) for y in (50, 130)]
    assert corners == [(68, 1, 84), (253, 231, 37), (228, 231, 235), (33, 145, 140)]


def test_tags_stay_few_on_a_large_model_and_no_sigma_is_made_up(tmp_path):
    run = tu.explore("garnet:states=2000,actions=12", steps=4, logdir=tmp_path)
    assert 100 < len(events(run.logdir).Tags()["scalars"]) <= 150
    tags = events(tu.explore("trap", "r-max", steps=4, logdir=tmp_path).logdir).Tags()
    assert "q/mean" in tags["scalars"]
    assert not any("q_std" in tag for tag in tags["scalars"] + tags["images"])


def test_a_second_run_never_overwrites_the_first(tmp_path):
    runs = [tu.explore("trap", steps=n, logdir=tmp_path) for n in (3, 4, 5)]
    assert sorted(tmp_path.iterdir()) == sorted(run.logdir for run in runs)
    assert [max(curve(events(run.logdir), "reward/total")) for run in runs] == [3, 4, 5]


def press_ctrl_c(done, total):
    if done >= 20:
        signal.raise_signal(signal.SIGINT)


def terminate(done, total):
    if done >= 20:
        signal.raise_signal(signal.SIGTERM)


def raise_interrupt(done, total):
    if done >= 20:
        raise KeyboardInterrupt


@pytest.mark.parametrize("progress", [press_ctrl_c, terminate, raise_interrupt])
def test_ctrl_c_keeps_the_observations_and_the_run_goes_on(progress, tmp_path):
    with pytest.raises(online.Interrupted) as stopped:
        tu.explore("trap", steps=200, logdir=tmp_path, log_every=50, progress=progress)
    run = stopped.value.run
    assert 20 <= run.steps <= 50
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    assert torch.equal(tu.read_log(run.logdir / "observations.csv").reward, run.rewards[0])
    assert curve(events(run.logdir), "reward/total")[run.steps] == run.totals
    assert torch.equal(online.resume(run.logdir).agent.q, tu.explore("trap", steps=200).agent.q)


def test_a_failure_within_a_step_keeps_the_observations(tmp_path):
    class Failing(online.RMax):
        def plan(self):
            if self.steps == 7:
                raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        tu.explore("trap", Failing, logdir=tmp_path)
    (folder,) = tmp_path.iterdir()
    assert len(tu.read_log(folder / "observations.csv")) == 7
    assert online.load_agent(folder, agent=Failing).steps == 0


class TestCommand:
    @pytest.fixture(autouse=True)
    def in_an_empty_folder(self, tmp_path):
        with chdir(tmp_path):
            yield

    def test_json_and_resuming(self, cli):
        flags = "--agent", "duipi", "--xi", -0.1, "--alpha", 0.1, "--trials", 4, "--seed", 3
        first = json.loads(cli("explore", "trap", *flags, "--steps", 50, "--json").stdout)
        result = cli("explore", "--resume", first["logdir"], "--steps", 90, "--json")
        total = tu.explore("trap", "duipi", xi=-0.1, alpha=0.1, trials=4, seed=3, steps=90)
        expected = {"mean": total.total_reward.value, "sem": total.total_reward.std}
        assert json.loads(result.stdout)["total_reward"] == expected

    def test_the_suggested_command_finds_a_cautious_policy(self, cli):
        suggestion = cli("explore", "river-swim", "--steps", 300).stdout.splitlines()[-1]
        assert cli(*suggestion.partition("torchup ")[2].split()).exit_code == 0

    def test_out_writes_the_log_but_never_into_the_resumed_run(self, cli):
        result = cli("explore", "trap", "--steps", 30, "--out", "log.parquet", "--json")
        assert len(tu.read_log("log.parquet")) == 30
        folder = json.loads(result.stdout)["logdir"]
        again = cli("explore", "--resume", folder, "--out", f"{folder}/observations.csv")
        assert "would overwrite" in again.stderr

    def test_autodiff_logs_what_the_closed_form_logs(self, cli):
        flags = "river-swim", "--agent", "full", "--steps", 6, "--json", "--method"
        closed, automatic = (
            events(json.loads(cli("explore", *flags, method).stdout)["logdir"])
            for method in ("full", "autodiff")
        )
        for tag in closed.Tags()["scalars"]:
            assert curve(automatic, tag) == pytest.approx(curve(closed, tag), rel=1e-6, abs=1e-9)

    def test_ctrl_c_reports_the_run_so_far(self, cli):
        flags = "--json", "--steps", 200, "--logdir", "my logs", "--out", "log.csv"
        with lake_with_ctrl_c(at=20) as lake:
            result = cli("explore", lake, *flags)
            assert (result.exit_code, json.loads(result.stdout)["interrupted"]) == (130, True)
            assert cli(*shlex.split(result.stderr.partition("torchup ")[2])).exit_code == 0
        assert len(tu.read_log("log.csv")) == 200
        assert len(list(Path("my logs").iterdir())) == 2

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            ("riverswim", "Did you mean 'river-swim'"),
            ("trap --agent rmax", "Did you mean 'r-max'"),
            ("trap --agent duipi-qm --xi -1", "Use a smaller |xi|"),
            ("trap --beta 1", "mbie-eb"),
            ("--resume runs --seed 1", "Leave out: seed"),
            ("--resume nowhere", "nowhere"),
            ("", "Name a domain"),
        ],
    )
    def test_a_mistake_gets_one_message(self, cli, arguments, message):
        result = cli("explore", *arguments.split())
        assert (result.exit_code, result.stdout) == (2, "")
        assert message in result.stderr

    def test_a_continuous_space_and_a_missing_extra_name_the_remedy(self, cli, monkeypatch):
        pytest.importorskip("gymnasium")
        assert "Wrap the environment" in cli("explore", "Pendulum-v1").stderr
        monkeypatch.setitem(sys.modules, "gymnasium", None)
        assert ".[gymnasium]" in cli("explore", "Taxi-v4").stderr
