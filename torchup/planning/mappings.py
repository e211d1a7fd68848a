"""Policies that name states and actions by their labels."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchup.data.labels import Labels, plain_label
from torchup.errors import InputError
from torchup.models.arguments import as_tensor
from torchup.models.model import Model
from torchup.policies.forms import ByStep, PartialPolicy, is_logged
from torchup.policies.rules import Rules, spelled_out


def never_acted_in(model: Model) -> Tensor:
    """(*batch, S)"""
    return model.terminal if model.table is None else model.table.never_acted_in


def acted_in_labels(model: Model) -> dict[int, Any]:
    """The labels, by index, of the states that some member of the batch acts in."""
    acted_in = ~never_acted_in(model).reshape(-1, model.n_states).all(0)
    return {i: model.states[i] for i in acted_in.nonzero()[:, 0].tolist()}


def acted_in_states(model: Model) -> Labels:
    return Labels(acted_in_labels(model).values(), model.states.columns)


def from_rules(model: Model, policy: Any, horizon: int | None) -> Any:
    """`Rules` as mappings by state. Any other policy stays as it is."""
    if not isinstance(policy := spelled_out(policy), Rules):
        return policy
    each = policy.by_step(acted_in_states(model), horizon)
    steps = [PartialPolicy(choices, policy.otherwise) for choices in each]
    return steps[0] if len(steps) == 1 else ByStep(steps)


def read_named(model: Model, policy: Any) -> tuple[Tensor, Tensor, Tensor]:
    """A mapping, a function or a `PartialPolicy` as (S, A) probabilities.

    Also gives the (S,) masks of the logged and the left-out states, whose rows are 0.
    """
    choices, otherwise = (
        (policy.choices, policy.otherwise) if isinstance(policy, PartialPolicy) else (policy, None)
    )
    if callable(choices):
        asked = {label: choices(label) for label in acted_in_labels(model).values()}
        choices = {label: choice for label, choice in asked.items() if choice is not None}
    if not isinstance(choices, Mapping):
        raise InputError(
            f"PartialPolicy takes a mapping or a function, not {type(choices).__name__}."
        )
    choices = model.states.with_any_lags(choices)
    remedy = "If the policy comes from another log, leave them out (--skip-unknown-states)."
    rows = np.array(model.states.indices(choices, "state in the policy", remedy), dtype=np.int64)
    # The last row stands for every state that is not named.
    table, logged = _rows(model, [*choices.values(), {} if otherwise is None else otherwise])
    row_of = np.full(model.n_states, len(rows))
    row_of[rows] = np.arange(len(rows))
    left_out = (row_of == len(rows)) & (otherwise is None)
    found = table[row_of], logged[row_of], left_out
    shares, is_logged_in, is_left_out = (torch.from_numpy(x).to(model.device) for x in found)
    return shares.to(model.dtype), is_logged_in, is_left_out


def _rows(model: Model, choices: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    """The probabilities of each choice, and whether it is "logged"."""
    logged = np.array([is_logged(each, model.actions) for each in choices])
    each_row = [{} if skip else _choice(model, x) for x, skip in zip(choices, logged, strict=True)]
    columns = model.actions.indices((a for each in each_row for a in each), "action in the policy")
    shares = [share for each in each_row for share in each.values()]
    if any(getattr(share, "requires_grad", False) for share in shares):
        raise InputError("To differentiate by a policy, pass it as one (S, A) tensor.")
    table = np.zeros((len(choices), model.n_actions))
    rows = np.repeat(np.arange(len(choices)), [len(each) for each in each_row])
    np.add.at(table, (rows, np.array(columns, dtype=np.int64)), as_tensor("policy", shares).numpy())
    return table, logged


def _choice(model: Model, given: Any) -> Mapping[Any, Any]:
    """{action: probability}, from that, from one action, or from a list of A probabilities."""
    if isinstance(given, Mapping):
        return given
    if not isinstance(given, list) and getattr(given, "ndim", 0) == 0:
        return {plain_label(given): 1.0}
    if len(given) != model.n_actions:
        raise InputError(f"A state's probabilities must be {model.n_actions}; got {len(given)}.")
    return dict(zip(model.actions, given, strict=True))
