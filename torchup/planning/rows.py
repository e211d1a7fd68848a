"""A table's values, read at the rows of a log."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchup.data.estimate import Estimate
from torchup.data.evaluated import RowValues
from torchup.data.influence import Influence
from torchup.data.reweighting import in_pairs, in_starts, in_states
from torchup.data.transitions import Transitions
from torchup.errors import InputError
from torchup.models.model import Model
from torchup.numerics.safe import safe_divide
from torchup.numerics.transforms import peek
from torchup.planning.breakdown import Breakdown
from torchup.propagation.fixed_point import FixedPoint


class _Places:
    """Where the rows of a log stand in a model."""

    def __init__(self, model: Model, log: Transitions) -> None:
        if not isinstance(log, Transitions) or log.has_vector_states:
            raise InputError("A table needs the Transitions that its model was estimated from.")
        states, actions = (
            own.positions_of(given).to(model.device)
            for own, given in ((model.states, log.states), (model.actions, log.actions))
        )
        self.state = states.index_select(0, log.state.to(model.device))
        self.action = actions.index_select(0, log.action.to(model.device))
        self.pair = self.state * model.n_actions + self.action
        self.next_state = states.index_select(0, log.next_state.to(model.device))
        self.terminated = log.terminated.to(model.device)
        self.reward = (log.reward.to(model.device) - model.reward_offset[..., None]).to(model.dtype)

    def at_pairs(self, values: Tensor) -> Tensor:
        return values.flatten(-2).index_select(-1, self.pair)

    def targets(self, onward: Tensor) -> Tensor:
        """g, from the discounted value of each row's next state."""
        return self.reward + torch.where(self.terminated, 0, onward)


def _observed_backup(model: Model, continuation: Tensor) -> Tensor:
    """(..., S, A) the mean of each pair's own targets, without the estimator's prior."""
    layout, table = model.layout, model.table
    assert table is not None
    targets = table.reward + layout.at_outcome(layout.outcomes(continuation))
    return layout.per_pair(table.frequencies * targets)


def row_influence(breakdown: Breakdown, estimate: Estimate, log: Transitions) -> Influence:
    """ψ = d(s,a)/n(s,a) · δ, as far as the estimator follows the pair's own observations.

    The logged policy adds d(s)/n(s) · (Q(s,a) − V(s)). Under a horizon, a row informs every step,
    so both are sums over the steps. A model of reweighted rows is not that of the logged policy,
    which keeps the rows' own mix, so there the value is corrected by Σ ψ.
    """
    (point,), model = breakdown.points, breakdown.model
    places, table, count = _Places(model, log), model.table, log.counted.to(model.device)
    if table is None or (places.at_pairs(table.visits == 0) & (count > 0)).any():
        raise InputError("An influence needs the log that the model was estimated from.")
    steps, zero = point.criterion.steps, estimate.std.new_zeros(())
    share, rows, weights = safe_divide(model.dynamics.own_share, table.visits), zero, zero
    reweighted, own, sampled = _relative_weights(log, model)
    logged = steps(point.logged) if reweighted and point.logged is not None else None
    occupancies, continuations = steps(breakdown.occupancy_by_step(0)), steps(point.continuation)
    for t, (d, x) in enumerate(zip(occupancies, continuations, strict=True)):
        weight = places.at_pairs(d * share)
        if reweighted:
            weight = weight * (
                own if logged is None else own.where(~logged[t][..., places.state], sampled)
            )
        observed = places.at_pairs(_observed_backup(model, x))
        rows = rows + weight * (places.targets(x.index_select(-1, places.next_state)) - observed)
        weights = weights + weight
    errors = safe_divide(rows, weights)
    if (exposure := point.logged_exposure(breakdown.state_occupancies[0])) is not None:
        exposure = safe_divide(exposure, table.visits.sum(-1, keepdim=True))
        rows = rows + sampled * places.at_pairs(exposure)
    found = Influence(
        value=estimate.value + (0 if logged is None else (count * rows).sum(-1)),
        rows=rows,
        weights=weights,
        errors=errors,
        starts=_start_terms(breakdown, places, log),
        count=count,
        rest=estimate.std**2,
        cell=places.pair,
    )
    return found.filled_to(estimate.std)


def row_advantages(breakdown: Breakdown, usual: FixedPoint, log: Transitions) -> Tensor:
    """(N,) w (r + γ V(s′) − V(s)), with another policy's V. They sum to the gain over that one."""
    model, steps = breakdown.model, usual.criterion.steps
    places, rows = _Places(model, log), usual.gamma.new_zeros(())
    assert model.table is not None
    share, gain = safe_divide(model.dynamics.own_share, model.table.visits), usual.values.gain
    each = breakdown.occupancy_by_step(0), usual.continuation, usual.centred_v
    for d, x, v in zip(*map(steps, each), strict=True):
        error = places.targets(x[places.next_state]) - v[places.state]
        rows = rows + places.at_pairs(d * share) * (error if gain is None else error - gain)
    return rows * _relative_weights(log, model)[1]


