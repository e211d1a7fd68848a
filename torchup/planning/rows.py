"""A table's values, read at the rows of a log."""

from typing import Any

import torch
from torch import Tensor

from torchup.data.estimate import Estimate
from torchup.data.evaluated import Approximation, RowValues
from torchup.data.influence import Influence
from torchup.data.transitions import Transitions
from torchup.errors import InputError
from torchup.models.model import Model
from torchup.numerics.safe import safe_divide
from torchup.numerics.transforms import peek
from torchup.planning.breakdown import Breakdown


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
    so both are sums over the steps.
    """
    (point,), model = breakdown.points, breakdown.model
    places, table, count = _Places(model, log), model.table, log.counted.to(model.device)
    if table is None or (places.at_pairs(table.visits == 0) & (count > 0)).any():
        raise InputError("An influence needs the log that the model was estimated from.")
    steps = point.criterion.steps
    share, rows = safe_divide(model.dynamics.own_share, table.visits), estimate.std.new_zeros(())
    for d, x in zip(steps(breakdown.occupancy_by_step(0)), steps(point.continuation), strict=True):
        observed = places.at_pairs(_observed_backup(model, x))
        rows = rows + places.at_pairs(d * share) * (
            places.targets(x.index_select(-1, places.next_state)) - observed
        )
    if (exposure := point.logged_exposure(breakdown.state_occupancies[0])) is not None:
        rows = rows + places.at_pairs(safe_divide(exposure, table.visits.sum(-1, keepdim=True)))
    found = Influence(
        value=estimate.value,
        rows=rows,
        weights=places.at_pairs(breakdown.occupancy(0) * share),
        count=count,
        rest=estimate.std**2,
    )
    return found.filled_to(estimate.std)


def row_values(breakdown: Breakdown, log: Transitions, step: Tensor) -> RowValues:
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

    occupancy = breakdown.state_occupancies[0].clamp(min=0)
    q, policy = (at(each, places.pair, 2) for each in (point.centred_q, point.policy))
    reached = at(occupancy, places.state) * counts
    td_error = places.targets(at(point.continuation, places.next_state)) - q
    ends = places.terminated | model.terminal.index_select(-1, places.next_state)
    starts = step == 0
    if (gain := point.values.gain) is not None:
        td_error, ends = td_error - gain[..., None], torch.zeros_like(ends)
        starts = ends
    elif criterion.horizon:
        ends = ends | (own_step == length - 1)
    alike = cell * model.n_actions + places.action
    figures: dict[str, Any] = {
        "td_error": td_error,
        "q": q,
        "v": at(point.centred_v, places.state),
        "policy": policy,
        "weight": reached * policy / alike.bincount().index_select(0, alike),
        "occupancy": reached,
        "start": (breakdown.start.index_select(-1, places.state) * starts).expand_as(reached),
        "total": (criterion.total(occupancy) * ~model.terminal).sum(-1),
    }
    logged = torch.zeros_like(ends) if point.logged is None else at(point.logged, places.state)
    approximation = None
    if criterion.horizon and model.table is not None:
        # The prior shifts δ by another amount at each step, which a test would take for a clock.
        observed = criterion.each_step(lambda x: _observed_backup(model, x), point.continuation)
        surprise = td_error + q - at(observed, places.pair, 2)
        approximation = Approximation(0.0, peek(surprise).cpu().double().numpy(), 0.0)
    return RowValues(
        approximation=approximation,
        cell=cell.cpu(),
        ends=ends.cpu(),
        logged=logged.cpu(),
        discount=float(peek(point.gamma)),
        **{name: peek(values).cpu().double() for name, values in figures.items()},
    )
