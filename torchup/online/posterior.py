"""The Dirichlet model of a batch of agents, kept up to date one row at a time."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from torchup.data.labels import Labels
from torchup.models.dirichlet import Dirichlet
from torchup.models.dynamics import Dynamics
from torchup.models.layout import DenseLayout
from torchup.models.model import Model, check_dense_size
from torchup.models.noise import ParameterNoise
from torchup.models.table import CountTable
from torchup.online.experience import TABLES, Experience


class FittedRows(NamedTuple):
    """The first three are (N, S, A, outcomes), and the last two (N, S, A)."""

    p: Tensor
    r: Tensor
    reward_noise: Tensor
    concentration: Tensor
    mean_reward: Tensor


class Posterior:
    """Pairs are independent, so an observation changes only its own row."""

    def __init__(
        self, experience: Experience, estimator: Dirichlet, n_outcomes: int, dtype: torch.dtype
    ) -> None:
        self._experience, self._estimator, self._dtype = experience, estimator, dtype
        self._n_outcomes = n_outcomes
        entries = len(FittedRows._fields) * experience.count[..., 0].numel() * n_outcomes
        remedy = "Run fewer trials, or use the agent auto, which keeps only what it has seen."
        check_dense_size(entries, "These agents' dense models", remedy)
        self.rows = self._fit(*(getattr(experience, name) for name in TABLES))

    def update(self, state: Tensor, action: Tensor) -> None:
        """Fit the (N,) pairs again."""
        row = self._experience.pair_row(state, action)
        slots = (getattr(self._experience, name).flatten(0, 2)[row, None, None] for name in TABLES)
        for table, fitted in zip(self.rows, self._fit(*slots), strict=True):
            table.flatten(0, 2).index_copy_(0, row, fitted.flatten(0, 2))

    def noise(self) -> ParameterNoise:
        """The rows, whose `mean_target` is the backup, without copies."""
        rows, (ones, _) = self.rows, self._constants
        layout = DenseLayout(*rows.p.shape[1:])
        return ParameterNoise(layout, rows.p, rows.r, rows.reward_noise, ones, rows.concentration)

    def model(self) -> Model:
        """The rows as the engine's batched model, without copies or checks."""
        rows, noise = self.rows, self.noise()
        _, n_states, n_actions, _ = rows.p.shape
        ones, zeros = self._constants
        return Model(
            states=Labels(range(n_states)),
            actions=Labels(range(n_actions)),
            available=ones.bool(),
            start=ones[..., 0] / n_states,
            visits=None,
            terminal=zeros[..., 0].bool(),
            dynamics=Dynamics(noise.layout, rows.p, ones, zeros, torch.zeros_like(rows.p[:, 0, 0])),
            noise=noise,
            centred_reward=rows.mean_reward,
            reward_offset=zeros[:, 0, 0],
        )

    @cached_property
    def _constants(self) -> tuple[Tensor, Tensor]:
        return torch.ones_like(self.rows.mean_reward), torch.zeros_like(self.rows.mean_reward)

    def _fit(self, outcome: Tensor, *moments: Tensor) -> FittedRows:
        trials, n_states, n_actions, _ = outcome.shape
        shape = trials, n_states, n_actions, self._n_outcomes
        count, mean, ss = (
            slots.new_zeros(shape).scatter_add_(-1, outcome, slots).to(self._dtype)
            for slots in moments
        )
        nothing = count.new_zeros(trials)
        table = CountTable(
            layout=DenseLayout(*shape[1:]),
            tally=count,
            reward=mean,
            reward_ss=ss,
            reward_offset=nothing,
            largest_reward=nothing,
            possible=count.new_ones((trials, self._n_outcomes), dtype=torch.bool),
            live=count.new_ones((trials, n_states), dtype=torch.bool),
        )
        _, mean_reward, noise = self._estimator.fit(table)
        return FittedRows(
            noise.frequencies, mean, noise.reward_noise, noise.concentration, mean_reward
        )
