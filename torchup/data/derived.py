"""Columns that a user names or computes from a log's other columns, and logs made from a log."""

import keyword
import re
from collections.abc import Callable

import torch
from torch import Tensor

from torchup.data.formula import Formula, simplify
from torchup.data.other_columns import Column
from torchup.data.piecewise import PiecewiseLog
from torchup.data.streamed import StreamedLog
from torchup.data.transitions import Transitions
from torchup.errors import InputError, first_few

# Names such as "side effects", "cost-usd" and "cost/week" are no formulas.
_OPERATOR = re.compile(r"[<>*+]|[=!]=|\s[-/]\s|^\s*-|\sin\s*[(\[]")


def is_formula(text: str) -> bool:
    return _OPERATOR.search(text) is not None


def columns_behind(text: str) -> list[str]:
    """The column of this name, or those of this formula."""
    return Formula(text).names if is_formula(text) else [text.strip()]


def column_of(text: str, log: Transitions) -> Column:
    """One of the log's `other_columns`, or a formula of them."""
    others = log.other_columns
    by_name = {simplify(name): column for name, column in others.items()}
    for name in columns_behind(text):
        if simplify(name) not in by_name:
            has = f"has {first_few(others, 30)}" if others else "has none"
            raise InputError(
                f"{name!r} is not among the log's other columns: it {has}. Pass it as keep= to "
                "read_log, or in other_columns= to Transitions."
            )
    if is_formula(text):
        return Column(torch.from_numpy(Formula(text).values(others)))
    return others.get(text) or by_name[simplify(text)]


def numbers_of(text: str, log: Transitions) -> Tensor:
    """(N,) the same as finite numbers. Yes and no count as 1 and 0."""
    name = re.sub(r"\W", "_", text.strip())
    name = name if name.isidentifier() and not keyword.iskeyword(name) else f"_{name}"
    values = torch.from_numpy(Formula(name).values({name: column_of(text, log)}))
    if missing := int((~values.isfinite()).sum()):
        raise InputError(
            f"{text!r} is empty or not finite in {missing:,} row(s), but an outcome needs a number "
            "in every row. Fill them in, with 0 if nothing happened."
        )
    return values


def transformed(log: StreamedLog, change: Callable[[Transitions], Transitions]) -> StreamedLog:
    """The log with a change made to every piece. The change may drop rows."""
    if isinstance(log, Transitions):
        return change(log)
    read = log.read if isinstance(log, PiecewiseLog) else lambda _: log.pieces()
    n_rows = sum(len(change(piece)) for piece in log.pieces())
    return PiecewiseLog(lambda others: filter(len, map(change, read(others))), n_rows)
