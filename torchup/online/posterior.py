"""The dense Dirichlet model of a batch of agents, kept up to date one row at a time."""

from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor

from torchup.data.labels import Labels
from torchup.models.dirichlet import Dirichlet
from torchup.models.dynamics import Dynamics
from torchup.models.layout import DenseLayout
from torchup.models.model import Model
from torchup.models.noise import ParameterNoise
from torchup.models.table import CountTable


def fit(
    slots: Iterable[Tensor], estimator: Dirichlet, n_outcomes: int, dtype: torch.dtype
) -> ParameterNoise:
    """The posterior, from the (N, S, A, K) tables of an `Experience`."""
    outcome, *moments = slots
    trials, n_states, n_actions, _ = outcome.shape
    shape = trials, n_states, n_actions, n_outcomes
    count, mean, ss = (x.new_zeros(shape).scatter_add_(-1, outcome, x).to(dtype) for x in moments)
    nothing = count.new_zeros(trials)
    table = CountTable(
        layout=DenseLayout(*shape[1:]),
        tally=count,
        reward=mean,
        reward_ss=ss,
        reward_offset=nothing,
        largest_reward=nothing,
        possible=count.new_ones((trials, n_outcomes), dtype=torch.bool),
        live=count.new_ones((trials, n_states), dtype=torch.bool),
    )
    return estimator.fit(table).noise


def with_rows(posterior: ParameterNoise, rows: Tensor, fitted: ParameterNoise) -> ParameterNoise:
    """Overwrite one pair of each trial. Pairs are independent, so the others stay as they are."""
    for name in ("frequencies", "reward", "reward_scatter", "concentration"):
        table, new = (getattr(each, name).flatten(0, 2) for each in (posterior, fitted))
        table.index_copy_(0, rows, new)
    # The same tensors, without the sums that the old object has cached.
    return replace(posterior)


def as_model(posterior: ParameterNoise) -> Model:
    """The engine's batched model, without copies or checks."""
    p, ones, zeros = posterior.frequencies, posterior.weight, torch.zeros_like(posterior.weight)
    _, n_states, n_actions, _ = p.shape
    return Model(
        states=Labels(range(n_states)),
        actions=Labels(range(n_actions)),
        available=ones.bool(),
        start=ones[..., 0] / n_states,
        visits=None,
        terminal=zeros[..., 0].bool(),
        dynamics=Dynamics(posterior.layout, p, ones, zeros, torch.zeros_like(p[:, 0, 0])),
        noise=posterior,
        centred_reward=(p * posterior.reward).sum(-1),
        reward_offset=zeros[:, 0, 0],
    )
