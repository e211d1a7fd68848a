import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import torch

import torchup as tu
from experiments import designs
from torchup.data.other_columns import Column
from torchup.inference.groups import gain_curve, groups
from torchup.numerics.kernels.trees import LeafTerms
from torchup.policies.trees import Scores, best_tree

QUICK = {"horizon": 1, "learner": "linear"}


def trial(effect, seed=0, rows=1500, chance=lambda people: 0.5, **more):
    random = np.random.default_rng(seed)
    people = {"age": random.uniform(20, 80, rows), "x": random.normal(size=rows)} | more
    treated = 1 * (random.random(rows) < chance(people))
    reward = treated * effect(people) + 0.3 * random.normal(size=rows)
    return people, tu.Transitions(people, treated, reward)


def treats(policy, people, actions):
    return policy.probabilities(people, actions)[0][:, 1].numpy()


@pytest.mark.parametrize("seed", range(5))
def test_a_tree_of_depth_two_is_the_best_of_all(seed):
    random = np.random.default_rng(seed)
    x, value = random.integers(5, size=(3, 40)).astype(float), random.normal(size=(40, 3))
    x[2, :6] = np.nan
    cuts = [side for row in x for c in range(6) for side in (row < c, row >= c)]

    def leaf(rows):
        return value[rows].sum(0).max() - 0.2 * np.sqrt(rows.sum())

    def split(rows):
        return max(leaf(rows & cut) + leaf(rows & ~cut) for cut in cuts)

    columns = {name: Column(torch.from_numpy(row)) for name, row in zip("abc", x, strict=True)}
    ones = np.ones_like(value)
    scores = Scores(columns=columns, value=value, variance=ones, count=ones, mass=ones[:, 0] / 40)
    leaves = best_tree(scores, 2, LeafTerms(0.2, np.zeros(3), np.ones(3)))
    found = sum(value[x.cases, x.action].sum() - 0.2 * len(x.cases) ** 0.5 for x in leaves)
    assert found == pytest.approx(max(split(cut) + split(~cut) for cut in cuts))
    for each in leaves:
        said = tu.Rules({" and ".join(each.conditions): 1}, otherwise=0).choose(columns)
        assert np.flatnonzero(said).tolist() == each.cases.tolist()


def test_a_threshold_comes_out_round_and_its_gain_is_right():
    _, log = trial(lambda people: np.where(people["age"] >= 60, 1.0, -1.0))
    result = tu.compare(log, "learn", "logged", **QUICK)
    assert str(result.learned) in ("if age >= 60: 1\notherwise: 0", "if age < 60: 0\notherwise: 1")
    assert result.verdict == "better" and abs(result.gain.value - 0.5) < 3 * result.gain.std
    found = groups(result)
    assert sum(x.share * x.gain.value for x in found) == pytest.approx(float(result.gain.value))
    assert [x.differs for x in found] == pytest.approx([0.5, 0.5], abs=0.05)
    curve = gain_curve(result)
    expected = np.minimum(curve.share, 2 / 3 - curve.share)
    assert curve.gain.value.numpy() == pytest.approx(expected, abs=0.07)


def test_the_curve_of_a_confounded_log_ends_at_the_gain_of_treating_all():
    drawn = designs.shop(np.random.default_rng(0), 600)
    result = tu.compare(drawn.log, **drawn.asking, learner="mean", audit=False)
    assert float(gain_curve(result).gain.value[-1]) == pytest.approx(float(result.gain.value))


def test_one_action_that_is_best_for_all_is_the_policy():
    result = tu.compare(trial(lambda _: 0.3)[1], "learn", "logged", **QUICK)
    assert (result.learning.kind, str(result.learned)) == ("one action", "always: 1")


def test_a_slanted_border_gets_a_flexible_policy_that_is_saved_whole(tmp_path):
    def effect(people):
        return (people["age"] - 50) / 17 + people["x"]

    log, (people, fresh) = trial(effect)[1], trial(effect, seed=1)
    result = tu.compare(log, "learn", "logged", forbid="action == 1 and x > 2", **QUICK)
    assert result.learning.kind == "flexible"
    result.learned.save(tmp_path / "p.safetensors")
    stored = tu.neural.load_policy(tmp_path / "p.safetensors")
    taken = treats(stored, people, log.actions)
    assert (taken == treats(result.learned, people, log.actions)).all()
    assert (taken == ((effect(people) > 0) & (people["x"] <= 2))).mean() > 0.97
    assert not taken[people["x"] > 2].any()
    assert "--new learn" in tu.compare(log, stored, "logged", **QUICK).reason
    assert tu.compare(fresh, stored, "logged", **QUICK).verdict == "better"


