"""Logs in pieces, and the end of a study."""

import numpy as np
import pytest
from support.logs import assert_same_statistics, rows_of

import torchup as tu
from torchup.data.streamed import PiecewiseLog, StreamedLog
from torchup.data.study_end import study_length, with_study_end_as_cut


def in_pieces(log, size=7):
    pieces = [log[start : start + size] for start in range(0, len(log), size)]
    return PiecewiseLog(lambda _: pieces, len(log))


def episodes(n_episodes, length, **columns):
    row = np.arange(n_episodes * length)
    ends = row % length == length - 1
    return tu.Transitions(
        row % 5, row % 2, row, (row + 1) % 5, terminated=ends, episode=row // length, **columns
    )


def test_a_sample_has_whole_units_in_order(monkeypatch):
    monkeypatch.setattr("torchup.data.streamed.SAMPLE_ROWS", 1200)
    log = episodes(1000, 3, unit=np.arange(3000) // 3 % 500)
    streamed = in_pieces(log, 700)
    assert isinstance(streamed, StreamedLog)
    assert_same_statistics(streamed.statistics(), log.statistics())
    sample = streamed.sample()
    assert set(sample.unit.bincount().tolist()) == {0, 6}
    assert sample.episode.bincount().tolist() == [3] * 400
    assert (sample.reward.diff() > 0).all() and sample.unit.max() > 450


def test_a_sample_of_long_episodes_has_their_beginnings(monkeypatch):
    monkeypatch.setattr("torchup.data.streamed.SAMPLE_ROWS", 20)
    sample = in_pieces(episodes(2, 50)).sample()
    assert sample.reward.tolist() == [*range(10), *range(50, 60)]


@pytest.mark.parametrize("hold", [lambda log: log, in_pieces])
def test_the_end_of_a_study_is_a_cut(hold):
    log = episodes(6, 4)
    assert study_length(hold(log)) == 4
    cut = with_study_end_as_cut(hold(log)).sample()
    assert not cut.terminated.any() and cut.truncated.tolist() == log.terminated.tolist()
    uneven = hold(log[1:])
    assert with_study_end_as_cut(uneven) is uneven

    unnamed = tu.Transitions(
        list("abab"), list("xxxy"), [1, 2, 3, 4], ["b", None, "b", None], terminated=[0, 1, 0, 1]
    )
    other = tu.Transitions(["b"], ["x"], [5], ["a"], episode=[0])
    cut = with_study_end_as_cut(hold(tu.Transitions.concatenate([unnamed, other])))
    rows = cut.sample()
    assert rows.open_ended.tolist() == [False, True, False, False, False]
    counted = rows[~rows.open_ended]
    assert [row[2:] for row in rows_of(counted)] == [(1, "b"), (3, "b"), (4, None), (5, "a")]
    assert_same_statistics(cut.statistics(), counted.statistics())
