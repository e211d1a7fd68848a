"""Rewards that are computed from columns, as in `-0.001 * mileage - 10 * (action == 'replace')`.

The formula is parsed as Python and never run. The SQL is built from its tree.
"""

import ast
from collections.abc import Callable

from torchup.errors import InputError
from torchup.io import cells
from torchup.io.database import Table
from torchup.io.limits import MAX_FORMULA_LENGTH, check_limit
from torchup.io.vocabulary import clean, protect

_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
_COMPARISONS = {
    ast.Eq: "=",
    ast.NotEq: "<>",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}


def parse(formula: str) -> ast.expr | None:
    check_limit(len(formula), MAX_FORMULA_LENGTH, "characters in a formula", "Add a column.")
    try:
        return ast.parse(formula.strip(), mode="eval").body
    except (SyntaxError, ValueError):
        return None


def names_in(formula: str | None) -> list[str]:
    """The column names that a formula may use."""
    tree = parse(formula) if isinstance(formula, str) else None
    return [node.id for node in ast.walk(tree) if isinstance(node, ast.Name)] if tree else []


class Formula:
    """A formula over one table. It reads some columns as `numbers` and some as `labels`.

    `tests` has, for each column and text that it compares, the SQL for their being equal.
    """

    def __init__(self, tree: ast.expr, table: Table, find: Callable[[str], int]) -> None:
        self._tree, self._table, self._find = tree, table, find
        self.tests: dict[tuple[int, str], str] = {}
        self.numbers: set[int] = set()
        self.sql()

    def sql(self) -> str:
        return self._number(self._tree)

    @property
    def labels(self) -> set[int]:
        return {column for column, _ in self.tests}

    @property
    def columns(self) -> set[int]:
        return self.numbers | self.labels

    def _number(self, node: ast.expr) -> str:
        match node:
            case ast.Constant(int() | float() as value) if abs(value) < 1e300:
                return f"{float(value)!r}::DOUBLE"
            case ast.Name(name):
                self.numbers.add(column := self._find(name))
                return f"number{column}"
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                return f"({'-' * isinstance(sign, ast.USub)}{self._number(operand)})"
            case ast.BinOp(left, operator, right) if type(operator) in _ARITHMETIC:
                return f"({self._number(left)} {_ARITHMETIC[type(operator)]} {self._number(right)})"
            case ast.Call(ast.Name("abs"), [operand], []):
                return f"abs({self._number(operand)})"
            case ast.Compare(
                ast.Name(name), [ast.Eq() | ast.NotEq() as test], [ast.Constant(str() as text)]
            ):
                column = self._find(name)
                label = cells.plain(cells.label(self._table, column))
                # The file may hold the text as torchup writes it for a spreadsheet.
                forms = (clean(form, protected=False) for form in (text, protect(text)))
                equal = f"{label} IN ({', '.join(map(self._table.database.bind, forms))})"
                self.tests[column, text] = equal
                return f"({'NOT ' * isinstance(test, ast.NotEq)}{equal})::DOUBLE"
            case ast.Compare(left, [test], [right]) if type(test) in _COMPARISONS:
                sides = self._number(left), self._number(right)
                return f"({sides[0]} {_COMPARISONS[type(test)]} {sides[1]})::DOUBLE"
        raise InputError(
            f"A reward formula cannot hold {ast.unparse(node)!r}. It takes columns, numbers, "
            "+ - * / **, abs(), and comparisons, which count as 1 or 0."
        )
