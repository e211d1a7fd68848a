"""Formulas of columns, as in `0.1 * miles + 10 * (action == 'fix')` or `age > 60 and not smoker`.

A formula is parsed as Python and never run. A name in backticks may hold any character. Each part
of a formula has a lowest and a highest value in every row. They differ only where a column holds
bins, which is how a comparison that cuts through a bin shows.
"""

import ast
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial, reduce
from itertools import pairwise, product
from typing import Any

import numpy as np
import torch

from torchup.data.labels import Labels, bin_edges, clean_text
from torchup.data.names import BACKTICKS, match_names, quoted, unquoted
from torchup.data.other_columns import Column
from torchup.errors import InputError, TooLargeError, first_few

MAX_LENGTH, _MAX_WITH_NAMES = 500, 100_000
_TEXT_OR_NAME = re.compile(rf"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|{BACKTICKS}""")
_WORDS = re.compile(rf"(?:{_TEXT_OR_NAME.pattern})(?:, )?|(?<=\w)[^\W\d]\w*")
Span = tuple[Any, Any]
Term = Callable[[Mapping[str, Column]], Span]
_OPERATIONS: dict[type, Any] = {
    **{ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide},
    **{ast.Pow: np.power, ast.USub: np.negative, ast.UAdd: np.positive},
    **{ast.Lt: np.less, ast.LtE: np.less_equal, ast.Gt: np.greater, ast.GtE: np.greater_equal},
}
_TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0, "na": np.nan}


def columns_of(labels: Labels, kind: str = "state") -> dict[str, Column]:
    """Labels as columns with one row a label: the whole as `kind`, and each part by its name.

    Parts whose names are not known are `kind_0`, `kind_1` and so on. The whole has no lags.
    """
    whole = Column(torch.arange(len(labels), device="cpu"), labels)
    if not all(isinstance(label, tuple) for label in labels):
        return dict.fromkeys((kind, *labels.columns[:1]), whole)
    if labels.current is not None:
        distinct = Labels.ordered(labels.current)
        whole = Column(distinct.positions_of(labels.current), distinct)
    columns = {kind: whole}
    for i, part in enumerate(zip(*labels, strict=False)):
        distinct = Labels.ordered(part)
        name = labels.columns[i] if labels.columns else f"{kind}_{i}"
        columns[name] = Column(distinct.positions_of(Labels(part)), distinct)
    return columns