def _relative_weights(log: Transitions, model: Model) -> tuple[bool, Tensor, Tensor]:
    """Whether rows are reweighted, and their (N,) weights in their pair and in their state."""
    own, ones = in_pairs(log), log.reward.new_ones(len(log))
    where: dict[str, Any] = {"device": model.device, "dtype": model.dtype}
    of_pair, of_state = ones if own is None else own, ones * in_states(log)
    return own is not None or log.weight is not None, of_pair.to(**where), of_state.to(**where)


def _start_terms(breakdown: Breakdown, places: _Places, log: Transitions) -> Tensor | float:
    """(V(s₀) − J)/N for each of the N rows that the start was counted from."""
    if not (counted := breakdown.counted_starts):
        return 0.0
    assert breakdown.model.statistics is not None
    values, begins = breakdown.start_values, log.first * in_starts(log)
    if not breakdown.model.statistics.start_counts.any():
        begins = torch.ones_like(begins)
    centred = values - (breakdown.start * values).sum(-1, keepdim=True)
    return centred.index_select(-1, places.state) * begins.to(values) / counted


def row_values(breakdown: Breakdown, log: Transitions, step: Tensor) -> list[RowValues]:
    """Under a horizon H, a row has the values of its step modulo H, and from H on no weight."""
    (point,), model = breakdown.points, breakdown.model
    places, criterion = _Places(model, log), point.criterion
    length, n_states = criterion.horizon or 1, model.n_states
    step = step.to(model.device) if criterion.horizon else places.state.new_zeros(())
    own_step, counts = step % length, step < length
    cell = torch.where(counts, step, length + own_step) * n_states + places.state

    def at(values: Tensor, place: Tensor, rank: int = 1) -> Tensor:
        by_step = criterion.steps(values).flatten(-rank).movedim(0, -2)
        place = place if length == 1 else own_step * by_step.shape[-1] + place
        return by_step.flatten(-2).index_select(-1, place)

    def shares(weight: Tensor, group: Tensor) -> Tensor:
        return safe_divide(weight, group.bincount(weight).index_select(0, group))

    occupancy = breakdown.state_occupancies[0].clamp(min=0)
    q, policy = (at(each, places.pair, 2) for each in (point.centred_q, point.policy))
    v, reached = at(point.centred_v, places.state), at(occupancy, places.state) * counts
    targets = places.targets(at(point.continuation, places.next_state))
    ends = places.terminated | model.terminal.index_select(-1, places.next_state)
    starts = step == 0
    if (gain := point.values.gain) is not None:
        targets, ends = targets - gain[..., None], torch.zeros_like(ends)
        starts = ends
    elif criterion.horizon:
        ends = ends | (own_step == length - 1)
    logged = torch.zeros_like(ends) if point.logged is None else at(point.logged, places.state)
    _, own, sampled = _relative_weights(log, model)
    of_pair = policy * shares(own, cell * model.n_actions + places.action)
    # The prior shifts δ by another amount at each step, which a test would take for a clock.
    observed = criterion.each_step(lambda x: _observed_backup(model, x), point.continuation)
    by_row = {
        "ends": ends,
        "error": targets - torch.where(logged, v, q),
        "surprise": targets - at(observed, places.pair, 2),
        "v": v,
        "policy": policy,
        "logged": logged,
        "weight": reached * torch.where(logged, shares(sampled, cell), of_pair),
        "start": breakdown.start.index_select(-1, places.state) * starts,
        "start_term": _start_terms(breakdown, places, log) + 0 * v,
    }
    # In float32, the level would swallow the digits of a gain.
    value = point.centred_return(breakdown.start).double() + point.return_level.double()
    total = (criterion.total(occupancy) * ~model.terminal).sum(-1).expand(value.shape)

    def array(values: Tensor) -> Any:
        plain = peek(values).cpu()
        return (plain.double() if plain.is_floating_point() else plain).numpy()

    arrays = {name: array(each.expand(*value.shape, len(log))) for name, each in by_row.items()}
    return [
        RowValues(
            value=float(peek(value)[member]),
            total=float(peek(total)[member]),
            cell=array(cell),
            discount=float(peek(point.gamma)),
            **{name: each[member] for name, each in arrays.items()},
        )
        for member in np.ndindex(*value.shape)
    ]
