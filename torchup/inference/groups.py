"""Who is treated differently by a new policy, and what each of those groups gains."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from torchup.data.estimate import Estimate
from torchup.data.formula import columns_of
from torchup.data.influence import Influence
from torchup.data.order import Order
from torchup.data.other_columns import Column
from torchup.data.spread import estimate_of
from torchup.data.transitions import Transitions
from torchup.inference.comparison import Comparison
from torchup.inference.fit import Fit
from torchup.inference.wording import action_text, rule_lines
from torchup.policies.choices import Choices
from torchup.policies.rules import Rules
from torchup.policies.stated import named_columns, step_name

Array = np.ndarray
_CURVE_POINTS = 20


class Group(NamedTuple):
    """The logged decisions that fall under one rule, or get one action.

    Attributes:
        share, differs: their part of all decisions, and the part of them that would change.
        gain: for each episode that begins in the group; None where that cannot be told.
    """

    who: str
    action: str
    share: float
    differs: float
    gain: Estimate | None


class Curve(NamedTuple):
    """The gain over giving everyone the `baseline`, if a `share` of the cases get the `other`.

    They are those with the most to gain, going by fits that did not see them.
    """

    baseline: str
    other: str
    share: Array
    gain: Estimate
    own_share: float


def groups(result: Comparison[Any]) -> list[Group]:
    """Those of a rule, or of any policy on features with discrete actions."""
    rules, log, new = result.stated, result.rows, result.new
    if (
        log is None
        or log.continuous_actions
        or not (isinstance(rules, Rules) or isinstance(new, Fit))
    ):
        return []
    order = Order.of(log)
    after, before = (_chances(each, order) for each in (new, result.old))
    if isinstance(rules, Rules):
        member = rules.first_match(_columns(order, new.horizon))
        names = rule_lines(rules, log.actions)
    else:
        member = after.argmax(1)
        names = [("those who get", action_text(log.actions, a)) for a in range(log.n_actions)]
    mass = (order.log.repeats * (1 if order.log.weight is None else order.log.weight)).numpy()
    mass = mass * (order.step.numpy() < (new.horizon or np.inf))
    differs, terms = abs(after - before).sum(1) / 2, _terms(result, log)
    begins = member[np.arange(len(member)) - order.step.numpy()]

    def gain_of(rows: Array) -> Estimate | None:
        """Its σ grows as that of the whole gain did, by what the verdict allows for."""
        if terms is None:
            return None
        own, whole = (_mean(*terms, log, each, result.level) for each in (rows, rows | True))
        if own is None or whole is None or own.sides is None:
            return None
        factor = (result.gain.std.detach().cpu() / whole.std).nan_to_num(1, posinf=1).clamp(min=1)
        return replace(own, std=factor * own.std, sides=factor * own.sides)

    return [
        Group(
            *name,
            share=mass @ own / mass.sum(),
            differs=(mass * differs) @ own / (mass @ own),
            gain=gain_of(begins == place),
        )
        for place, name in enumerate(names)
        if mass @ (own := member == place)
    ]


def gain_curve(result: Comparison[Any]) -> Curve | None:
    """For one decision on features. The baseline is the action 0, or else the worst on average."""
    fit = result.new
    if not isinstance(fit, Fit) or fit.horizon != 1 or not fit.held_out.stacks:
        return None
    # It brings scikit-learn, which a table does without.
    from torchup.learners.stages import stage_weights

    log, task, q = fit.log, fit.task, fit.held_out.stacks[0].held_out
    if log.n_actions < 2 or task.start_rows is None or task.logging.impossible.any():
        return None
    own = np.eye(log.n_actions)[log.action.numpy()]
    # Each action's rows stand for all cases, with the weights that `always` would give them.
    every = Choices(torch.from_numpy(np.ones_like(own)), torch.zeros_like(log.first))
    ratio = stage_weights(task, every)[1] / task.start_shares
    scores = q + own * (log.reward.numpy()[:, None] - q) * ratio[:, None]
    base = log.actions.index(0) if 0 in log.actions else int(scores.mean(0).argmin())
    lead = np.where(np.arange(log.n_actions) == base, -np.inf, q - q[:, [base]])
    gained = scores[np.arange(len(log)), lead.argmax(1)] - scores[:, base]
    # Each fold has its own fit, so rows are ranked within their fold.
    mass, rank = task.mass / len(log), np.zeros(len(log))
    for fold in range(task.folds.count):
        rows = np.random.default_rng(task.seed).permutation(np.flatnonzero(task.folds.fold == fold))
        rows = rows[np.argsort(-lead[rows].max(1), kind="stable")]
        rank[rows] = mass[rows].cumsum() / mass[rows].sum()
    shares, everyone = np.linspace(0, 1, _CURVE_POINTS + 1), np.ones(len(log), bool)
    each = [
        _mean(mass * gained * (rank <= x + 1e-9), mass, log, everyone, result.level) for x in shares
    ]
    treated = 1 - mass @ fit.held_out.choices.chances.numpy()[:, base]
    gain = Estimate.stack([point for point in each if point is not None])
    other = action_text(log.actions, 1 - base) if log.n_actions == 2 else "their best other action"
    return Curve(action_text(log.actions, base), other, shares, gain, treated)


def _columns(order: Order, horizon: int | None) -> Mapping[str, Column]:
    log = order.log
    if log.has_vector_states:
        return named_columns(log, log.state) | {step_name(log): Column(order.step.double())}
    named = {name: column[log.state] for name, column in columns_of(log.states).items()}
    return ({"step": Column(order.step.double())} if horizon else {}) | named


def _chances(policy: Any, order: Order) -> Array:
    """(N, A) at the rows. What is left to the log is the row's own action."""
    log = order.log
    if isinstance(policy, Fit):
        chances, logged = policy.held_out.choices.chances, policy.held_out.choices.logged
    else:
        point, step = policy.point, order.step.clamp(max=(policy.horizon or 1) - 1)
        chances = point.criterion.steps(point.policy).detach().cpu()[step, log.state]
        logged = torch.zeros_like(log.first)
        if point.logged is not None:
            logged = point.criterion.steps(point.logged).cpu()[step, log.state]
    own = np.eye(chances.shape[1])[log.action.numpy()]
    return np.where(logged.numpy()[:, None], own, chances.numpy())


