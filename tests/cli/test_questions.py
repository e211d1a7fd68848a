"""Horizons, the average, rules, further outcomes, subgroups and given models, by command."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import torchup as tu


def write(name, header, rows):
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header.split(","), *rows])
    return name


def as_json(result):
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def orchard():
    """Picking pays 1, or 2 from a grown tree. Pruning pays nothing and grows it. Three seasons."""
    rows = []
    for episode in range(160):
        tree = "young"
        for season in range(3):
            action = "prune" if tree == "young" and episode >> season & 1 else "pick"
            after = "grown" if action == "prune" else tree
            paid = 0 if action == "prune" else 1 + (tree == "grown")
            rows.append((episode, tree, action, paid, after, int(season == 2)))
            tree = after
    return write("orchard.csv", "episode,state,action,reward,next_state,done", rows)


@pytest.fixture
def fleet():
    """Wear grows by one a month and costs as much. The log replaces, for 30, from wear 4 on."""
    random, rows = np.random.default_rng(0), []
    for truck in range(40):
        wear = 0
        for _ in range(50):
            swap = int(wear == 11 or (wear >= 4 and random.random() < 0.35))
            rows.append((truck, wear, swap, 30 if swap else wear, 0 if swap else wear + 1))
            wear = rows[-1][-1]
    write("fleet.csv", "truck,wear,swap,bill,next_wear", rows)
    return (
        "fleet.csv",
        "--episode",
        "truck",
        "--state",
        "wear",
        "--action",
        "swap",
        "--cost",
        "bill",
    )


def test_a_horizon_takes_the_end_of_the_study_as_a_cut(cli, orchard):
    write("pick.csv", "state,action", [("young", "pick"), ("grown", "pick")])
    write("prune.csv", "state,action", [("young", "prune"), ("grown", "pick")])
    question = "compare", orchard, "--new", "prune.csv", "--old", "pick.csv", "--json"
    for horizon, gain in ((3, 1), (1, -1), (6, 4)):
        found = as_json(cli(*question, "--horizon", horizon))
        assert found["gain"]["value"] == pytest.approx(gain, abs=0.02)
        # No check applies to a single decision.
        assert found["audit"]["passed"] is (True if horizon > 1 else None)
        assert found["verdict"] != "cannot tell"


@pytest.mark.parametrize("audit", [(), ("--no-audit",)])
def test_episodes_of_one_length_advise_a_horizon_once(cli, orchard, audit):
    result = cli("evaluate", orchard, "--gamma", 1, *audit)
    assert (result.stdout + result.stderr).count("--horizon 3") == 1


def test_a_saved_model_of_a_study_asks_for_the_log(cli, orchard):
    cli("save", orchard, "--out", "m.safetensors")
    assert "Pass the log itself" in cli("evaluate", "m.safetensors", "--horizon", 3).stderr


def test_a_policy_that_depends_on_the_step_is_written_and_read(cli, orchard):
    best = as_json(cli("solve", orchard, "--horizon", 3, "--out", "p.csv", "--json"))
    young = [x for x in best["pairs"] if x["state"] == "young" and x["probability"]]
    assert [(x["step"], x["action"]) for x in young[::2]] == [(0, "prune"), (2, "pick")]
    again = as_json(cli("evaluate", orchard, "--horizon", 3, "--policy", "p.csv", "--json"))
    assert again["return"]["value"] == pytest.approx(4, abs=0.01)
    for flags, message in [
        (("--gamma", 0.9), "only under --horizon"),
        (("--horizon", 2), "from 0"),
    ]:
        assert message in cli("evaluate", orchard, "--policy", "p.csv", *flags).stderr

    learned = cli("compare", orchard, "--new", "learn", "--horizon", 3, "--out", "l.csv")
    assert "Verdict: better" in learned.stdout
    first, _, last = tu.read_policy("l.csv", horizon=3).policies
    assert (first["young"], last["young"]) == ({"prune": 1}, {"pick": 1})


def test_the_audit_counts_the_last_reward_of_a_study_without_next_states(cli):
    random, rows = np.random.default_rng(0), []
    for patient in range(300):
        frail = random.random() < 0.5
        for week in range(4):
            state = "ill" if random.random() < 0.2 + 0.6 * frail else "well"
            rows.append((patient, state, "wait", (not frail) * (1 + 4 * (week == 3)), week == 3))
    log = write("trial.csv", "episode,state,action,reward,done", rows)
    found = as_json(cli("evaluate", log, "--horizon", 4, "--json"))
    assert found["return"]["value"] == pytest.approx(sum(row[3] for row in rows) / 300, rel=1e-3)
    assert found["audit"]["model_estimate"]["value"] < 0.6 * found["return"]["value"]


def test_one_command_gives_the_cost_a_step_of_a_rule_beside_todays(cli, fleet):
    write("rule.csv", "when,action", [("wear >= 5", "replace"), ("wear == 4", "keep")])
    flags = "--new", "rule.csv", "--otherwise", "logged", "--action-names", "keep,replace"
    found = as_json(cli("compare", *fleet, *flags, "--average", "--also", "swap", "--json"))
    assert found["new"]["return"]["value"] == pytest.approx(-(10 + 30) / 6, abs=0.01)
    assert found["outcome"] == {"name": "bill", "is_cost": True}
    assert found["also"][0]["new"]["value"] == pytest.approx(1 / 6, abs=0.001)
    text = cli("compare", *fleet, *flags, "--average", "--report", "r.html").stdout
    assert " 6.66" in text and "the cost “bill” a step" in text
    page = Path("r.html").read_text(encoding="utf-8")
    assert "Episodes, by truck" in page and ">wear</th>" in page and "<td>replace</td>" in page


def test_what_is_forbidden_or_rare_is_not_chosen(cli, fleet):
    def first_swap(*flags):
        pairs = as_json(cli("solve", *fleet, "--average", "--no-audit", "--json", *flags))["pairs"]
        chosen = [x for x in pairs if x["action"] == 1 and x["probability"]]
        return min(x["state"] for x in chosen)

    # A cycle that replaces at wear k costs (k(k − 1)/2 + 30) / (k + 1), which is least at 7.
    assert first_swap() == 7
    assert first_swap("--forbid", "swap == 0 and wear >= 5") == 5
    assert first_swap("--forbid", "swap == 1 and wear == 7", "--forbid", "swap and wear == 8") == 6
    assert first_swap("--min-count", 60) == 5


def test_the_terminal_hears_of_the_edge_of_the_data(cli):
    random, rows = np.random.default_rng(0), []
    for truck in range(300):
        for age in range(min(1 + random.geometric(0.25), 20)):
            rows.append((truck, age, "keep", -age, min(age + 1, 19)))
    log = write("ages.csv", "episode,age,action,reward,next_age", rows)
    far, near = (
        cli("solve", log, "--state", "age", "--gamma", gamma, "--no-audit") for gamma in (0.99, 0.5)
    )
    assert "rests on the edge of the data" in far.stderr and "no further than 19" in far.stderr
    assert "edge" not in near.stderr


def test_a_given_model_shows_no_sigma(cli):
    rows = [("a", "go", "b", 1, 1), ("b", "go", "a", 0.5, 3), ("b", "go", "b", 0.5, 0)]
    model = write("model.csv", "state,action,next_state,probability,reward", rows)
    chain = cli("evaluate", model, "--average", "--out", "q.csv", "--report", "r.html")
    assert "Return: 1.333333\n" in chain.stdout
    store = cli("solve", "inventory", "--horizon", 3, "--start", 0)
    assert "Return: 4.1875\n" in store.stdout
    shown = chain.stdout + store.stdout + Path("r.html").read_text(encoding="utf-8")
    assert "σ" not in shown and "±" not in shown and "q_std" not in Path("q.csv").read_text()


def test_a_domain_names_its_actions_and_a_file_goes_first(cli):
    assert " right " in cli("solve", "river-swim", "--out", "p.csv").stdout
    ranked = as_json(cli("rank", "river-swim", "--policy", "p.csv", "--average", "--json"))
    assert ranked["policies"][0]["return"]["value"] == pytest.approx(668.807, abs=1e-3)
    write("trap", "state,action,reward,next_state", [("a", "x", 1, "a")])
    assert not as_json(cli("solve", "trap", "--gamma", 0.5, "--json"))["exact"]


def test_a_bandit_needs_no_discount_and_its_policy_no_state(cli):
    rows = [(arm, paid, "n" if i else "s") for i, (arm, paid) in enumerate(["A0", "B1", "B3"] * 30)]
    log = write("arms.csv", "action,reward,site", rows), "--state", "none"
    result = cli(
        "compare", *log, "--new", write("b.csv", "action", ["B"]), "--by", "site", "--json"
    )
    found = as_json(result)
    assert found["gain"]["value"] == pytest.approx(2 / 3, abs=0.01)
    assert [(x["subgroup"], x["size"], x["estimate"] is None) for x in found["by"]] == [
        *(("n", 89, False), ("s", 1, True))
    ]


FEATURES = "--features", "age", "--learner", "linear", "--horizon", 1


def test_a_return_that_the_log_cannot_show_is_withheld_in_every_output(cli):
    random = np.random.default_rng(0)
    age, offered = random.integers(20, 80, 600), random.integers(2, size=600)
    rows = zip(age, offered * (age < 50), random.normal(size=600), strict=True)
    job = "evaluate", write("young.csv", "age,action,reward", rows), *FEATURES, "--policy=always=1"
    assert "Return: cannot tell" in cli(*job, "--report", "r.html").stdout
    assert "These data cannot tell" in Path("r.html").read_text(encoding="utf-8")
    assert not as_json(cli(*job, "--json"))["audit"]["supported"]


def test_a_rule_gets_no_interval_from_the_features_that_taught_it(cli):
    random = np.random.default_rng(0)
    rows = zip(range(300), random.integers(2, size=300), random.normal(size=300), strict=True)
    log = write("noise.csv", "age,action,reward", rows), *FEATURES
    cli("solve", *log, "--depth", 1, "--out", "rule.csv")
    job = "evaluate", *log, "--policy", "rule.csv"
    assert "95%" not in (shown := cli(*job).stdout) and "(optimistic)" in shown
    assert as_json(cli(*job, "--json"))["return"]["interval"] is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evaluate orchard.csv", "--horizon H"),
        ("evaluate orchard.csv --horizon 0", "at least 1"),
        ("evaluate orchard.csv --horizon 1000000000", "past the limit"),
        ("evaluate orchard.csv --horizon 3 --average", "Leave out --horizon"),
        ("evaluate orchard.csv --horizon 3 --also price", "no column 'price', which --also"),
        ("evaluate orchard.csv --horizon 3 --by state", "every episode begins with 'young'"),
        ("evaluate orchard.csv --horizon 3 --by episode", "the limit is 30"),
        ("solve orchard.csv --horizon 3 --forbid age>1", "Add that column to --state"),
        ("solve orchard.csv --horizon 3 --action-names a,a", "a name that no other has"),
        ("compare orchard.csv --horizon 3 --new logged --min-count 2", "--new learn"),
        ("solve riverswim", "Did you mean 'river-swim'"),
        ("solve trap --alpha 1", "takes no --alpha"),
        ("solve trap --state x", "no log to read with --state"),
        ("budget trap --policy logged", "no uncertainty"),
    ],
)
def test_mistakes(cli, orchard, arguments, message):
    result = cli(*arguments.split())
    assert result.exit_code == 2 and message in result.stderr and not result.stdout
