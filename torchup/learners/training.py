"""Neural fitted Q evaluation and iteration: Adam's steps, then least squares on the last layer."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torchup.data.features import features_of
from torchup.data.scalars import check_between, check_whole
from torchup.errors import ConvergenceError
from torchup.learners.descent import descend
from torchup.learners.dynamics import Rows
from torchup.learners.network import DefaultNetwork, Scaled, check_outputs
from torchup.learners.rollouts import shaped
from torchup.learners.task import Task
from torchup.numerics.memory import check_fits
from torchup.policies.choices import Choices
from torchup.policies.stated import step_name

Record = Callable[[str, float, int], None]

ADAM_STEPS = 600
# The last layer's ridge, in rows.
_RIDGE = 1e-3
_SETTLED = 1e-7


@dataclass(frozen=True, kw_only=True)
class Training:
    """How a network is fitted.

    Attributes:
        adam_steps: minibatch steps on all layers. By default 600, or none if only the last learns.
        learning_rate, batch_size: of those steps.
        max_newton_steps: the most rounds of least squares on the last layer that follow.
        cross_fit: False fits on all rows and assesses on the same, which can make σ too small.
    """

    adam_steps: int | None = None
    learning_rate: float = 3e-3
    batch_size: int = 256
    max_newton_steps: int = 300
    cross_fit: bool | None = None

    def __post_init__(self) -> None:
        if self.adam_steps is not None:
            check_whole("adam_steps", self.adam_steps, least=0)
        check_between("learning_rate", self.learning_rate, 0, math.inf)
        check_whole("batch_size", self.batch_size)
        check_whole("max_newton_steps", self.max_newton_steps)


DEFAULT_TRAINING = Training(adam_steps=1000, learning_rate=0.02)


def level_of(task: Task) -> Tensor:
    """(H,) or (1,) what the steps to come would earn at the mean reward."""
    log, gamma = task.log, task.gamma
    if task.horizon:
        powers = gamma ** torch.arange(task.horizon, dtype=torch.float64, device="cpu")
        return log.reward.mean() * powers.cumsum(0).flip(0)
    return log.reward.mean()[None] * task.length


def _range_of_returns(task: Task) -> tuple[float, float]:
    """A target beyond any possible return would let an extrapolation feed on itself."""
    longest = 1 / (1 - task.gamma) if task.gamma < 1 else len(task.log)
    lengths = min(longest, task.horizon or math.inf), 1 if task.log.terminated.any() else longest
    ends = [float(reward) * length for reward in task.log.reward.aminmax() for length in lengths]
    return min(ends), max(ends)


class Trained:
    """A network's Q of a policy, from some rows; with no `onward` choices, of the greedy policy.

    Attributes:
        network: the trained copy of `module`, or of the default network for None.
    """

    def __init__(
        self,
        task: Task,
        module: nn.Module | None,
        rows: Rows,
        onward: Choices | None,
        training: Training,
        record: Record | None = None,
        steps: int = ADAM_STEPS,
    ) -> None:
        self._task, self._onward, self._record = task, onward, record
        self._state, self._next_state = shaped(task, rows.state), shaped(task, rows.next_state)
        self._step, self._reward = torch.from_numpy(rows.step), torch.from_numpy(rows.reward)
        self._discount = torch.from_numpy(task.gamma * rows.goes_on)
        action = torch.from_numpy(rows.action)
        self._action = action if action.ndim > 1 else None
        self._option = torch.zeros_like(self._step) if action.ndim > 1 else action
        self._range = _range_of_returns(task)
        self.network = self._prepared(module)
        some = slice(2)
        batch = self.network.batches(self._state[some], self._step[some], self._actions(some))[0]
        layer = self.network.last_layer(*batch)[0]
        own = [] if layer is None else list(layer.parameters())
        solves = bool(own) and all(each.requires_grad for each in own)
        is_linear = solves and sum(x.requires_grad for x in self.network.parameters()) == len(own)
        given = training.adam_steps
        self._descend((0 if is_linear else steps) if given is None else given, training)
        self._has_bias = layer is None or layer.bias is not None
        if layer is not None and solves:
            # On learned features, the greedy policy would chase each round's errors.
            self._solve(layer, training.max_newton_steps if is_linear or onward else 1)
        if not self.network.values(self._state, self._step, self._action).isfinite().all():
            raise ConvergenceError(
                "The network's values became NaN or infinite. Standardise the states inside it, or "
                "lower learning_rate in Training."
            )

    def _actions(self, rows: Tensor | slice) -> Tensor | None:
        return None if self._action is None else self._action[rows]

    def _prepared(self, module: nn.Module | None) -> Scaled:
        task, log, level = self._task, self._task.log, level_of(self._task)
        if module is None:
            features, columns = dict(features_of(log)), [self._state.flatten(1)]
            if len(level) > 1:
                features[step_name(log)], columns = None, [*columns, self._step[:, None]]
            if self._action is not None:
                features |= {f"\0{i}": None for i in range(self._action.shape[1])}
                columns.append(self._action)
            inner: nn.Module = DefaultNetwork.of(
                torch.cat(columns, 1), features, max(log.n_actions, 1), task.seed
            )
        else:
            inner, some = copy.deepcopy(module).eval(), slice(None, None, 1 + len(self._step) // 64)
            given = (x for x in (self._state[some], self._actions(some)) if x is not None)
            check_outputs(inner, [x.to(next(inner.parameters())) for x in given], log.n_actions)
        one = level.new_ones(()).to(next(inner.parameters()).device)
        network = Scaled(inner, one, 0 * level.to(one), appends=module is None)
        outputs = network.values(self._state, self._step, self._action)
        # How far returns spread: by rewards that persist for a while, and by early endings.
        onward = level[(self._step + 1).clamp(max=len(level) - 1)] * self._discount
        errors = self._reward + onward - level[self._step.clamp(max=len(level) - 1)]
        self.scale = float(errors.square().mean() * task.length) ** 0.5 or 1.0
        network.factor *= self.scale / max(float(outputs.std(correction=0)), 1)
        network.shift += level.to(one) - network.factor * outputs.mean()
        return network

    def _targets(self, next_q: Tensor, rows: Tensor | slice) -> Tensor:
        """From (N, M) values of the options at the next states."""
        if self._onward is None:
            next_v = next_q.amax(1)
        else:
            next_v = (next_q * self._onward.chances[rows]).sum(1)
        return self._reward[rows] + self._discount[rows] * next_v.clamp(*self._range)

    def _at_next(self, figure: Callable[..., Tensor], rows: Tensor | slice) -> Tensor:
        """For continuous actions, the mean over the policy's draws."""
        given = self._next_state[rows], self._step[rows] + 1
        if self._onward is None or self._onward.actions is None:
            return figure(*given)
        draws = self._onward.actions[rows].unbind(1)
        return torch.stack([figure(*given, actions) for actions in draws]).mean(0)

    def _descend(self, steps: int, training: Training) -> None:
        """Each round of steps has fixed targets. There are enough rounds for rewards to spread."""
        network, size = self.network, training.batch_size
        period = max(1, int(steps / (4 * self._task.length)))
        random, like = np.random.default_rng(self._task.seed), next(network.parameters())
        batches: list[Any] = []

        def loss(step: int) -> Tensor:
            if not batches:
                rows = torch.from_numpy(random.integers(len(self._step), size=period * size))
                targets = self._targets(self._at_next(network.values, rows), rows).to(like.device)
                targets = (targets - network.shift_at(self._step[rows])) / network.factor
                given = network.batches(
                    self._state[rows], self._step[rows], self._actions(rows), size
                )
                wanted = self._option[rows, None].to(like.device), targets.to(like)[:, None]
                batches.extend(zip(given, *(each.split(size) for each in wanted), strict=True))
            given, option, targets = batches.pop()
            q = network.raw(*given).gather(1, option)
            if self._record is not None and step % 20 == 0:
                self._note("adam", step, network.factor * (targets - q.detach()))
            return nn.functional.mse_loss(q, targets)

        descend(network.parameters(), loss, steps, training.learning_rate)

    def _note(self, phase: str, step: int, errors: Tensor) -> None:
        assert self._record is not None
        q = self.network.values(self._state[:1000], self._step[:1000], self._actions(slice(1000)))
        self._record(f"{phase}/td_error", float(errors.square().mean().sqrt()), step)
        self._record(f"{phase}/mean_q", float(q.gather(1, self._option[:1000, None]).mean()), step)

    @cached_property
    def _linear(self) -> tuple[Tensor, Tensor, list[Tensor], Tensor, float]:
        """The last layer's inputs at both states, each action's rows and (G + λ)⁻¹, and λ."""
        here = self.network.hidden(self._state, self._step, self._action)
        there = self._at_next(self.network.hidden, slice(None))
        here[:, -1] = there[:, -1] = self._has_bias
        count = max(self._task.log.n_actions, 1)
        groups = [(self._option == action).nonzero()[:, 0] for action in range(count)]
        ridge = _RIDGE * (float(here.square().sum(1).mean()) or 1)
        grams = torch.stack([here[rows].T @ here[rows] for rows in groups])
        grams.diagonal(dim1=1, dim2=2).add_(ridge)
        return here, there, groups, torch.stack([*map(torch.linalg.inv, grams)]), ridge

    def _errors(self) -> tuple[Tensor, Tensor]:
        q = self.network.values(self._state, self._step, self._action)
        return q.gather(1, self._option[:, None])[:, 0], self._at_next(
            self.network.values, slice(None)
        )

    @torch.no_grad()
    def _solve(self, layer: nn.Linear, rounds: int) -> None:
        here, there, groups, inverses, _ = self._linear
        (q, next_q), change = self._errors(), inverses.new_zeros(inverses.shape[:2])
        parts = [here[rows] for rows in groups]
        for done in range(rounds):
            errors = self._targets(next_q + there @ change.T, slice(None)) - q
            each = [
                errors[rows] - x @ own for rows, x, own in zip(groups, parts, change, strict=True)
            ]
            slopes = torch.stack([error @ x for error, x in zip(each, parts, strict=True)])
            move = (inverses @ slopes[..., None])[..., 0]
            change.add_(move)
            if self._record is not None:
                self._note("newton", done, torch.cat(each))
            if (move * slopes).sum() <= len(q) * (_SETTLED * self.scale) ** 2:
                break
        change /= self.network.factor.cpu()
        layer.weight.add_(change[:, :-1].to(layer.weight))
        if layer.bias is not None:
            layer.bias.add_(change[:, -1].to(layer.bias))

    @torch.no_grad()
    def roots(self, misfit: float) -> Tensor:
        """(A, W, W) for each action an R, such that σQ = |`hidden` · R|.

        The covariance of the last layer has three parts. The log's noise gives the sandwich
        A⁻¹BA⁻ᵀ. A direction that no row shows keeps the prior, the spread of returns. The `misfit`,
        the mean square of the approximation error, is half a constant, and half spread evenly over
        the directions as the log weighs them, so that it grows where the log has few rows.
        """
        here, there, groups, inverses, ridge = self._linear
        count, width, _ = inverses.shape
        check_fits(32 * (count * width) ** 2, "σQ of this network", "Narrow its last hidden layer.")
        q, next_q = self._errors()
        errors = self._targets(next_q, slice(None)) - q
        chances = nn.functional.one_hot(next_q.argmax(1), count).double()
        if self._onward is not None and self._action is None:
            chances = self._onward.chances
        chances = chances * self._discount[:, None]
        flow = torch.cat(
            [
                inverse @ torch.cat([here[x].T * chances[x, a] @ there[x] for a in range(count)], 1)
                for x, inverse in zip(groups, inverses, strict=True)
            ]
        )
        # (I − γ G⁻¹ΦᵀΦ′)⁻¹ carries each action's own uncertainty to the pairs that lead to it.
        carried = torch.linalg.inv(torch.eye(len(flow), dtype=flow.dtype, device="cpu") - flow)
        noise = torch.stack([here[x].T * errors[x] ** 2 @ here[x] for x in groups])
        unseen = self.scale**2 * _RIDGE * ridge * inverses @ inverses
        blocks = carried.view(count, width, count, width).transpose(1, 2)
        covariance = (blocks @ (inverses @ noise @ inverses) @ blocks.mT).sum(1) + unseen
        leverage = sum(
            float((here[x] @ g * here[x]).sum()) for x, g in zip(groups, inverses, strict=True)
        )
        covariance += misfit / 2 * inverses * len(here) / (leverage or 1)
        covariance[:, -1], covariance[:, :, -1] = (
            x * self._has_bias for x in (covariance[:, -1], covariance[:, :, -1])
        )
        covariance[:, -1, -1] += misfit / 2
        sizes, axes = torch.linalg.eigh(covariance)
        return axes * sizes.relu().sqrt()[:, None]


def std_by(network: Scaled, roots: Tensor, *given: Tensor | None) -> Tensor:
    """(N, A) σQ from the `roots` of a trained network."""
    return (network.hidden(*given) @ roots).norm(dim=2).T  # type: ignore[arg-type]
