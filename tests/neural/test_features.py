import csv
import json

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from typer.testing import CliRunner

import torchup as tu
from torchup import neural
from torchup.cli.app import app
from torchup.io import load_container, save_container

pytestmark = pytest.mark.filterwarnings("ignore:In log.csv")

HEADER = "customer,week,plan,usage,action,reward"


@pytest.fixture(autouse=True)
def short_training(monkeypatch, tmp_path):
    quick = neural.Training(adam_steps=60, learning_rate=0.02, cross_fit=False)
    monkeypatch.setattr(neural.Features, "training", quick)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "log.csv").write_text("\n".join([HEADER, *rows()]))
    (tmp_path / "rule.csv").write_text("when,action\nusage >= 5 and plan == 'paid',call\n")


def rows(customers=400):
    """A call earns 1 from a usage of 5 on, and costs 1 below. Half are called, and half pay."""
    random = np.random.default_rng(0)
    for customer in range(customers):
        for week in range(3):
            usage, call = round(10 * random.random(), 3), random.random() < 0.5
            reward = call * (1 if usage >= 5 else -1) + random.normal(0, 0.1)
            plan, action = ("free", "paid")[customer % 2], ("wait", "call")[call]
            yield f"{customer},{week},{plan},{usage},{action},{reward:.3f}"


def run(line, status=0):
    result = CliRunner().invoke(app, line.split())
    assert result.exit_code == status, result.output
    return json.loads(result.stdout) if "--json" in line else " ".join(result.output.split())


LOG = "log.csv --features plan,usage --episode customer --time week"


def near(estimate, truth):
    return abs(estimate["value"] - truth) < 3 * estimate["std"] < 0.3


def test_a_rule_is_compared_with_today_over_a_horizon(tmp_path):
    # In each of 2 weeks, a quarter of the customers get the half of the calls that they missed.
    found = run(
        f"compare {LOG} --horizon 2 --new rule.csv --otherwise logged --json --report r.html"
    )
    assert near(found["gain"], 2 * 0.25 * 0.5)
    assert found["verdict"] == "better"
    # The network is too poor to see the plan, which must not mix the rule's rows with the others.
    for each in (found["audit"]["model_estimate"], found["audit"]["ladder"][0]["estimate"]):
        assert near(each, 2 * 0.25 * 0.5)
    assert {check["name"]: check["result"] for check in found["audit"]["checks"]}[
        "clock"
    ] == "passed"
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    missed = [row.split(",") for row in rows() if ",paid," in row and ",wait," in row]
    share = sum(float(cells[3]) >= 5 and cells[1] != "2" for cells in missed) / 800
    assert "first 2 steps" in page and f"{share:.0%} of the decisions would differ" in page


def test_groups_that_alternate_are_in_both_halves_of_a_cross_fit():
    crossing = neural.Training(adam_steps=60, learning_rate=0.02, cross_fit=True)
    log = tu.read_log("log.csv", state="plan,usage", episode="customer", features=True)
    features = neural.Features(log)
    fit = neural.evaluate(features.network(), features.log, "logged", gamma=0, training=crossing)
    for half in fit._folds.corrections:
        assert float(half.log.state[:, 0].mean()) == pytest.approx(0.5, abs=0.15)


def test_a_policy_for_a_horizon_is_not_applied_beyond_it():
    log = tu.read_log("log.csv", state="plan,usage", episode="customer", features=True)
    learned = neural.Features(log, horizon=2).learn(gamma=1)
    with pytest.raises(tu.InputError, match=r"'step' is 2 in some row.*last is 1"):
        learned.apply({"plan": ["paid"] * 2, "usage": [1, 1], "step": [1, 2]})