def _terms(result: Comparison[Any], log: Transitions) -> tuple[Array, Array] | None:
    """(N,) each row's part of the gain and of the starts, where an episode's gain is its own."""
    new = result.new
    if isinstance(new, Fit):
        if not new.held_out.stacks or new.task.start_rows is None:
            return None
    elif not (log.first.all() and log.terminated.all() and new.start is new.model.start):
        return None
    if result.audit.failures or any(each.applies for each in result.guards):
        return None
    gain = new.influence(log) - result.old.influence(log)
    mass = (log.repeats * log.first * (1 if log.weight is None else log.weight)).double().numpy()
    terms = (gain.count * (gain.rows + gain.starts)).detach().cpu().numpy()
    return terms + mass / mass.sum() * float(gain.value), mass / mass.sum()


def _mean(
    terms: Array, mass: Array, log: Transitions, rows: Array, level: float
) -> Estimate | None:
    """Σ terms / Σ mass over some rows, with its σ over the log's units."""
    if np.count_nonzero(mass * rows) < 2:
        return None
    value, size = terms @ rows / (mass @ rows), log.repeats * (mass @ rows)
    parts = (rows * (terms - value * mass), rows * mass)
    each, weights = (torch.from_numpy(part) / size for part in parts)
    zero = each.new_zeros(())
    found = Influence(
        value=zero + value,
        rows=each,
        weights=weights,
        errors=0 * each,
        count=log.repeats,
        rest=zero,
    )
    return estimate_of(found, log, level=level)
