"""Columns that a user names or computes from a log's other columns."""

import re

import torch
from torch import Tensor

from torchup.data.formula import Formula
from torchup.data.names import BACKTICKS, match_names, quoted, unquoted
from torchup.data.other_columns import Column
from torchup.data.transitions import Transitions
from torchup.errors import InputError, first_few

# Names such as "side effects", "cost-usd" and "cost/week" are no formulas.
_OPERATOR = re.compile(r"[<>*+]|[=!]=|\s[-/]\s|^\s*-|\sin\s*[(\[]")


def is_formula(text: str) -> bool:
    """A name that looks like a formula, such as `age 65+`, does not parse as one."""
    if not _OPERATOR.search(re.sub(BACKTICKS, "x", text)):
        return False
    return not re.search(r"[+*]\s*$|^\s*[<>]", text)


def columns_behind(text: str) -> list[str]:
    """The column of this name, or those of this formula."""
    return Formula(text).names if is_formula(text) else [unquoted(text.strip())]


def column_of(text: str, log: Transitions) -> Column:
    """One of the log's `other_columns`, or a formula of them."""
    others = log.other_columns
    if text in others:
        return others[text]
    found = match_names(names := columns_behind(text), others)
    for name in names:
        if name not in found:
            has = f"has {first_few(others, 30)}" if others else "has none"
            raise InputError(
                f"{name!r} is not among the log's other columns: it {has}. Pass it as keep= to "
                "read_log, or in other_columns= to Transitions."
            )
    if is_formula(text):
        return Column(torch.from_numpy(Formula(text).values(others)))
    return others[found[names[0]]]


def numbers_of(text: str, log: Transitions) -> Tensor:
    """(N,) the same as finite numbers. Yes and no count as 1 and 0."""
    values = torch.from_numpy(Formula(quoted(text)).values({text: column_of(text, log)}))
    if missing := int((~values.isfinite()).sum()):
        raise InputError(
            f"{text!r} is empty or not finite in {missing:,} row(s), but an outcome needs a number "
            "in every row. Fill them in, with 0 if nothing happened."
        )
    return values