@pytest.mark.parametrize("depth", [None, 1])
def test_a_limit_is_kept_on_fresh_rows_and_is_used(depth):
    def effect(people):
        return people["age"] / 50

    log, people = trial(effect)[1], trial(effect, seed=1, rows=20_000)[0]
    policy = tu.compare(log, "learn", "logged", limit="1<=20%", depth=depth, **QUICK).learned
    taken = treats(policy, people, log.actions)
    assert 0.16 < taken.mean() < 0.225 and people["age"][taken > 0].mean() > 70


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"limit": ["0<=30%", "1<=0.3"]}, "only 60% in all"),
        ({"limit": "1<=10%", "forbid": "action == 0 and age > 50"}, "No policy can keep"),
        ({"limit": "1<=20"}, "ACTION<=SHARE"),
        ({"limit": "2<=20%"}, "Unknown action"),
        ({"forbid": "age > 70"}, "leaves no action"),
        ({"min_count": 10_000}, "No policy can keep"),
        ({"depth": 9}, "at most 6"),
    ],
)
def test_wishes_that_cannot_be_kept(options, message):
    with pytest.raises(tu.InputError, match=message):
        tu.compare(trial(lambda _: 1.0, rows=300)[1], "learn", "logged", **options, **QUICK)


def test_nobody_gets_an_action_that_the_log_withholds_from_their_like():
    _, log = trial(lambda _: 1.0, chance=lambda people: 0.5 * (people["age"] < 70))
    stated = log.with_fields(propensity=torch.where(log.state[:, 0] < 70, 0.5, 1.0).double())
    ages = {"age": np.arange(20.0, 80), "x": np.zeros(60)}
    for each in (stated, log):
        result = tu.compare(each, "learn", "logged", **QUICK)
        assert result.verdict == "better"
        assert (treats(result.learned, ages, log.actions) == (ages["age"] < 70)).all()


def test_an_early_stage_acts_for_what_the_later_rule_makes_of_it():
    """Preparing costs 1, and lets the second action earn 3 where x is positive."""
    random = np.random.default_rng(0)
    x, (first, second) = random.normal(size=1500), random.integers(2, size=(2, 1500))
    late = second * np.where((first == 1) & (x > 0), 3, -3)

    def rows(*stages):
        return np.stack(stages, 1).ravel()

    log = tu.Transitions(
        {"x": rows(x, x), "ready": rows(0 * first, first)},
        rows(first, second),
        rows(-first, late) + 0.3 * random.normal(size=3000),
        {"x": rows(x, x), "ready": rows(first, first)},
        terminated=np.tile([False, True], 1500),
        episode=np.arange(1500).repeat(2),
    )
    result = tu.compare(log, "learn", "logged", horizon=2, depth=2, learner="linear")
    cases = np.array([*itertools.product((0, 1), (0, 1), (-1, 1))]).T
    chosen = result.learned.choose(dict(zip(("step", "ready", "x"), cases, strict=True)))
    assert chosen[:2] == [0, 1] and chosen[4:] == [0, 0, 0, 1]
    assert abs(result.new_return.value - 1) < 3 * result.new_return.std


def test_luck_in_rare_pairs_is_no_gain():
    """On pure noise with about four rows a pair, the log itself flatters a search by a lot."""
    gains = []
    for seed in range(8):
        random = np.random.default_rng(seed)
        log = tu.Transitions(
            *(random.integers(n, size=2000) for n in (120, 4)), random.random(2000)
        )
        result = tu.compare(log, "learn", "logged", horizon=1, xi=0, audit=False)
        found = result.learning.candidates["flexible"]
        gains.append(float(found.value / found.std))
    assert abs(np.mean(gains)) < 1.5


def test_counted_rows_are_shared_among_the_folds():
    log = tu.Transitions(["s"] * 4, [*"aabb"], [0.0, 1, 0, 1], count=[700, 300, 500, 500])
    result = tu.compare(log, "learn", "logged", horizon=1)
    assert result.policy_by_label() == {"s": {"b": 1}}
    assert float(result.gain.value) == pytest.approx(0.1, abs=0.002)


def test_a_ratio_of_two_outcomes_has_fiellers_interval():
    random = np.random.default_rng(0)
    arm = np.arange(4000) % 2
    sale = 1.0 * (random.random(4000) < 0.1 + 0.05 * arm)
    others = {"sale": sale, "cost": 1 + arm + random.normal(size=4000), "noise": (arm + sale) * 0}
    log = tu.Transitions(["s"] * 4000, arm, sale, other_columns=others)
    also = ["cost per sale", "cost per noise"]
    found = tu.compare(log, "always=1", "always=0", horizon=1, also=also).also
    cost = others["cost"]
    own = [cost[arm == a].mean() / sale[arm == a].mean() for a in (1, 0)]
    assert [float(x.value) for x in found["cost per sale"].returns] == pytest.approx(own, 2e-3)
    for end in found["extra cost per extra sale"].interval:
        rest = cost - float(end) * sale
        z = np.diff([rest[arm == a].mean() for a in (0, 1)]) / np.hypot(
            *(rest[arm == a].std() / 2000**0.5 for a in (0, 1))
        )
        assert abs(z) == pytest.approx(1.96, abs=0.05)
    assert "no bound" in found["cost per noise"].remark


