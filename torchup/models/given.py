"""The fields of a model that the user supplies; see `Model.from_tensors` and `from_entries`."""

from dataclasses import astuple
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchup.data.labels import check_size
from torchup.data.scalars import check_whole
from torchup.errors import InputError, check_choice
from torchup.models import arguments
from torchup.models.containers import at_entries
from torchup.models.dynamics import Dynamics
from torchup.models.layout import DenseLayout, EntryLayout, sparse_layout
from torchup.models.noise import ParameterNoise
from torchup.models.table import centre_rewards
from torchup.numerics.safe import safe_divide, safe_sqrt
from torchup.numerics.transforms import anywhere, peek

# A layout, and its entries of P, R and σR.
Entries = tuple[EntryLayout, Tensor, Tensor, Tensor]
_NO_SPARSE_BATCH = 'A sparse model has no batch dimensions. Use storage="dense".'


def dense_layout_of(name: str, entries: Tensor) -> DenseLayout:
    """The layout of a (*batch, S, A, S or S + 1) tensor."""
    shape = entries.shape
    if len(shape) < 3 or shape[-1] - shape[-3] not in (0, 1) or 0 in shape:
        hint = " For (A, S, S), pass actions_first=True." if name == "p" else ""
        raise InputError(
            f"{name} must have the shape (*batch, S, A, S), or S + 1 with the last outcome "
            f"terminal; got {tuple(shape)}.{hint}"
        )
    return DenseLayout(*shape[-3:])


def from_tensors(p: Any, r: Any, reward_std: Any, storage: str) -> Entries:
    check_choice("storage", storage, ("dense", "sparse"))
    if p.is_sparse:
        n_states, n_actions, _ = astuple(dense_layout_of("p", p))
        if p.ndim > 3:
            raise InputError(_NO_SPARSE_BATCH)
        std = None if reward_std is None else at_entries(reward_std, p)
        if std is not None and reward_std.ndim < 3 and r.ndim < 3:
            std = safe_divide(std, safe_sqrt(p.values()))
        return from_entries(p.indices(), n_states, n_actions, p.values(), at_entries(r, p), std)
    p = arguments.as_tensor("p", p)
    layout: EntryLayout = dense_layout_of("p", p)
    r = arguments.as_tensor("r", r, bars=True).to(p.device)
    std = arguments.as_tensor("reward_std", 0 if reward_std is None else reward_std, p)
    given = {"r": r, "reward_std": std}
    one_reward_a_pair = all(arguments.is_per_pair(*each, p.shape) for each in given.items())
    r, std = (arguments.as_entries(*each, p.shape) for each in given.items())
    std = arguments.as_amounts("reward_std", std, p)
    if one_reward_a_pair:
        # The pair's error, spread over its outcomes so that Σ P² σR² is its square.
        std = safe_divide(std, safe_sqrt(p))
    if storage == "sparse":
        stored = peek(p != 0)
        if stored.ndim > 3:
            raise InputError(_NO_SPARSE_BATCH)
        pair, outcome = stored.flatten(0, 1).nonzero().unbind(-1)
        layout = sparse_layout(pair, outcome, *p.shape)
        p, r, std = (entries.flatten(0, 1)[pair, outcome] for entries in (p, r, std))
    return layout, p, r, std


def from_entries(
    index: Any, n_states: int, n_actions: int, p: Any, r: Any, reward_std: Any
) -> Entries:
    n_states, n_actions = check_whole("n_states", n_states), check_whole("n_actions", n_actions)
    check_size(n_states, n_actions)
    p = arguments.as_tensor("p", p)
    r = arguments.broadcast("r", arguments.as_tensor("r", r, bars=True).to(p.device), p.shape)
    std = arguments.as_amounts("reward_std", 0 if reward_std is None else reward_std, p)
    limits = {"state": n_states, "action": n_actions, "next_state": n_states + 1}
    key = torch.zeros(p.shape, dtype=torch.int64, device=p.device)
    for (name, limit), given in zip(limits.items(), index, strict=True):
        column = torch.as_tensor(
            given if isinstance(given, Tensor) else np.array(given), device=p.device
        )
        wrong_kind = column.is_floating_point() or column.ndim != 1 or column.shape != p.shape
        if wrong_kind or anywhere((column < 0) | (column >= limit)):
            raise InputError(f"{name} must hold one index from 0 to {limit - 1} for each p.")
        key = key * limit + column
    if anywhere(key[1:] <= key[:-1]):
        key, order = key.sort()
        p, r, std = p[order], r[order], std[order]
        if anywhere(key[1:] == key[:-1]):
            raise InputError("A (state, action, next_state) is listed twice. Merge the entries.")
    pair, outcome = (key // (n_states + 1)).int(), (key % (n_states + 1)).int()
    n_outcomes = n_states + anywhere(outcome == n_states)
    layout = sparse_layout(pair, outcome, n_states, n_actions, n_outcomes)
    return layout, p, r, std


def fields(
    entries: Entries, counts: Any, available: Any, start: Any, states: Any, actions: Any
) -> dict[str, Any]:
    layout, p, r, reward_std = entries
    states = arguments.as_labels("states", states, layout.n_states)
    actions = arguments.as_labels("actions", actions, layout.n_actions)
    totals = layout.per_pair(p)
    forbidden = None
    if anywhere(barred := r.isneginf()):
        forbidden = layout.per_pair((p + layout.at_pair(totals == 0)) * barred) > 0
        available = arguments.as_available(available, states, totals) & ~forbidden
        r = torch.where(barred, 0, r)
    allowed = arguments.as_available(available, states, totals)

    def describe(row: int) -> str:
        state, action = states[row // len(actions) % len(states)], actions[row % len(actions)]
        return f"The probabilities of state {state!r}, action {action!r}"

    # An unavailable action may have an empty row; it then earns nothing further.
    totals = torch.where(~allowed & (totals == 0), 1, totals)
    arguments.check_probabilities(p, totals, describe)
    p = p / layout.at_pair(totals)
    ones, zeros = torch.ones_like(totals), torch.zeros_like(totals)
    visits = None if counts is None else arguments.as_amounts("counts", counts, totals).clone()
    has_empty_row = (layout.per_pair(p) == 0).flatten(-2).any(-1)
    can_end = has_empty_row | (layout.n_outcomes > layout.n_states)
    reward, offset = centre_rewards(p * layout.at_pair(allowed), r, can_end, p.dtype)
    weight, concentration = (zeros, zeros) if visits is None else (ones, visits)
    return dict(
        states=states,
        actions=actions,
        available=allowed,
        start=arguments.as_start(start, states, totals[..., 0].detach()),
        visits=visits,
        terminal=torch.zeros_like(allowed[..., 0]),
        dynamics=Dynamics(layout, p, ones, zeros, layout.outcomes(zeros[..., 0])),
        noise=ParameterNoise(layout, p, reward, (p * reward_std) ** 2, weight, concentration),
        centred_reward=layout.per_pair(p * reward),
        reward_offset=offset,
        forbidden=forbidden,
    )