class Formula:
    """A parsed formula. Its methods take {name: `Column`, or (N,) numbers or labels}.

    Attributes:
        names: the columns that it uses, which `match_names` finds.
        numbers: those of them that it takes as numbers.
        texts: for each of them that is compared with quoted text, those texts.
    """

    def __init__(self, text: str) -> None:
        if len(text) > _MAX_WITH_NAMES or len(_WORDS.sub("", text)) > MAX_LENGTH:
            raise TooLargeError(
                f"A formula has at most {MAX_LENGTH} characters besides its names and texts. Add a "
                "column."
            )
        self.text = text
        self.names: list[str] = []
        self.numbers: set[str] = set()
        self.texts: dict[str, list[str]] = {}
        try:
            self._term = self._parse(_tree(text))
        except InputError:
            raise
        except (SyntaxError, ValueError, RecursionError) as error:
            hint = " Compare with ==." if re.search(r"[^=!<>]=[^=]", text) else ""
            raise InputError(f"{text!r} is not a formula.{hint}") from error

    def values(self, columns: Mapping[str, Any]) -> np.ndarray:
        """(N,) floats. A comparison is 1 or 0, and a missing number is NaN."""
        return self._exact(columns, *self._span(self._term, columns))

    def holds(self, columns: Mapping[str, Any]) -> np.ndarray:
        """(N,) booleans. It is an error if a row's bin lies on both sides of a comparison."""
        return self._exact(columns, *self.bounds(columns))

    def bounds(self, columns: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        """Where it holds for certain, and where it may. They differ where it cuts through a bin."""
        low, high = self._span(_of(_truth, self._term), columns)
        return low > 0, high > 0

    def find(self, columns: Mapping[str, Any]) -> dict[str, Column]:
        """The column that each of its `names` means."""
        keys, found = match_names(self.names, columns), {}
        for name in self.names:
            if (key := keys.get(name)) is None:
                raise InputError(
                    f"{self.text!r} names {name!r}, but can use only {first_few(columns, 30)}. Add "
                    "that column to --state or --features. Text goes in quotes, and a name with "
                    "spaces or signs in `backticks`."
                )
            found[name] = Column.of(key, columns[key], len(columns[key]))
        return found

    def _span(self, term: Term, columns: Mapping[str, Any]) -> Span:
        n_rows = len(next(iter(columns.values())))
        with np.errstate(all="ignore"):
            low, high = term(self.find(columns))
        return np.broadcast_to(low, n_rows).copy(), np.broadcast_to(high, n_rows)

    def _exact(self, columns: Mapping[str, Any], low: np.ndarray, high: np.ndarray) -> np.ndarray:
        if (open_rows := low < high).any():
            row, found = int(open_rows.argmax()), self.find(columns)
            cells = {name: c.labels[c.values[row]] for name, c in found.items() if c.labels}
            bins = ", ".join(f"{cell} of {name}" for name, cell in cells.items() if bin_edges(cell))
            raise InputError(
                f"{self.text!r} cuts through the bin {bins}. Compare with a bin's edge, by < or "
                ">=, or give --bins a cut point there."
            )
        return low

    def _parse(self, node: ast.expr) -> Term:
        match node:
            case ast.Constant(int() | float() as value) if abs(value) < 1e300:
                return lambda _: (number := np.float64(value), number)
            case ast.Name() | ast.Attribute():
                self.numbers.add(name := self._name(node))
                return lambda columns: number_spans(name, columns[name])
            case ast.UnaryOp(ast.Not(), operand):
                return _of(_negated, self._parse(operand))
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATIONS:
                return self._apply(_OPERATIONS[type(sign)], operand)
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATIONS:
                return self._apply(_OPERATIONS[type(operator)], left, right)
            case ast.Call(ast.Name("abs"), [operand], []):
                return self._apply(np.abs, operand)
            case ast.Call(ast.Name("empty"), [operand], []):
                name = self._name(operand)
                return lambda columns: _is_empty(columns[name])
            case ast.BoolOp(operator, operands):
                if any(map(_is_bare_number, operands)):
                    raise InputError(
                        f"{ast.unparse(node)!r} takes a number for a condition. Repeat the "
                        "column, as in x == 1 or x == 2, or write x in (1, 2)."
                    )
                join = _all if isinstance(operator, ast.And) else _any
                return _of(join, *map(self._parse, operands))
            case ast.Compare(left, tests, rights):
                sides = zip(tests, pairwise([left, *rights]), strict=True)
                return _of(_all, *(self._compare(test, *pair) for test, pair in sides))
        raise _not_allowed(node)

    def _compare(self, test: ast.cmpop, left: ast.expr, right: ast.expr) -> Term:
        match test, right:
            case ast.NotEq() | ast.NotIn(), _:
                opposite = ast.Eq() if isinstance(test, ast.NotEq) else ast.In()
                return _of(_negated, self._compare(opposite, left, right))
            case ast.In(), ast.Tuple(items) | ast.List(items) | ast.Set(items) if items:
                return _of(_any, *(self._compare(ast.Eq(), left, x) for x in items))
            case ast.Eq() | ast.In(), ast.Constant(str() as text):
                name, text = self._name(left), clean_text(text)
                self.texts.setdefault(name, []).append(text)
                return lambda columns: _is_label(columns[name], text)
            case ast.Eq(), _ if isinstance(left, ast.Constant) and isinstance(left.value, str):
                return self._compare(test, right, left)
            case ast.Eq(), _:
                return _of(_equal, self._parse(left), self._parse(right))
        if type(test) not in _OPERATIONS:
            raise _not_allowed(ast.Compare(left, [test], [right]))
        return self._apply(_OPERATIONS[type(test)], left, right)

    def _apply(self, operation: Any, *operands: ast.expr) -> Term:
        return _of(partial(_applied, operation), *map(self._parse, operands))

    def _name(self, node: ast.expr) -> str:
        name = ast.unparse(node)
        if not (isinstance(node, ast.Name) or all(map(str.isidentifier, name.split(".")))):
            raise _not_allowed(node)
        name = unquoted(name)
        if name not in self.names:
            self.names.append(name)
        return name


def given(text: str, known: Mapping[str, Column]) -> str | bool:
    """What is left of a condition once some columns are known, as in their first row.

    >>> given("dose == 'high' and age > 70", columns_of(Labels(["high"]), "dose"))
    'age > 70'
    """

    def left(node: ast.expr) -> ast.expr | bool:
        part = Formula(ast.unparse(node))
        keys = match_names(part.names, known)
        if len(keys) == len(part.names):
            return bool(part.holds(known)[0])
        if isinstance(node, ast.BoolOp):
            decides, parts = isinstance(node.op, ast.Or), [*map(left, node.values)]
            rest = [each for each in parts if not isinstance(each, bool)]
            if decides in parts or not rest:
                return decides in parts if decides else False not in parts
            return ast.BoolOp(node.op, rest) if rest[1:] else rest[0]
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            inner = left(node.operand)
            return not inner if isinstance(inner, bool) else ast.UnaryOp(node.op, inner)
        for name in ast.walk(node):
            if isinstance(name, ast.Name) and unquoted(name.id) in keys:
                name.id = f"({Formula(name.id).values(known)[0]})"
        return node

    Formula(text)
    found = left(_tree(text))
    return found if isinstance(found, bool) else ast.unparse(found)


def listed(text: str) -> list[str]:
    """The formulas in a text that may have several, with commas between them."""
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        if isinstance(tree := _tree(text), ast.Tuple):
            return [*map(ast.unparse, tree.elts)]
    return [text]


def _tree(text: str) -> ast.expr:
    """Python knows no backticks, so a word stands in for each such name while it parses."""
    names: dict[str, str] = {}

    def stand_in(match: re.Match) -> str:
        if match[1] is None:
            return match[0]
        names[word := f"_in_backticks_{len(names)}"] = match[0]
        return f" {word} "

    tree = ast.parse(_TEXT_OR_NAME.sub(stand_in, text).strip(), mode="eval").body
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id)
    return tree


