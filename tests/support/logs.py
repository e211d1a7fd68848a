"""Helpers for the tests that read files."""

import warnings

import pytest
import torch

import torchup as tu


def rows_of(log):
    """(state, action, reward, next state or None if terminal) for each transition, as labels."""
    columns = (log.state, log.action, log.reward, log.next_state, log.terminated)
    return [
        (log.states[s], log.actions[a], r, None if end else log.states[n])
        for s, a, r, n, end in zip(*(column.tolist() for column in columns), strict=True)
    ]


def assert_same_statistics(one, other):
    assert list(one.states) == list(other.states)
    assert list(one.actions) == list(other.actions)
    assert one.marks_termination == other.marks_termination
    assert one.largest_reward == other.largest_reward
    for name in ("pair", "outcome", "count", "start_counts"):
        assert getattr(one, name).tolist() == getattr(other, name).tolist(), name
    for name in ("reward_mean", "reward_ss"):
        torch.testing.assert_close(getattr(one, name), getattr(other, name), rtol=1e-9, atol=1e-9)


def workbook(path, **sheets):
    book = pytest.importorskip("openpyxl").Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def read_both_ways(source, **options):
    """The log, after checking that pooling while reading gives its statistics."""
    log = tu.read_log(source, **options)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tu.TorchupWarning)
        assert_same_statistics(tu.read_statistics(source, **options), log.statistics())
    return log