NAMES = ["CD4%", "in", "Patient’s AGE OR size", "a `b`, “c”", "=1+1", "step", "é" * 600]


@pytest.mark.parametrize("name", NAMES, ids=range(len(NAMES)))
def test_a_rule_file_reads_back_whatever_the_names(tmp_path, name):
    random = np.random.default_rng(0)
    number = np.where(random.random(800) < 0.2, np.nan, random.integers(-3, 4, 800) * 1e-7)
    kind = random.choice(np.array(["it's", "A AND b", "x’y", "007", None]), 800)
    people, arm = {name: number, "CD4": kind}, random.integers(2, size=800)
    good = ~(number > 0) & np.isin(kind, ["it's", "x’y", None])
    log = tu.Transitions(people, np.array(["=no", "01"])[arm], arm * (good - 0.5))
    learned = tu.compare(log, "learn", "logged", depth=2, **QUICK).learned
    tu.write_policy(tmp_path / "rule.csv", learned)
    again = tu.read_policy(tmp_path / "rule.csv")
    assert again.choose(people) == learned.choose(people) == np.where(good, "01", "=no").tolist()
    assert again.learned_on == learned.learned_on


@pytest.fixture
def mailing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    age, treat = random.integers(20, 80, 1200), random.integers(2, size=1200)
    town = random.choice(["north", "south"], 1200)
    spend = treat * np.where(age >= 50, 1, -1) + 0.3 * random.normal(size=1200)
    tu.io.write_table("log.csv", {"age": age, "town": town, "treat": treat, "spend": spend})
    Path("new.csv").write_text("id,Age,town\na,30,north\nb,70,south\n")
    return "log.csv", "--action", "treat", "--reward", "spend", "--horizon", 1


FEATURES = "--features", "age,town", "--learner", "linear"
TABLE = "--state", "age,town", "--bins", "age=50"


@pytest.mark.parametrize(
    ("command", "state", "out", "columns"),
    [
        (("solve", "--depth", 1), FEATURES, "p.csv", {"age"}),
        (("compare", "--new", "learn"), FEATURES, "p.safetensors", {"age", "town", "q", "q_std"}),
        (("solve",), TABLE, "p.csv", {"age", "town"}),
        (("compare", "--new", "learn"), TABLE, "p.parquet", {"age", "town"}),
        (("compare", "--new", "learn", "--depth", 1), TABLE, "p.csv", {"age"}),
    ],
)
def test_every_kind_of_file_is_applied_and_knows_its_log(
    cli, mailing, command, state, out, columns
):
    assert cli(command[0], *mailing, *command[1:], *state, "--out", out).exit_code == 0
    rows = json.loads(cli("apply", out, "new.csv", "--keep", "id", "--json").stdout)["rows"]
    assert [(row["id"], row["action"]) for row in rows] == [("a", 0), ("b", 1)]
    assert rows[0].keys() == {"id", "action", *columns}
    again = json.loads(cli("compare", *mailing, *state, "--new", out, "--json").stdout)
    assert again["verdict"] == "cannot tell" and "--new learn" in again["reason"]
    ranked = cli("rank", *mailing, *state, "--policy", out, "--minimum", -1)
    assert ranked.exit_code == 1


def test_solve_gives_an_interval_only_to_the_held_out_return(cli, tmp_path):
    random = np.random.default_rng(0)
    columns = (random.integers(n, size=2000) for n in (100, 4))
    tu.write_log(tmp_path / "noise.csv", tu.Transitions(*columns, random.normal(size=2000)))

    found = json.loads(cli("solve", tmp_path / "noise.csv", "--horizon", 1, "--json").stdout)
    low, high = found["held_out_return"]["interval"]
    assert low < 0 < high < found["return"]["value"] and found["return"]["interval"] is None
    assert cli("solve", tmp_path / "noise.csv", "--horizon", 1).stdout.count("95%") == 1


def test_apply_draws_what_is_left_to_chance_and_asks_about_the_rest(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("p.csv").write_text("state,action,probability\nnew,keep,0.25\nnew,fix,0.75\n")
    Path("rows.csv").write_text("state\n" + "new\n" * 2000 + "odd\n")
    assert "row 2001" in cli("apply", "p.csv", "rows.csv").stderr
    found = cli("apply", "p.csv", "rows.csv", "--otherwise", "keep", "--json")
    *rows, last = json.loads(found.stdout)["rows"]
    assert np.mean([row["action"] == "fix" for row in rows]) == pytest.approx(0.75, abs=0.03)
    assert {(x["action"], x["probability"]) for x in rows} == {("keep", 0.25), ("fix", 0.75)}
    assert last == {"state": "odd", "action": "keep", "probability": 1}
