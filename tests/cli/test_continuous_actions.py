"""Actions that are amounts, and rules whose actions are formulas."""

import json

import numpy as np
import pytest

ASKED = "--features", "t", "--action", "heat,fan", "--gamma", 0.5


@pytest.fixture
def log(tmp_path):
    """t′ = t/2 + heat − fan + noise, and a step pays t′."""
    random, lines = np.random.default_rng(0), ["episode,t,heat,fan,reward,next_t"]
    for episode in range(50):
        t = 0.0
        for heat, fan, noise in random.normal(size=(15, 3)).round(2):
            after = round(t / 2 + heat - fan + noise / 5, 2)
            lines.append(f"{episode},{t},{heat},{fan},{after},{after}")
            t = after
    (tmp_path / "log.csv").write_text("\n".join(lines))
    return tmp_path / "log.csv"


def test_a_rule_file_has_a_formula_for_each_column_of_the_action(cli, log, tmp_path):
    rules, report = tmp_path / "rules.csv", tmp_path / "report.html"
    rules.write_text('when,heat,fan\nt < -3,logged,logged\notherwise,"1 + (t in (77, 88))",t / 2\n')
    more = "--new", rules, "--old", "always=0.2, 0.2", "--report", report, "--json"
    printed = cli("compare", log, *ASKED, *more)
    assert printed.exit_code == 0, printed.stderr
    result = json.loads(printed.stdout)
    assert result["verdict"] == "better" and result["warnings"] == []
    assert abs(result["gain"]["value"] - 2) < 3 * result["gain"]["std"] < 0.4
    assert "better" in report.read_text(encoding="utf-8")


def test_a_ranking_names_what_leaves_the_log_and_allows_for_the_pick(cli, log):
    policies = (x for each in ("0.5,0", "0,0", "7,0") for x in ("--policy", f"always={each}"))
    result = cli("rank", log, *ASKED, *policies, "--lags", 1)
    assert "Best: always=0.5,0" in result.stdout and "As the pick of 3" in result.stdout
    assert "cannot tell: leaves the log" in result.stdout
    assert "sets heat far from" in " ".join(result.stderr.split())


def test_what_continuous_actions_cannot_do_gets_one_message(cli, log):
    for command, said in (
        (("evaluate", log, *ASKED, "--policy", "always=1"), "each of heat, fan"),
        (("solve", log, *ASKED), "discrete"),
        (("solve", log, "--state", "t", "--continuous-actions", "--gamma", 0.5), "--features"),
    ):
        result = cli(*command)
        assert result.exit_code == 2 and said in " ".join(result.stderr.split())
