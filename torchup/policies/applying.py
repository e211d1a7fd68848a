"""What a policy from a file does with rows that are no log."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from torchup.data.formula import Formula
from torchup.data.labels import Labels, bin_edges, label_text
from torchup.errors import InputError
from torchup.policies.forms import PolicyTable
from torchup.policies.rules import Rules

Columns = Mapping[str, list[Any]]


def columns_for(policy: Any) -> dict[str, bool]:
    """{name: whether it must hold numbers} of the columns that the policy uses."""
    if isinstance(policy, Rules):
        formulas = [Formula(when) for when, _ in policy.rules]
        numbers = {name for formula in formulas for name in formula.numbers}
        return {name: name in numbers for formula in formulas for name in formula.names}
    if not isinstance(policy, PolicyTable | list):
        return {name: labels is None for name, labels in policy.features.items()}
    found = {name: any(map(bin_edges, labels)) for name, labels in _parts(policy).items()}
    return found | ({"step": True} if isinstance(policy, list) else {})


def applied(
    policy: Any, columns: Columns, size: int, *, otherwise: Any = None, seed: int = 0
) -> dict[str, list[Any]]:
    """Each row's `action`. One left to chance is drawn, and comes with its `probability`."""
    if isinstance(policy, Rules):
        choices = policy.choose(columns) if policy.rules else [policy.otherwise] * size
    elif isinstance(policy, PolicyTable | list):
        choices = _looked_up(policy, columns)
    else:
        found = policy.apply(columns)
        return {name: x.tolist() if torch.is_tensor(x) else x for name, x in found.items()}
    if otherwise is None and None in choices:
        raise InputError(
            f"The policy says nothing of row {choices.index(None) + 1}, and of "
            f"{choices.count(None):,} in all. Name an action for them with --otherwise."
        )
    actions, chances = [], []
    for choice, draw in zip(choices, np.random.default_rng(seed).random(size), strict=True):
        shares = (
            choice if isinstance(choice, Mapping) else {otherwise if choice is None else choice: 1}
        )
        edges = np.cumsum([*shares.values()])
        actions.append([*shares][np.searchsorted(edges, draw * edges[-1], "right")])
        chances.append(float(shares[actions[-1]] / edges[-1]))
    return {"action": actions} | ({"probability": chances} if min(chances) < 1 else {})


def _parts(policy: PolicyTable | list[PolicyTable]) -> dict[str, Labels]:
    """The labels in each of the state's columns."""
    steps = policy if isinstance(policy, list) else [policy]
    states = [s if isinstance(s, tuple) else (s,) for each in steps for s in each]
    parts = map(Labels.ordered, zip(*states, strict=True))
    return dict(zip(steps[0].columns, parts, strict=True))


def _looked_up(policy: PolicyTable | list[PolicyTable], columns: Columns) -> list[Any]:
    steps, keys = policy if isinstance(policy, list) else [policy], []
    for name, labels in _parts(policy).items():
        bins = [(edges, label) for label in labels if (edges := bin_edges(label))]
        known: dict[Any, Any] = {}
        for cell in set(columns[name]):
            if bins and cell is not None:
                known[cell] = next((x for (low, high), x in bins if low <= cell < high), None)
            elif (index := labels.find("" if cell is None else cell)) is not None:
                known[cell] = labels[index]
        keys.append(map(known.get, columns[name]))
    states = [key if len(key) > 1 else key[0] for key in zip(*keys, strict=True)]
    if not isinstance(policy, list):
        return [*map(policy.get, states)]
    if odd := set(columns["step"]) - set(range(len(steps))):
        raise InputError(
            f"'step' is {label_text(odd.pop())} in some row. Steps count from 0, and this policy's "
            f"last is {len(steps) - 1}."
        )
    return [steps[step].get(state) for step, state in zip(columns["step"], states, strict=True)]
