"""Rules for continuous actions, whose choices are formulas: "when cold, heat by 0.5 * (20 - t)"."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from torchup.data.formula import Formula, listed
from torchup.data.transitions import Transitions
from torchup.errors import InputError
from torchup.policies.choices import Choices
from torchup.policies.forms import is_logged
from torchup.policies.rules import Columns, Rules


def action_names(log: Transitions) -> list[str]:
    """Those of the entries of a continuous action."""
    return list(log.actions.columns) or [f"action_{i}" for i in range(log.action.shape[1])]


def by_formulas(rules: Any, log: Transitions) -> Callable[[Columns], Choices]:
    """A choice is "logged", or a number or formula for each entry of the action."""
    if not isinstance(rules, Rules):
        raise InputError("This policy chooses among actions, but the log's actions are continuous.")
    names = action_names(log)
    formulas = [_parts(choice, names) for choice in rules.choices]
    is_left = np.array([each is None for each in formulas])

    def choose(columns: Columns) -> Choices:
        found = rules.covering(columns)
        actions = np.zeros((len(found), 1, len(names)))
        for rule in np.unique(found):
            for place, formula in enumerate(formulas[rule] or ()):
                actions[found == rule, 0, place] = values = formula.values(columns)[found == rule]
                if not np.isfinite(values).all():
                    raise InputError(
                        f"The action {formula.text!r} is no number in some states. Give empty "
                        "cells and zero divisors a rule of their own."
                    )
        logged = torch.from_numpy(is_left[found])
        return Choices((~logged)[:, None].double(), logged, torch.from_numpy(actions))

    return choose


def _parts(choice: Any, names: list[str]) -> list[Formula] | None:
    """None for what is left to the log, or left open."""
    if isinstance(choice, Mapping):
        raise InputError(
            "A rule for continuous actions takes no probabilities. To draw actions, pass a "
            "function that returns a torch distribution."
        )
    parts = list(choice) if isinstance(choice, tuple | list) else listed(str(choice))
    if choice is None or all(map(is_logged, parts)):
        return None
    if len(parts) != len(names):
        raise InputError(
            f"A rule needs a number or a formula for each of {', '.join(names)}, with commas "
            f"between them; got {choice!r:.60}."
        )
    return [Formula(str(part).strip()) for part in parts]
