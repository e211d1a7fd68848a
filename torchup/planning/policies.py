"""The forms in which a policy may be given, as (*batch, S, A) probabilities."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchup.errors import InputError, TorchupWarning
from torchup.models.arguments import as_tensor, check_shape, normalised
from torchup.models.model import Model
from torchup.numerics.safe import safe_divide
from torchup.numerics.transforms import anywhere
from torchup.planning.mappings import from_rules, never_acted_in, read_named
from torchup.planning.termination import next_states, reached_states
from torchup.policies.forms import ByStep, PartialPolicy, PolicyTable, is_logged


class ResolvedPolicy(NamedTuple):
    """A checked policy, which any model with the same states and actions takes.

    Attributes:
        table: (*batch, S, A) probabilities.
        logged: (*batch, S), true where they are the log's frequencies; None for nowhere.
        by_step: whether both have the step in front.
    """

    table: Tensor
    logged: Tensor | None = None
    by_step: bool = False


def deterministic(model: Model, action: Tensor) -> Tensor:
    """The policy that takes these (..., S) action indices."""
    return (action[..., None] == torch.arange(model.n_actions, device=model.device)).to(model.dtype)


def tie_tolerance(size: Tensor) -> Tensor:
    """The difference that rounding can explain between numbers of this size."""
    return torch.finfo(size.dtype).eps ** 0.75 * size.abs()


def best_actions(score: Tensor, available: Tensor, size: Tensor | None = None) -> Tensor:
    """(..., S, A) true for the available actions whose score ties with the best of their state.

    `size` is that of the terms in a state's scores, as (..., S, 1), where they may cancel.
    """
    allowed = torch.where(available, score, -torch.inf)
    best = allowed.amax(-1, keepdim=True)
    return allowed >= best - tie_tolerance(best if size is None else best.abs().maximum(size))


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
    """The checked (*batch, S, A) probabilities of a policy in any form that `evaluate` takes."""
    return resolve_policy(model, policy, start).table


def resolve_policy(
    model: Model, policy: Any, start: Tensor, horizon: int | None = None
) -> ResolvedPolicy:
    """The same with its logged states; under a `horizon`, with the step in front."""
    policy = from_rules(model, policy, horizon)
    if (steps := _steps_of(model, policy, horizon)) is None:
        table, logged, left_out = _one_step(model, policy)
        if horizon:
            _warn_if_steps_are_meant(model, table, horizon)
            table, logged, left_out = (
                x.expand(horizon, *x.shape) for x in (table, logged, left_out)
            )
    else:
        parts = zip(*(_one_step(model, each) for each in steps), strict=True)
        table, logged, left_out = (torch.stack(torch.broadcast_tensors(*each)) for each in parts)
    if anywhere(left_out):
        _check_never_reached(model, table, left_out, start, horizon)
    return ResolvedPolicy(table, logged if anywhere(logged) else None, horizon is not None)


def _steps_of(model: Model, policy: Any, horizon: int | None) -> list[Any] | None:
    """The policy of each step, if it depends on the step."""
    if isinstance(policy, ResolvedPolicy) and policy.by_step:
        masks = [None] * len(policy.table) if policy.logged is None else policy.logged
        steps: list[Any] = [ResolvedPolicy(*each) for each in zip(policy.table, masks, strict=True)]
    elif not isinstance(policy, ByStep):
        return None
    elif getattr(policy.policies, "ndim", 0) >= 3:
        steps = list(as_tensor("policy", policy.policies, model.centred_reward).unbind(-3))
    elif isinstance(policy.policies, str | Mapping) or not hasattr(policy.policies, "__len__"):
        raise InputError("ByStep takes a list with one policy for each step, or (H, S, A) numbers.")
    else:
        steps = list(policy.policies)
    if horizon != len(steps):
        raise InputError(
            f"The policy depends on the step and has {len(steps):,} steps, so it needs that "
            f"horizon; got {horizon}."
        )
    return steps


def _warn_if_steps_are_meant(model: Model, table: Tensor, horizon: int) -> None:
    if table.ndim > model.centred_reward.ndim and table.shape[-3] == horizon:
        warnings.warn(
            f"The policy is taken as a batch of {horizon:,} policies. If it is one policy that "
            "depends on the step, pass ByStep(policy).",
            TorchupWarning,
            stacklevel=4,
        )


def _one_step(model: Model, policy: Any) -> tuple[Tensor, Tensor, Tensor]:
    """Probabilities, and the masks of the logged and the left-out states."""
    policy = from_rules(model, policy, None)
    logged = left_out = torch.zeros_like(model.terminal)
    if is_logged(policy):
        return logged_policy(model), ~logged, left_out
    if isinstance(policy, str):
        raise InputError(
            f'Unknown policy {policy!r}. Pass "logged", probabilities, a mapping or a function; '
            "read_policy reads a file."
        )
    if isinstance(policy, ResolvedPolicy):
        policy, logged = policy.table, logged if policy.logged is None else policy.logged
    elif callable(policy) or isinstance(policy, Mapping | PartialPolicy):
        policy, logged, left_out = read_named(model, policy)
    given = as_tensor("policy", policy, model.centred_reward)
    if anywhere(logged | left_out):
        guessed = model.visits is None and not anywhere(logged)
        filler = uniform(model) if guessed else logged_policy(model)
        given = torch.where((logged | left_out)[..., None], filler, given)
    table = _checked(model, given)
    return table, logged.expand(table.shape[:-1]), left_out.expand(table.shape[:-1])


def _checked(model: Model, given: Tensor) -> Tensor:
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


def _check_never_reached(
    model: Model, table: Tensor, left_out: Tensor, start: Tensor, horizon: int | None
) -> None:
    # Nothing is known of a state never acted in, so no choice there could matter.
    needed = left_out & ~never_acted_in(model)
    if not anywhere(needed):
        return
    table, when = table * ~left_out[..., None], ""
    if horizon is None:
        missing = needed & reached_states(model, table, start)
    else:
        reached = start > 0
        for step in range(horizon):
            missing, when = needed[step] & reached, f" at step {step}"
            if anywhere(missing):
                break
            reached = next_states(model, table[step], reached)
    if anywhere(missing):
        raise InputError(
            f"The policy leaves out states that it reaches{when}: "
            f"{model.states.first_few(missing)}. Name what covers them: --otherwise logged, or "
            'PartialPolicy(policy, otherwise="logged") in Python.'
        )


def choices(model: Model) -> Tensor:
    """(*batch, S, A) the available actions; in a state never acted in, only the first.

    The actions of such a state are all alike, so policy tables leave it out, and spreading over
    them would only make σ look smaller.
    """
    if not anywhere(idle := never_acted_in(model)):
        return model.available
    return model.available & ((model.available.cumsum(-1) == 1) | ~idle[..., None])


def by_label(model: Model, policy: Tensor) -> dict[Any, dict[Any, float]]:
    """An (S, A) policy as {state: {action: probability}}, without states never acted in."""
    if policy.ndim > 2:
        raise InputError("A batch of policies has no table by label. Index its policy tensor.")
    shown = (policy > 0) & ~never_acted_in(model)[:, None]
    table = PolicyTable()
    table.columns = model.states.columns
    for (s, a), share in zip(shown.nonzero().tolist(), policy[shown].tolist(), strict=True):
        table.setdefault(model.states[s], {})[model.actions[a]] = share
    return table
