import json

import pytest
import torch

import torchup as tu


@pytest.mark.parametrize("name", ["log.csv", "log.csv.gz", "log.parquet"])
def test_the_file_reads_back_as_the_log_that_python_draws(cli, tmp_path, name):
    out = tmp_path / name
    result = cli("sample", "deep-sea:size=3", "--episodes", 40, "--seed", 5, "--out", out, "--json")
    assert json.loads(result.stdout) == {
        "transitions": 120,
        "episodes": 40,
        "gamma": 0.99,
        "warnings": [],
    }
    drawn = tu.domains.sample(tu.domains.deep_sea(size=3), episodes=40, seed=5)
    read = tu.read_log(out)
    assert [read.states[s] for s in read.state.tolist()] == drawn.state.tolist()
    for column in ("action", "reward", "terminated", "episode"):
        assert torch.equal(getattr(read, column), getattr(drawn, column))


def test_a_policy_file_is_followed_and_never_overwritten(cli, tmp_path):
    policy, out = tmp_path / "policy.csv", tmp_path / "log.csv"
    tu.write_policy(policy, dict.fromkeys(range(6), 1))
    assert cli("sample", "river-swim", "--policy", policy, "--out", out).exit_code == 0
    log = tu.read_log(out)
    assert (len(log), list(log.actions)) == (10_000, [1])
    assert "overwrite" in cli("sample", "river-swim", "--policy", policy, "--out", policy).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["riverswim"], "Did you mean 'river-swim'"),
        (["trap", "--episodes", 3], "never ends"),
        (["trap", "--episodes", 3, "--steps", 3], "either --steps or --episodes"),
        (["trap", "--steps", 0], "at least 1"),
    ],
)
def test_mistakes_get_one_message(cli, tmp_path, arguments, message):
    result = cli("sample", *arguments, "--out", tmp_path / "log.csv")
    assert result.exit_code == 2
    assert message in result.stderr
    assert not list(tmp_path.iterdir())
