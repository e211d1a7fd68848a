import csv
import json
from pathlib import Path

import pytest

import torchup as tu

GAMMA = ("--gamma", 1)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rewards = {"[bold]good": [1, 3] * 200, "bad": [-1, 1] * 200, "lucky": [90]}
    rows = [f"<script>,{a},{r},<script>,1\n" for a, each in rewards.items() for r in each]
    header = "state,action,reward,next_state,terminated\n"
    Path("log.csv").write_text(header + "".join(rows))
    Path("only_bad.csv").write_text(header + "".join(rows[400:800]))
    for action in rewards:
        name = action.removeprefix("[bold]")
        Path(f"{name}.csv").write_text(f"state,action\n<script>,{action}\n")


def test_compare(cli):
    arguments = "compare", "log.csv", "--new", "good.csv", "--old", "bad.csv", *GAMMA
    result = json.loads(cli(*arguments, "--json").stdout)
    assert result["verdict"] == "better" and result["split"] is None
    assert result["gain"]["value"] == pytest.approx(2)
    assert result["gain"]["std"] == pytest.approx((2 / 400) ** 0.5, rel=0.01)
    text = cli(*arguments).stdout
    assert "Verdict: better" in text and "2.000 ± 0.071" in text and "optimistic" in text


@pytest.mark.parametrize(
    "arguments",
    [
        ("compare", "--new", "logged", "--old", "good.csv"),
        ("rank", "--policy", "good.csv"),
        ("budget", "--new", "learn", "--old", "good.csv"),
    ],
    ids=lambda arguments: arguments[0],
)
def test_any_policy_file_gets_the_caution_and_the_start_is_named(cli, arguments):
    arguments = arguments[0], "log.csv", *arguments[1:], *GAMMA
    assert "optimistic" in json.loads(cli(*arguments, "--json").stdout)["notes"][-1]
    text = cli(*arguments).stdout
    assert "optimistic" in text and "Start: '<script>'. γ = 1." in text


def test_budget_warns_that_its_data_would_change_the_logged_policy(cli):
    arguments = "budget", "log.csv", "--policy", "logged", *GAMMA, "--json"
    assert json.loads(cli(*arguments).stdout)["notes"] == []
    assert "Keep that policy" in json.loads(cli(*arguments, "--observations", 9).stdout)["notes"][0]


def test_compare_names_thin_data(cli):
    result = cli("compare", "log.csv", "--new", "lucky.csv", "--old", "logged", *GAMMA)
    assert result.exit_code == 0
    assert "cannot tell" in result.stdout and "Thin data" in result.stdout


def test_learn_writes_the_policy_that_it_assessed(cli):
    Path("log.csv").write_text(Path("log.csv").read_text().rsplit("<script>,lucky")[0])
    result = cli(
        "compare", "log.csv", "--new", "learn", "--old", "logged", *GAMMA, "--out", "p.csv"
    )
    assert "better" in result.stdout and "dealt by" in result.stdout
    assert "optimistic" not in result.stdout
    assert tu.read_policy("p.csv") == {"<script>": {"[bold]good": 1}}


def test_a_saved_model_serves_all_but_learn(cli):
    cli("save", "log.csv", "--out", "m.safetensors")
    rest = "--old", "logged", *GAMMA, "--json"
    from_log, saved = (
        cli("compare", source, "--new", "good.csv", *rest)
        for source in ("log.csv", "m.safetensors")
    )
    without_rows, with_rows = json.loads(saved.stdout), json.loads(from_log.stdout)
    assert without_rows["gain"]["value"] == with_rows["gain"]["value"]
    assert 1 <= with_rows["gain"]["std"] / without_rows["gain"]["std"] < 1.1
    assert without_rows["audit"]["passed"] is None and without_rows["verdict"] == "better"
    assert (without_rows["units"]["kind"], with_rows["units"]["kind"]) == ("step", "episode")
    refused = cli("compare", "m.safetensors", "--new", "learn", *rest)
    assert refused.exit_code == 2 and "saved model" in refused.stderr


@pytest.mark.parametrize(("minimum", "status", "best"), [(1, 0, "good.csv"), (3, 1, None)])
def test_rank_is_a_gate(cli, minimum, status, best):
    policies = "--policy", "bad.csv", "--policy", "good.csv", "--policy", "lucky.csv"
    arguments = "rank", "log.csv", *policies, *GAMMA, "--minimum", minimum
    result = cli(*arguments, "--json", "--out", "ranks.csv")
    assert (result.exit_code, json.loads(result.stdout)["best"]) == (status, best)
    with Path("ranks.csv").open() as table:
        assert [row["policy"] for row in csv.DictReader(table)] == [*policies[:0:-2]]
    text = cli(*arguments)
    assert text.exit_code == status and "cannot tell: thin data" in text.stdout


