"""Policies as people state them: "from 50,000 miles on, replace; otherwise as today"."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchup.data.formula import Formula, columns_of
from torchup.data.labels import Labels, label_text, plain_label
from torchup.data.names import simplify
from torchup.data.other_columns import Column
from torchup.errors import InputError, TorchupWarning, first_few
from torchup.policies.forms import is_logged

Columns = Mapping[str, Any]


class Rules:
    """A policy as a list of conditions on the state. The first that holds decides.

    Args:
        rules: {formula: choice}, or such pairs. A formula names the state's columns, or `state`
            for the whole label, and under a horizon `step`. A choice is an action,
            {action: probability}, or "logged" for whatever the log's policy does there. A
            continuous action is a number or a formula, or several with commas between them.
        otherwise: the choice where no formula holds. Without one, the policy must not get there.

    >>> import torchup as tu
    >>> rules = tu.Rules({"miles >= 50000": "replace", "age > 9": "check"}, otherwise="logged")
    >>> rules.choose({"miles": [70000, 20000, 100], "age": [12, 12, 1]})
    ['replace', 'check', 'logged']
    """

    learned_on: str | None = None

    def __init__(
        self, rules: Mapping[str, Any] | Iterable[tuple[str, Any]], *, otherwise: Any = None
    ) -> None:
        pairs = list(rules.items() if isinstance(rules, Mapping) else rules)
        if not all(isinstance(each, tuple | list) and len(each) == 2 for each in pairs) or not all(
            isinstance(when, str) for when, _ in pairs
        ):
            raise InputError('Rules take {formula: action}, as in {"miles >= 50000": "replace"}.')
        self._formulas = [Formula(when) for when, _ in pairs]
        self.rules = tuple((when, choice) for when, choice in pairs)
        self.otherwise = otherwise

    def __repr__(self) -> str:
        return f"Rules({list(self.rules)}, otherwise={self.otherwise!r})"

    def __str__(self) -> str:
        lines = [f"if {when}: {choice_text(choice)}" for when, choice in self.rules]
        rest = f"{'otherwise' if lines else 'always'}: {choice_text(self.otherwise)}"
        return "\n".join(lines if self.otherwise is None else [*lines, rest])

    @property
    def names(self) -> set[str]:
        """The columns that the formulas use, in lower case and without punctuation."""
        return {simplify(name) for formula in self._formulas for name in formula.names}

    @property
    def choices(self) -> list[Any]:
        """Each rule's choice, and last `otherwise`."""
        return [*(choice for _, choice in self.rules), self.otherwise]

    def choose(self, columns: Columns) -> list[Any]:
        """The choice for each row of {name: column}; None where the rules leave it open."""
        choices = self.choices
        return [choices[i] for i in self.first_match(columns).tolist()]

    def first_match(self, columns: Columns) -> np.ndarray:
        """(N,) each row's index into `choices`."""
        n_rows, last = len(next(iter(columns.values()))), len(self.rules)
        found = np.full(n_rows, last)
        for i, formula in enumerate(self._formulas):
            surely, maybe = formula.bounds(columns)
            if (cut := (found == last) & (surely != maybe)).any():
                # Raises, and names the bin. One that an earlier rule has taken does not count.
                formula.holds({k: Column.of(k, v, n_rows)[cut] for k, v in columns.items()})
            found[(found == last) & surely] = i
        return found

    def covering(self, columns: Columns) -> np.ndarray:
        """As `first_match`, but a row that the rules leave open is an error."""
        found = self.first_match(columns)
        if self.otherwise is None and (left := int((found == len(self.rules)).sum())):
            raise InputError(
                f"No rule covers {left:,} of the {len(found):,} states. Say what happens there "
                'with --otherwise (otherwise= in Python): an action, or "logged".'
            )
        return found

    def probabilities(self, columns: Columns, actions: Labels) -> tuple[Tensor, Tensor]:
        """(N, A) probabilities, and (N,) where the choice is "logged" and they are all zero."""
        table = np.zeros((len(self.choices), len(actions)))
        logged = np.array([is_logged(each, actions) for each in self.choices])
        for row, choice, as_logged in zip(table, self.choices, logged, strict=True):
            if choice is not None and not as_logged:
                shares = choice if isinstance(choice, Mapping) else {plain_label(choice): 1.0}
                np.add.at(row, actions.indices(shares, "action in the rules"), [*shares.values()])
        found = self.covering(columns)
        return torch.from_numpy(table[found]), torch.from_numpy(logged[found])

    def warn_of_unused(self, columns: Columns) -> None:
        """Warn of each rule that decides none of these rows, and of text that none of them has."""
        used = np.bincount(self.first_match(columns), minlength=len(self.rules))
        for formula, count in zip(self._formulas, used, strict=False):
            if count:
                doubt = _absent_text(formula, columns)
            elif formula.bounds(columns)[1].any():
                doubt = "never applies: earlier rules cover all its states."
            else:
                doubt = f"matches no state. {_what_there_is(formula, columns)}"
            if doubt:
                warnings.warn(f"The rule {formula.text!r} {doubt}", TorchupWarning, stacklevel=2)

    def by_step(self, states: Labels, horizon: int | None) -> list[dict[Any, Any]]:
        """{state: choice} where a rule holds: one for all steps, unless a formula names `step`."""
        columns, steps = dict(columns_of(states)), 1
        if "step" in self.names - set(map(simplify, columns)):
            if horizon is None:
                raise InputError("A rule names the step, which needs --horizon (horizon=).")
            step = Column(torch.arange(horizon, dtype=torch.float64, device="cpu"))
            columns, steps = _each_with(columns, {"step": step})
        self.warn_of_unused(columns)
        choices, last = self.choices, len(self.rules)
        return [
            {states[state]: choices[i] for state, i in enumerate(found) if i < last}
            for found in self.first_match(columns).reshape(len(states), steps).T.tolist()
        ]


