"""Q and σQ at any states, over many steps.

σQ includes the approximation error. Its mean square, the *misfit*, is measured against the learned
dynamics: each half runs the policy from the same logged states, and the mean product of the two
halves' departures from Q leaves out the chance of the runs.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from torchup.learners.encoding import Array
from torchup.learners.halves import Half
from torchup.learners.rollouts import shaped
from torchup.learners.training import Trained, std_by
from torchup.learners.values import Valuation, Values, drawn, of_options

# They are made when they are first needed.
Valuations = Callable[[], Sequence[Valuation]]

_RUNS, _BATCH_ROWS, _MOST_ROWS = 500, 4096, 10_000


def misfit(valuations: Sequence[Valuation], values: Values) -> tuple[float, float]:
    """That of `values`, and the variance that the log's noise causes in a half's own Q."""
    half, departures, own = valuations[0].half, [], []
    rows = half.rows.at(drawn(half.mass, _RUNS, np.random.default_rng(half.task.seed)))
    q = of_options(values, shaped(half.task, rows.state), torch.from_numpy(rows.step), rows.action)
    for each in valuations:
        runs = each.pilot.run(each.half.dynamics, rows.state, rows.step, rows.action)
        own.append(each(rows.state, rows.step, rows.action))
        departures.append(own[-1] + _RUNS * each.missed(runs) - q.numpy())
    return max(departures[0] @ departures[-1] / _RUNS, 0), np.mean((own[0] - own[-1]) ** 2) / 2


class OfNetwork:
    """A network that was fitted to all rows."""

    def __init__(self, trained: Trained, valuations: Valuations) -> None:
        self._trained, self._valuations, self.network = trained, valuations, trained.network

    def q(self, states: Tensor, step: Tensor, actions: Tensor | None = None) -> Tensor:
        return self.network.values(states, step, actions)

    def q_std(self, states: Tensor, step: Tensor, actions: Tensor | None = None) -> Tensor:
        return std_by(self.network, self.roots, states, step, actions)

    @cached_property
    def roots(self) -> Tensor:
        return self._trained.roots(misfit(self._valuations(), self.q)[0])


class OfHalves:
    """The mean of the halves' learned values, or other `values`.

    As for a network, half of σQ² is a constant, and half grows with the leverage. Bumps know
    nothing past the logged range, so each standard deviation beyond it adds the spread of Q.
    """

    def __init__(self, valuations: Valuations, values: Values | None = None) -> None:
        self._valuations, self._values = valuations, values

    def q(self, states: Tensor, step: Tensor, actions: Tensor | None = None) -> Tensor:
        if self._values is not None:
            return self._values(states, step, actions)
        given = states.flatten(1).numpy(), step.numpy()
        each = [
            [x(*given, a) for x in self._valuations()] for a in self._options(len(states), actions)
        ]
        return torch.from_numpy(np.mean(each, 1).T)

    def q_std(self, states: Tensor, step: Tensor, actions: Tensor | None = None) -> Tensor:
        code = self._half.space.code(states.flatten(1).numpy(), step.numpy())
        leverage = np.transpose(
            [self._leverage(code, a) for a in self._options(len(code), actions)]
        )
        space = self._half.space
        numbers = states.flatten(1).numpy()[:, space.numbers]
        beyond = np.nan_to_num((numbers - numbers.clip(space.low, space.high)) / space.unit)
        prior = self._spread * (beyond**2).sum(1, keepdims=True)
        return torch.from_numpy(np.sqrt(self._variance * (1 + leverage) / 2 + prior))

    @property
    def _half(self) -> Half:
        return self._valuations()[0].half

    def _options(self, size: int, actions: Tensor | None) -> list[Array]:
        count = self._half.task.log.n_actions
        return [np.full(size, a) for a in range(count)] if actions is None else [actions.numpy()]

    def _leverage(self, code: Array, actions: Array) -> Array:
        """Its mean over the log is 1."""
        parts = (slice(start, start + _BATCH_ROWS) for start in range(0, len(code), _BATCH_ROWS))
        whitened = (self._half.bumps(code[x], actions[x]) @ self._whitening for x in parts)
        return np.concatenate([(each**2).sum(1) for each in whitened])

    @cached_property
    def _variance(self) -> float:
        return sum(misfit(self._valuations(), self.q))

    @cached_property
    def _spread(self) -> float:
        """The variance of Q over the log."""
        rows = self._half.rows.at(slice(None, None, 1 + len(self._half.mass) // _RUNS))
        return float(self._valuations()[0](rows.state, rows.step, rows.action).var())

    @cached_property
    def _whitening(self) -> Array:
        half, size = self._half, min(len(self._half.mass), _MOST_ROWS)
        rows = half.rows.at(drawn(half.mass, size, np.random.default_rng(half.task.seed)))
        basis = half.bumps(half.space.code(rows.state, rows.step), rows.action)
        sizes, axes = np.linalg.eigh(basis.T @ basis + half.bumps.penalty)
        whitening = axes / np.sqrt(sizes.clip(1e-6))
        return whitening / np.sqrt(np.mean(((basis @ whitening) ** 2).sum(1)))