def test_rank_evaluate_and_subgroups():
    found = run(f"rank {LOG} --gamma 0 --policy logged --policy rule.csv --otherwise wait --json")
    assert found["best"] == "rule.csv"
    assert near(found["policies"][0]["return"], 0.25)
    shown = run(f"evaluate {LOG} --gamma 0 --policy rule.csv --otherwise wait --by plan")
    assert "A network on plan, usage" in shown
    assert "paid 200 0.5" in shown or "paid 200 0.4" in shown


def test_a_learned_policy_is_saved_applied_and_assessed(tmp_path):
    assert run(f"solve {LOG} --gamma 0 --out p.safetensors --json")["optimistic"]
    (tmp_path / "new.csv").write_text("Usage;id;Plan\n1,5;=a;paid\n\n8,5;;free\n")
    run("apply p.safetensors new.csv --keep id --out chosen.csv")
    with (tmp_path / "chosen.csv").open(newline="") as file:
        low, high = csv.DictReader(file)
    assert (low["id"], low["usage"], low["action"], high["action"]) == (
        "'=a",
        "1.5",
        "wait",
        "call",
    )
    assert high["id"] == ""
    assert float(high["q"]) == pytest.approx(1, abs=0.2)
    assert 0 < float(high["q_std"]) < 0.1
    assert near(run(f"evaluate {LOG} --gamma 0 --policy p.safetensors --json")["return"], 0.5)

    for text, message in [
        ("plan,usage\npaid,1\nfree,\n", "line 3"),
        ("plan,usage\ngold,1\n", "'gold'; it must be one of 'free', 'paid'"),
        ("plan;usage\npaid;5.000\n", "--decimal"),
        ("plan\npaid\n", "no column 'usage'"),
    ]:
        (tmp_path / "new.csv").write_text(text)
        assert message in run("apply p.safetensors new.csv", status=2)
    stored = load_container("p.safetensors", "policy", 1)
    save_container("p.safetensors", "policy", 2, stored.tensors, stored.metadata)
    assert "newer torchup" in run("apply p.safetensors new.csv", status=2)


def test_a_saved_policy_has_the_fits_q_and_sigma():
    log = tu.read_log("log.csv", state="plan,usage", episode="customer", features=True)
    features = neural.Features(log)
    features.learn(gamma=0.5).save("p.safetensors")
    fit = neural.solve(features.network(), features.log, gamma=0.5, training=features.training)
    columns = {"usage": [2.0, 30.0], "plan": ["paid", "free"]}
    states = torch.tensor([[0, 1, 2.0], [1, 0, 30.0]])
    expected = fit.q(states), fit.q_std(states)
    assert_close(neural.load_policy("p.safetensors").values(columns), expected, rtol=1e-3, atol=0)


def test_decimal_commas_are_numbers_and_ranges_are_text(tmp_path):
    text = "age;dose;action;reward\n18-25;1,5;a;1\n26-40;2;b;0\n18-25;-0,25;a;1\n18-25;1;a;1\n"
    (tmp_path / "log.csv").write_text(text)
    log = tu.read_log("log.csv", state="age,dose", features=True)
    assert neural.Features(log).log.state.tolist() == [[1, 0, 1.5], [0, 1, 2], [1, 0, -0.25]]


@pytest.mark.parametrize("gap", ["", "NA"])
def test_a_missing_value_is_named(tmp_path, gap):
    lines = [HEADER, *rows(5)]
    lines[4] = f"1,0,paid,{gap},call,1"
    (tmp_path / "log.csv").write_text("\n".join(lines))
    shown = run(f"evaluate {LOG} --gamma 0.9", status=2)
    assert "'usage'" in shown


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--gamma 0 --state plan", "--state is for a table"),
        ("--average", "--average is for a table"),
        ("--gamma 0 --alpha 1", "--alpha is for a table"),
        ("--horizon 9", "longest episode"),
        ("--gamma 0 --out q.csv", ".safetensors"),
        ("--gamma 0 --policy rule.csv", "No rule covers"),
    ],
)
def test_what_features_cannot_do_is_refused(flags, message):
    assert message in run(f"evaluate {LOG} {flags}", status=2)