def choice_text(choice: Any) -> str:
    """An action, or several with their chances."""
    if not isinstance(choice, Mapping):
        return label_text(choice)
    return ", ".join(f"{label_text(action)} ({share:.0%})" for action, share in choice.items())


def spelled_out(policy: Any) -> Any:
    """The text "always=ACTION" as `Rules`. Any other policy stays as it is."""
    word, equals, action = policy.partition("=") if isinstance(policy, str) else ("", "", "")
    is_always = equals and word.strip().lower() == "always"
    return Rules({}, otherwise=action.strip()) if is_always else policy


def pairs_where(text: str, states: Labels, actions: Labels) -> Tensor:
    """(S, A) where a formula on the columns of the state and the action holds."""
    formula = Formula(text)
    columns, _ = _each_with(columns_of(states), columns_of(actions, "action"))
    if "step" in set(map(simplify, formula.names)) - set(map(simplify, columns)):
        raise InputError(f"{text!r} names the step, but what is forbidden is so at every step.")
    holds = formula.holds(columns)
    doubt = _absent_text(formula, columns)
    if not holds.any():
        doubt = f"matches no state and action. {_what_there_is(formula, columns)}"
    if doubt:
        warnings.warn(f"The formula {text!r} {doubt}", TorchupWarning, stacklevel=2)
    return torch.from_numpy(holds).reshape(len(states), len(actions))


def _each_with(
    outer: Mapping[str, Column], inner: Mapping[str, Column]
) -> tuple[dict[str, Column], int]:
    """Every row of `outer` with every row of `inner`, and the number of the latter."""
    sizes = [len(next(iter(each.values()))) for each in (outer, inner)]
    row = torch.arange(sizes[0] * sizes[1], device="cpu")
    joined = {name: column[row % sizes[1]] for name, column in inner.items()}
    return {name: column[row // sizes[1]] for name, column in outer.items()} | joined, sizes[1]


def _absent_text(formula: Formula, columns: Columns) -> str:
    for name, column in formula.find(columns).items():
        for text in formula.texts.get(name, ()):
            if text not in (column.as_labels().labels or ()):
                return f"names {text!r}, which {name} never is."
    return ""


def _what_there_is(formula: Formula, columns: Columns) -> str:
    found = []
    for name, column in formula.find(columns).items():
        labels = list(column.as_labels().labels or ())
        if column.labels is None:
            labels.sort(key=float)
        many = f"runs from {labels[0]} to {labels[-1]}" if len(labels) > 8 else ""
        found.append(f"{name} {many or 'is one of ' + first_few(labels, 8)}")
    return f"In the log, {'; '.join(found)}." if found else ""
