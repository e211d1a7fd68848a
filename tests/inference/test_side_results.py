"""Further outcomes and subgroups equal the comparisons that one would make by hand."""

import numpy as np
import pytest

import torchup as tu
from torchup.data.streamed import PiecewiseLog

NEW = tu.Rules({"state == 0": 1}, otherwise="logged")
N_EPISODES, LENGTH = 400, 5


def make(reward=None, rows=slice(None)):
    """Action 1 helps at site a and harms at site b. It always costs 2."""
    random, episode = np.random.default_rng(0), np.arange(N_EPISODES).repeat(LENGTH)
    states = random.integers(2, size=(N_EPISODES, LENGTH + 1))
    action, noise = random.integers(2, size=len(episode)), random.normal(size=len(episode))
    site = np.where(episode == 0, "lone", np.where(episode % 2, "a", "b"))
    columns = {
        "site": site,
        "unit cost": 2.0 * action + noise[::-1],
        "week": np.tile(range(5), 400),
    }
    paid = np.where(site == "a", action, -action) + noise if reward is None else columns[reward]
    return tu.Transitions(
        *(x[rows] for x in (states[:, :-1].ravel(), action, paid, states[:, 1:].ravel())),
        episode=episode[rows],
        other_columns={name: values[rows] for name, values in columns.items()},
    ), site


def compare(log, **options):
    return tu.compare(log, NEW, "logged", horizon=LENGTH, **options)


def assert_same(side, by_hand):
    assert [*map(float, side.estimate)] == pytest.approx([*map(float, by_hand.gain)], rel=1e-4)


@pytest.mark.parametrize("streamed", [False, True])
def test_each_is_the_comparison_on_its_own_column_or_rows(streamed):
    log, site = make()
    pieces = [log[i : i + 111 * LENGTH] for i in range(0, len(log), 111 * LENGTH)]
    given = PiecewiseLog(lambda _: pieces, len(log)) if streamed else log
    found = compare(given, also="unit cost", by="site")
    cost = found.also["unit cost"]
    assert_same(cost, compare(make("unit cost")[0], ignore=["unit cost"]))
    low, high = cost.interval
    assert cost.verdict == "higher" and low < 2 * 0.5 * 0.5 * LENGTH < high
    for label, verdict in (("a", "better"), ("b", "worse")):
        assert_same(
            found.by[label], compare(make(rows=site == label)[0], level=0.975, ignore=["unit cost"])
        )
        assert (found.by[label].verdict, found.by[label].level) == (verdict, pytest.approx(0.975))
    lone = found.by["lone"]
    assert (lone.estimate, lone.size, lone.verdict) == (None, 1, "cannot tell")
    assert "1 episode, too few" in lone.reason


def test_the_audit_passes_over_an_outcome():
    log = make()[0]
    log = log.with_fields(other_columns={"echo": type(log.other_columns["week"])(log.reward)})
    assert not compare(log).audit.check("columns").passed
    assert compare(log, also="2 * echo").audit.check("columns").passed


def test_an_episode_stays_in_the_subgroup_that_it_begins_in():
    log = make()[0]
    changing = type(log.other_columns["week"])(log.state.double())
    with pytest.warns(tu.TorchupWarning, match="changes within episodes"):
        found = compare(log.with_fields(other_columns={"x": changing}), by="x > 0", audit=False)
    starts = int(log.state[log.first].sum())
    assert {k: v.size for k, v in found.by.items()} == {"no": N_EPISODES - starts, "yes": starts}


def test_what_cannot_be_an_outcome_is_named():
    log = make()[0]
    for given, also, message in [
        (log, "price", "not among the log's other columns"),
        (log, "1 / week", "not finite in 400 row"),
        (log.statistics(), "week", "need the log's rows"),
    ]:
        with pytest.raises(tu.InputError, match=message):
            compare(given, also=also)


def test_learning_keeps_to_what_is_allowed():
    log = make("unit cost")[0]
    free, bound = (
        tu.compare(log, "learn", "logged", gamma=0.5, audit=False, **limit).policy_by_label()
        for limit in ({}, {"forbid": "state == 0 and action == 1"})
    )
    assert (free[0], bound[0], bound[1]) == ({1: 1}, {0: 1}, {1: 1})


def test_the_report_lists_effects_that_sum_to_the_gain(tmp_path):
    log = make("unit cost")[0]
    found = tu.compare(log, [1, 0], "logged", horizon=LENGTH, also="week", by="site", audit=False)
    tu.write_report(found, tmp_path / "r.html", reward="profit")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    changes = page.split("What changes from today")[1].split("</table>")[0]
    effects = [float(row.split(">")[-2].split("<")[0]) for row in changes.split("</tr>")[1:-1]]
    assert sum(effects) == pytest.approx(float(found.gain.value), abs=0.02)
    assert len(effects) == 2 and abs(effects[0]) >= abs(effects[1]) > 2
    assert all(text in page for text in ("“profit” over 5 steps", "Further outcomes", "97.5%"))


def test_one_rare_pair_that_carries_the_result_is_named(tmp_path):
    rewards = [0, 1] * 50 + [0, 90, 40]
    log = tu.Transitions(["s"] * 103, ["safe"] * 100 + ["bet"] * 3, rewards, ["s"] * 103)
    for action, carries in (("bet", True), ("safe", False)):
        tu.write_report(tu.evaluate(tu.estimate(log), {"s": action}, gamma=0), tmp_path / "r.html")
        page = (tmp_path / "r.html").read_text(encoding="utf-8")
        assert ("carries the result" in page) == ("shows 3 times" in page) == carries