def _is_bare_number(node: ast.expr) -> bool:
    value = node.operand if isinstance(node, ast.UnaryOp) else node
    return isinstance(value, ast.Constant) and type(value.value) in (int, float)


def _not_allowed(node: ast.expr) -> InputError:
    return InputError(
        f"A formula cannot hold {ast.unparse(node)!r}. It takes columns, numbers, + - * / **, "
        "abs(), empty(), and, or, not, and comparisons such as x >= 2 or a in ('up', 'down')."
    )


def number_spans(name: str, column: Column) -> Span:
    """(N,) the lowest and the highest number that each cell may be. Text is an error."""
    values = column.values.numpy()
    if column.labels is None:
        return values, values
    edges = [bin_edges(label) or (_as_number(name, label),) * 2 for label in column.labels]
    # The −1 of a missing value finds the last row. A bin does not hold its upper edge.
    low, high = np.array([*edges, (np.nan, np.nan)]).T
    return low[values], np.where(low < high, np.nextafter(high, -np.inf), high)[values]


def _as_number(name: str, label: object) -> float:
    try:
        return float(_TRUTHS.get(str(label).lower(), str(label)))
    except ValueError:
        raise InputError(
            f"A formula takes {name!r} as a number, but it holds {label!r}. Compare it with text "
            f"in quotes, as in {quoted(name)} == {str(label)!r}."
        ) from None


def _is_label(column: Column, text: str) -> Span:
    column = column.as_labels()
    index = column.labels.find(text) if column.labels else None
    equal = 1.0 * (column.values.numpy() == index)
    return equal, equal


def _is_empty(column: Column) -> Span:
    empty = 1.0 * (column.values.isnan() if column.labels is None else column.values < 0).numpy()
    return empty, empty


def _equal(one: Span, other: Span) -> Span:
    overlap = (one[0] <= other[1]) & (other[0] <= one[1])
    return 1.0 * (overlap & (one[0] == one[1]) & (other[0] == other[1])), 1.0 * overlap


def _truth(span: Span) -> Span:
    """Zero and a missing number are false."""
    low, high = span
    return 1.0 * ((low > 0) | (high < 0)), 1.0 * ((low < 0) | (high > 0))


def _negated(span: Span) -> Span:
    low, high = _truth(span)
    return 1 - high, 1 - low


def _joined(join: Any, *spans: Span) -> Span:
    lows, highs = zip(*map(_truth, spans), strict=True)
    return reduce(join, lows), reduce(join, highs)


_all, _any = partial(_joined, np.minimum), partial(_joined, np.maximum)


def _applied(operation: Any, *spans: Span) -> Span:
    """Every operation has its extremes at the ends of a span, or at zero."""
    points = [[lo] if lo is hi else [lo, hi, np.clip(0.0, lo, hi)] for lo, hi in spans]
    results = [1.0 * operation(*point) for point in product(*points)]
    return reduce(np.fmin, results), reduce(np.fmax, results)


def _of(function: Callable[..., Span], *terms: Term) -> Term:
    return lambda columns: function(*(term(columns) for term in terms))
