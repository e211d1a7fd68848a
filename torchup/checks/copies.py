"""Copies of a model for the checks: smaller, stored differently, or with other rewards."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchup.data.labels import Labels
from torchup.data.statistics import Statistics
from torchup.models.estimation import estimate
from torchup.models.model import Model
from torchup.numerics.safe import safe_divide, safe_sqrt
from torchup.planning.evaluation import evaluate
from torchup.planning.policies import uniform


def copy_of(
    model: Model, n_states: int, gamma: float, storage: str = "dense", reward_scale: float = 1
) -> Model:
    """The model in float64, on its most visited states.

    Leaving them ends the episode and pays the value of the state left for. Without that, a part
    that holds no rewards would pass every check with zeros.
    """
    parting = torch.zeros_like(model.start, dtype=torch.float64)
    if n_states < model.n_states:
        parting = gamma * evaluate(model, uniform(model), gamma=gamma).v.double()
    if model.table is None:
        return _copy_given(model, n_states, parting, storage, reward_scale)
    statistics = _statistics(model)
    kept = _busiest(statistics.visits.sum(-1), n_states)
    new_index = kept.new_full((model.n_states + 1,), len(kept))
    new_index[kept] = torch.arange(len(kept), device=kept.device)
    state = new_index[statistics.state]
    inside = state < len(kept)
    paid = pad(parting.to(kept.device), (0, 1)) * (new_index == len(kept))
    reward = statistics.reward_mean + paid[statistics.outcome]
    smaller = Statistics.from_entries(
        state=state[inside],
        action=statistics.action[inside],
        outcome=new_index[statistics.outcome][inside],
        count=statistics.count[inside],
        reward_mean=reward[inside] * reward_scale,
        reward_ss=statistics.reward_ss[inside] * reward_scale**2,
        states=Labels(model.states[i] for i in kept.tolist()),
        actions=model.actions,
        largest_reward=statistics.largest_reward,
    )
    return estimate(
        smaller, model.estimator, dead_ends=model.dead_ends, storage=storage, device=model.device
    )


def _busiest(visits: Tensor, n_states: int) -> Tensor:
    return visits.argsort(descending=True, stable=True)[:n_states].sort().values


def _statistics(model: Model) -> Statistics:
    if model.statistics is not None:
        return model.statistics
    table = model.table
    assert table is not None
    seen = table.count > 0
    state, action, outcome = seen.nonzero().unbind(-1)
    return Statistics.from_entries(
        state=state,
        action=action,
        outcome=outcome,
        count=table.count[seen],
        reward_mean=table.reward[seen] + table.reward_offset,
        reward_ss=table.reward_ss[seen],
        states=model.states,
        actions=model.actions,
    )


def _copy_given(
    model: Model, n_states: int, parting: Tensor, storage: str, reward_scale: float
) -> Model:
    p, r = (tensor.double() for tensor in model.tensors())
    std = safe_divide(safe_sqrt(model.layout.to_dense(model.noise.reward_noise)), p)
    if n_states < model.n_states:
        p, r, std = (tensor[:n_states] for tensor in (p, r, std))
        leaving = p[..., n_states:].sum(-1, keepdim=True)
        paid = (p * (r + model.layout.outcomes(parting)))[..., n_states:].sum(-1, keepdim=True)
        r = torch.cat([r[..., :n_states], safe_divide(paid, leaving)], -1)
        p, std = torch.cat([p[..., :n_states], leaving], -1), std[..., : n_states + 1]
    return Model.from_tensors(
        p,
        r * reward_scale,
        counts=None if model.visits is None else model.visits[:n_states],
        reward_std=std,
        available=model.available[:n_states],
        storage=storage,
        actions_first=False,
    )
