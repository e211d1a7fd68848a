"""A table's values, read at the rows of a log."""

from typing import Any

import torch
from torch import Tensor

from torchup.data.estimate import Estimate
from torchup.data.evaluated import RowValues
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
        self.state = states[log.state.to(model.device)]
        self.pair = self.state * model.n_actions + actions[log.action.to(model.device)]
        self.next_state = states[log.next_state.to(model.device)]
        self.terminated = log.terminated.to(model.device)
        self.reward = (log.reward.to(model.device) - model.reward_offset[..., None]).to(model.dtype)

    def at_pairs(self, values: Tensor) -> Tensor:
        return values.flatten(-2)[..., self.pair]

    def targets(self, continuation: Tensor) -> Tensor:
        return self.reward + torch.where(self.terminated, 0, continuation[..., self.next_state])


def row_influence(breakdown: Breakdown, estimate: Estimate, log: Transitions) -> Influence:
    """ψ = d(s,a)/n(s,a) · δ, as far as the estimator follows the pair's own observations.

    The logged policy adds d(s)/n(s) · (Q(s,a) − V(s)).
    """
    (point,), model = breakdown.points, breakdown.model
    places, table = _Places(model, log), model.table
    if table is None or not places.at_pairs(table.visits > 0)[..., log.repeats > 0].all():
        raise InputError("An influence needs the log that the model was estimated from.")
    layout, onward = model.layout, model.layout.outcomes(point.continuation)
    observed = layout.per_pair(table.frequencies * (table.reward + layout.at_outcome(onward)))
    own = breakdown.occupancy(0) * model.dynamics.own_share
    weights = places.at_pairs(safe_divide(own, table.visits))
    rows = weights * (places.targets(point.continuation) - places.at_pairs(observed))
    if point.logged:
        each = safe_divide(breakdown.state_occupancies[0], table.visits.sum(-1))[..., None]
        rows = rows + places.at_pairs(each * (point.centred_q - point.centred_v[..., None]))
    count = log.repeats.to(model.device)
    found = Influence(
        value=estimate.value, rows=rows, weights=weights, count=count, rest=estimate.std**2
    )
    return found.filled_to(estimate.std)


def row_values(breakdown: Breakdown, log: Transitions, step: Tensor) -> RowValues:
    (point,), model = breakdown.points, breakdown.model
    places, occupancy = _Places(model, log), breakdown.state_occupancies[0].clamp(min=0)
    q, policy = places.at_pairs(point.centred_q), places.at_pairs(point.policy)
    reached = occupancy[..., places.state]
    figures: dict[str, Any] = {
        "td_error": places.targets(point.continuation) - q,
        "q": q,
        "v": point.centred_v[..., places.state],
        "policy": policy,
        "weight": reached * policy / places.pair.bincount()[places.pair],
        "occupancy": reached,
        "start": breakdown.start[..., places.state].expand_as(reached),
        "total": (occupancy * ~model.terminal).sum(-1),
    }
    return RowValues(
        cell=places.state.cpu(),
        ends=(places.terminated | model.terminal[places.next_state]).cpu(),
        logged=torch.full_like(log.first, point.logged),
        discount=float(peek(point.gamma)),
        **{name: peek(values).cpu().double() for name, values in figures.items()},
    )
