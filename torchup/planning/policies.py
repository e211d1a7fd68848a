"""The forms in which a policy may be given, as (*batch, S, A) probabilities."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchup.data.labels import plain_label
from torchup.errors import InputError
from torchup.models.arguments import as_tensor, check_shape, normalised
from torchup.models.model import Model
from torchup.numerics.safe import safe_divide
from torchup.numerics.transforms import anywhere
from torchup.planning.termination import reached_states


def is_logged(policy: Any) -> bool:
    return isinstance(policy, str) and policy == "logged"


def deterministic(model: Model, action: Tensor) -> Tensor:
    """The policy that takes these (..., S) action indices."""
    return (action[..., None] == torch.arange(model.n_actions, device=model.device)).to(model.dtype)


def tie_tolerance(score: Tensor) -> Tensor:
    """(..., 1, 1) the difference between (..., S, A) scores that rounding can explain."""
    return torch.finfo(score.dtype).eps ** 0.75 * score.abs().amax((-2, -1), keepdim=True)


def best_actions(score: Tensor, available: Tensor) -> Tensor:
    """(..., S, A) true for the available actions whose score ties with the best."""
    allowed = torch.where(available, score, -torch.inf)
    return allowed >= allowed.amax(-1, keepdim=True) - tie_tolerance(score * available)


def first_of(model: Model, actions: Tensor) -> Tensor:
    """The policy that takes the first of the actions in an (..., S, A) mask."""
    return deterministic(model, actions.byte().argmax(-1))


def greedy(model: Model, score: Tensor) -> Tensor:
    """The policy that takes the best available action; of tied ones, the first."""
    return first_of(model, best_actions(score, model.available))


def uniform(model: Model) -> Tensor:
    """All of `choices` equally."""
    allowed = choices(model).to(model.dtype)
    return allowed / allowed.sum(-1, keepdim=True)


def logged_policy(model: Model) -> Tensor:
    """The log's action frequencies; the first action in a state never acted in."""
    if model.visits is None:
        raise InputError('The policy "logged" needs a model that was estimated from a log.')
    total = model.visits.sum(-1, keepdim=True)
    return torch.where(total > 0, safe_divide(model.visits, total), uniform(model))


def as_policy(model: Model, policy: Any, start: Tensor) -> Tensor:
    """Checked probabilities, from any of these forms.

    - (*batch, S, A) probabilities, or (S,) action indices;
    - a mapping from state to action, {action: probability} or A probabilities, by label;
    - a function from a state's label to the same;
    - "logged".
    """
    if is_logged(policy):
        return logged_policy(model)
    if isinstance(policy, str):
        raise InputError(
            f'Unknown policy {policy!r}. Pass "logged", probabilities, a mapping or a function; '
            "read_policy reads a file."
        )
    if callable(policy):
        acted_in = ~_never_acted_in(model).reshape(-1, model.n_states).all(0)
        labels = (model.states[i] for i in acted_in.nonzero()[:, 0].tolist())
        policy = {label: policy(label) for label in labels}
    if isinstance(policy, Mapping):
        policy = _from_mapping(model, policy, start)
    given = as_tensor("policy", policy, model.centred_reward)
    if given.shape == (model.n_states,):
        if any(type(label) is int and label != i for i, label in enumerate(model.actions)):
            raise InputError(
                "A list of actions is ambiguous here: their labels are numbers other than their "
                "indices. Give the policy as {state: action}, or as (S, A) probabilities."
            )
        given = deterministic(model, given)
        if anywhere(given.sum(-1) == 0):
            raise InputError(f"Action indices must be whole, from 0 to {model.n_actions - 1}.")
    check_shape("policy", given, (model.n_states, model.n_actions), model.batch_shape)
    given = normalised(
        given,
        lambda row: f"The policy's probabilities in state {model.states[row % model.n_states]!r}",
    )
    return given.expand(np.broadcast_shapes(given.shape, model.centred_reward.shape))


def _never_acted_in(model: Model) -> Tensor:
    return model.terminal if model.table is None else model.table.visits.sum(-1) == 0


def choices(model: Model) -> Tensor:
    """(*batch, S, A) the available actions; in a state never acted in, only the first.

    The actions of such a state are all alike, so policy tables leave it out, and spreading over
    them would only make σ look smaller.
    """
    return model.available & (
        (model.available.cumsum(-1) == 1) | ~_never_acted_in(model)[..., None]
    )


def _choice(model: Model, given: Any) -> Mapping[Any, Any]:
    """{action: probability}, from that, from one action, or from a list of A probabilities."""
    if isinstance(given, Mapping):
        return given
    if not isinstance(given, list) and getattr(given, "ndim", 0) == 0:
        return {plain_label(given): 1.0}
    if len(given) != model.n_actions:
        raise InputError(f"A state's probabilities must be {model.n_actions}; got {len(given)}.")
    return dict(zip(model.actions, given, strict=True))


def _from_mapping(model: Model, policy: Mapping[Any, Any], start: Tensor) -> Tensor:
    remedy = "If the policy comes from another log, leave them out (--skip-unknown-states)."
    rows = model.states.indices(policy, "state in the policy", remedy)
    each_state = [_choice(model, each) for each in policy.values()]
    columns = model.actions.indices(
        (a for each in each_state for a in each), "action in the policy"
    )
    given_shares = [share for each in each_state for share in each.values()]
    if any(getattr(share, "requires_grad", False) for share in given_shares):
        raise InputError("To differentiate by a policy, pass it as one (S, A) tensor.")
    shares = as_tensor("policy", given_shares)
    table, named = np.zeros((model.n_states, model.n_actions)), np.zeros(model.n_states, bool)
    rows_of_shares = np.repeat(np.array(rows, dtype=np.int64), [len(each) for each in each_state])
    np.add.at(table, (rows_of_shares, np.array(columns, dtype=np.int64)), shares.numpy())
    named[rows] = True
    given = torch.from_numpy(table).to(model.centred_reward)
    left_out = ~torch.from_numpy(named).to(model.device)
    # Nothing is known of a state never acted in, so no choice there could matter.
    needed = left_out & ~_never_acted_in(model)
    if anywhere(needed) and anywhere(needed := needed & reached_states(model, given, start)):
        raise InputError(
            f"The policy leaves out states that it reaches: {model.states.first_few(needed)}."
        )
    filler = uniform(model) if model.visits is None else logged_policy(model)
    return torch.where(left_out[:, None], filler, given)


def by_label(model: Model, policy: Tensor) -> dict[Any, dict[Any, float]]:
    """An (S, A) policy as {state: {action: probability}}, without states never acted in."""
    if policy.ndim > 2:
        raise InputError("A batch of policies has no table by label. Index its policy tensor.")
    shown = (policy > 0) & ~_never_acted_in(model)[:, None]
    table: dict[Any, dict[Any, float]] = {}
    for (s, a), share in zip(shown.nonzero().tolist(), policy[shown].tolist(), strict=True):
        table.setdefault(model.states[s], {})[model.actions[a]] = share
    return table