def test_rank_on_own_logs(cli):
    policies = "--policy", "good.csv", "--policy", "logged"
    result = cli("rank", "log.csv", "only_bad.csv", *policies, *GAMMA, "--own-logs", "--json")
    values = [row["return"]["value"] for row in json.loads(result.stdout)["policies"]]
    assert values == pytest.approx([2, 0], abs=1e-6)


def test_rank_sets_the_logged_policies_of_two_logs_side_by_side(cli):
    policies = "--policy", "logged", "--policy", "logged"
    result = cli("rank", "only_bad.csv", "log.csv", *policies, *GAMMA, "--own-logs", "--json")
    result = json.loads(result.stdout)
    assert (result["best"], result["notes"]) == ("logged on log.csv", [])
    values = [row["return"]["value"] for row in result["policies"]]
    assert values == pytest.approx([890 / 801, 0], abs=0.02)


def test_unknown_states_are_those_of_a_policys_own_log(cli):
    Path("far.csv").write_text("state,action,reward,next_state,terminated\nfar,bad,1,far,1\n")
    Path("both.csv").write_text("state,action\n<script>,bad\nfar,bad\n")
    policies = "--policy", "both.csv", "--policy", "logged", "--own-logs", "--skip-unknown-states"
    result = cli("rank", "log.csv", "far.csv", *policies, *GAMMA)
    assert result.exit_code == 0 and "Skipped 1 of the 2" in result.stderr


def test_rank_over_all_states(cli):
    Path("two.csv").write_text(
        "state,action,reward,next_state,terminated\n" + "a,x,1,b,0\nb,x,1,b,1\n" * 99
    )
    arguments = "rank", "two.csv", "--policy", "logged", *GAMMA, "--score", "return", "--json"
    scores = [
        json.loads(cli(*arguments, *flag).stdout)["policies"][0]["score"]
        for flag in ((), ("--all-states",))
    ]
    assert scores == pytest.approx([2, 1.5], abs=1e-5)


def test_budget(cli):
    arguments = "budget", "log.csv", "--policy", "good.csv", *GAMMA, "--observations", 1200
    result = json.loads(cli(*arguments, "--json", "--out", "plan.csv").stdout)
    assert result["std_after"] == pytest.approx(1 / 40, rel=0.01)
    assert [(pair["action"], pair["extra"]) for pair in result["pairs"]] == [("[bold]good", 1200)]
    assert Path("plan.csv").read_text().startswith("state,action,visits,share,extra\n<script>,")
    text = cli(*arguments, "--old", "bad.csv").stdout
    assert "Gain: 2.000" in text and "[bold]good" in text and "600" in text
    text = cli(*arguments, "--old", "bad.csv", "--top", 1).stdout
    assert "50.0% of the variance and 600 of the observations" in text
    assert "nothing to plan" in cli(*arguments, "--old", "good.csv").stdout


@pytest.mark.parametrize(
    "arguments",
    [
        ("compare", "--new", "good.csv", "--old", "logged"),
        ("rank", "--policy", "good.csv"),
        ("budget", "--policy", "good.csv"),
    ],
    ids=lambda arguments: arguments[0],
)
def test_outputs(cli, arguments):
    def run(*more):
        return cli(arguments[0], "log.csv", *arguments[1:], *GAMMA, *more)

    before = Path("good.csv").read_text()
    for clash in (("--out", "good.csv"), ("--report", "log.csv"), ("--out", "x", "--report", "x")):
        assert run(*clash).exit_code == 2
    assert Path("good.csv").read_text() == before
    assert run("--report", "page.html").exit_code == 0
    page = Path("page.html").read_text()
    assert "good.csv" in page and "<script>" not in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("compare", "--new", "nowhere.csv", "--old", "logged"), "nowhere.csv"),
        (("compare", "--new", "good.csv", "--old", "learn"), "Only the new"),
        (("rank", "--policy", "logged", "--policy", "logged"), "twice"),
        (("rank", "--policy", "logged", "--policy", "bad.csv", "--own-logs"), "logs is 1"),
        (("rank", "--policy", "learn"), "compare --new learn"),
        (("budget", "--policy", "learn"), "--old logged"),
    ],
)
def test_mistakes(cli, arguments, message):
    result = cli(arguments[0], "log.csv", *arguments[1:], *GAMMA)
    assert result.exit_code == 2 and message in result.stderr and not result.stdout
