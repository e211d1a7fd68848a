"""Learned dynamics: what a step earns, where it leads, and whether it ends the episode.

A linear regression and a small network predict the change of state and the reward. What they leave
unexplained comes back as noise: a tree groups the rows whose residuals are alike, and a simulated
step borrows the residual of a logged row from its own leaf.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from sklearn.tree import DecisionTreeClassifier, ExtraTreeRegressor
from torch import Tensor, nn

from torchup.learners.descent import descend, seeded_layer
from torchup.learners.encoding import Array
from torchup.learners.space import Space
from torchup.learners.task import Task

_WIDTH, _BATCH, _RATE = 64, 256, 0.02
_LEAF_ROWS, _MOST_TREE_ROWS, _TREE_TARGETS = 10, 50_000, 12
# An ending is often a sharp threshold, which a steep logit reaches in few steps.
_STEEPNESS = 5
# In standard units, a residual that is rounding.
_EXACT = 1e-3
# A residual of more than so many mean ones counts less, as in Huber's regression.
_JUMP = 3


class Rows(NamedTuple):
    """Steps, logged or simulated. States are flat, and `goes_on` is a chance."""

    state: Array
    step: Array
    action: Array
    reward: Array
    next_state: Array
    goes_on: Array

    @staticmethod
    def of(task: Task) -> "Rows":
        """The state after an ending may be any placeholder, so the row's own stands there."""
        log, ended = task.log, task.log.terminated.numpy()
        here, there = (each.flatten(1).numpy() for each in (log.state, log.next_state))
        fields = task.step.numpy(), log.action.numpy(), log.reward.numpy()
        return Rows(here, *fields, np.where(ended[:, None], here, there), 1.0 - ended)

    @staticmethod
    def joined(parts: Sequence["Rows"]) -> "Rows":
        return Rows(*map(np.concatenate, zip(*parts, strict=True)))

    def at(self, rows: Array | slice) -> "Rows":
        return Rows(*(field[rows] for field in self))


class Leaves:
    """The rows of each leaf of a fitted tree, to draw from in proportion to their mass."""

    def __init__(self, tree: ExtraTreeRegressor, inputs: Array, mass: Array) -> None:
        self.of = tree.tree_.apply
        self.own = self.of(inputs)
        self._order = self.own.argsort(kind="stable")
        self._passed = mass[self._order].cumsum()
        self._mass = np.bincount(self.own, mass)
        self._before = self._mass.cumsum() - self._mass

    def draw(self, leaf: Array, random: np.random.Generator) -> Array:
        place = self._before[leaf] + random.random(leaf.shape) * self._mass[leaf]
        return self._order[np.searchsorted(self._passed, place).clip(max=len(self._order) - 1)]


class LearnedDynamics:
    """It is fitted to the `seen` rows. The others only choose how far its network is believed.

    Attributes:
        relevance: (P,) how strongly each place of a state's code moves the return.
    """

    def __init__(
        self, task: Task, space: Space, rows: Rows, mass: Array, seen: Array, held_out: Array
    ) -> None:
        self._space, self._last_step = space, (task.horizon or np.inf) - 1
        self._moving = np.flatnonzero(space.moving)
        self._reward = rows.reward[seen].mean(), rows.reward[seen].std() or 1.0
        code = space.code(rows.state, rows.step)
        change = (space.code(rows.next_state, rows.step) - code)[:, self._moving]
        inputs = np.hstack([code, space.action_code(rows.action)])
        targets = np.column_stack([change, (rows.reward - self._reward[0]) / self._reward[1]])
        # An ending says nothing of the next state, and the horizon says nothing of endings.
        known = np.ones_like(targets, np.float32)
        known[:, :-1] = rows.goes_on[:, None]
        ends = np.where(rows.step < self._last_step, 1 - rows.goes_on, np.nan)
        self._may_end = bool((ends[seen] == 1).any())

        linear = _least_squares(_with_one(inputs[seen]), targets[seen], known[seen], mass[seen])
        rest = ((targets - _with_one(inputs) @ linear) * known).astype(np.float32)
        self._train(inputs[seen], rest[seen], known[seen], ends[seen], mass[seen], task.seed)
        basis = self.basis(inputs)
        bent = _least_squares(basis[seen], rest[seen], known[seen], mass[seen])
        # Rare jumps of the state come back as residuals, so they need not bend the regression.
        errors = abs((rest - basis @ bent) * known)[seen, :-1]
        jump = (errors / (_JUMP * errors.mean(0) + _EXACT)).max(1, initial=1)
        bent = _least_squares(basis[seen], rest[seen], known[seen] / jump[:, None], mass[seen])
        bent *= _share((basis @ bent * known)[held_out], rest[held_out])
        bent[_WIDTH:] += linear
        self._weights = torch.from_numpy(bent.astype(np.float32))

        predicted = basis @ bent
        self._fit_kinks(inputs, targets[:, -1] - predicted[:, -1], mass, seen, held_out)
        predicted = predicted[:, :-1]
        residuals = change - predicted
        onward = known[:, 0] > 0
        self._spread = np.zeros(code.shape[1])
        self._spread[self._moving] = _rms(residuals[held_out[onward[held_out]]])
        self.relevance = self._relevance(task, inputs[seen], code.shape[1])
        self._residuals, self._leaves = residuals[:0], None
        expected = code[:, self._moving] + predicted
        if self._may_end:
            self._fit_endings(np.hstack([inputs, expected]), basis, 1 - ends, mass, seen, held_out)
        if len(self._moving) and len(givers := seen[onward[seen]]):
            self._residuals = residuals[givers].astype(np.float32)
            self._leaves = self._group(inputs[givers], expected[givers], mass[givers], task.seed)
        ends_of_range = space.standard(np.stack([space.low, space.high]))
        slack = np.where(space.bounded, 3 * self._spread[: len(space.numbers)] + _EXACT, 0.1)
        self._range = ends_of_range + np.where(space.is_binary, np.inf, slack) * [[-1], [1]]

    @torch.no_grad()
    def basis(self, inputs: Array) -> Array:
        """(N, F) the last hidden layer, the inputs and a 1, in which the predictions are linear."""
        return self._basis(torch.from_numpy(inputs)).numpy()

    @torch.no_grad()
    def step(
        self, state: Array, step: Array, code: Array, action: Array, random: np.random.Generator
    ) -> tuple[Rows, Array, Array]:
        """A simulated step from each state, its `basis`, and where it `leaves` the log.

        The last is (N, 2, numbers), true below and above the logged range. At a bound, a number
        leaves if the model expects it beyond. Elsewhere, it leaves if it gets there.
        """
        space, inputs = self._space, np.hstack([code, self._space.action_code(action)])
        basis = self._basis(torch.from_numpy(inputs))
        predicted = (basis @ self._weights).numpy()
        expected = code.copy()
        expected[:, self._moving] += predicted[:, :-1]
        drawn = expected.copy()
        if self._leaves is not None:
            givers = self._leaves.draw(self._leaves.of(inputs), random)
            drawn[:, self._moving] += self._residuals[givers]
        goes_on = 1.0 * (step < self._last_step)
        if self._may_end:
            smooth = self._going_on(basis).numpy()
            sharp = self._endings.predict(np.hstack([inputs, expected[:, self._moving]]))[:, 0]
            goes_on *= smooth + self._sharpness * (sharp - smooth)
        reward = predicted[:, -1] + self._kink_share * self._kinks.predict(inputs)[:, 0]
        reward = self._reward[0] + self._reward[1] * reward
        count = len(space.numbers)
        reached = np.where(space.bounded, expected[:, None, :count], drawn[:, None, :count])
        leaves = ((reached - self._range) * [[-1], [1]] > 0) & (goes_on > 0)[:, None, None]
        rows = Rows(state, step, action, reward, space.states(drawn, state), goes_on)
        return rows, basis.numpy(), leaves

    def _basis(self, inputs: Tensor) -> Tensor:
        return torch.cat([self._hidden(inputs), inputs, inputs.new_ones(len(inputs), 1)], 1)

    def _hidden(self, inputs: Tensor) -> Tensor:
        for layer in self._layers[:-1]:
            inputs = nn.functional.silu(nn.functional.linear(inputs, layer.weight, layer.bias))
        return inputs

    def _going_on(self, basis: Tensor) -> Tensor:
        if not self._may_end:
            return basis.new_ones(len(basis))
        last = self._layers[-1]
        return torch.sigmoid(-_STEEPNESS * (basis[:, :_WIDTH] @ last.weight[-1] + last.bias[-1]))

    def _fit_kinks(
        self, inputs: Array, residuals: Array, mass: Array, seen: Array, held_out: Array
    ) -> None:
        """A tree mends the reward at kinks and jumps, which a smooth network rounds off."""
        tree, some = (
            ExtraTreeRegressor(min_samples_leaf=_LEAF_ROWS, random_state=0),
            seen[:: 1 + len(seen) // _MOST_TREE_ROWS],
        )
        self._kinks = tree.fit(inputs[some], residuals[some], mass[some]).tree_
        self._kink_share = _share(self._kinks.predict(inputs[held_out])[:, 0], residuals[held_out])

    @torch.no_grad()
    def _fit_endings(
        self, inputs: Array, basis: Array, goes_on: Array, mass: Array, seen: Array, held_out: Array
    ) -> None:
        """A tree on the expected next state finds a threshold, and the network a smooth hazard."""
        seen, held_out = (rows[~np.isnan(goes_on[rows])] for rows in (seen, held_out))
        price = np.log2(len(seen)) / len(seen)
        tree = DecisionTreeClassifier(
            criterion="entropy", min_impurity_decrease=price, random_state=0
        )
        self._endings = tree.fit(inputs[seen], 1 - goes_on[seen], mass[seen]).tree_
        smooth = self._going_on(torch.from_numpy(basis[held_out])).numpy()
        gain = self._endings.predict(inputs[held_out].astype(np.float32))[:, 0] - smooth
        self._sharpness = _share(gain, goes_on[held_out] - smooth) * (tree.n_classes_ > 1)

    def _train(
        self, inputs: Array, rest: Array, known: Array, ends: Array, mass: Array, seed: int
    ) -> None:
        """By Laplace's likelihood, which rare jumps do not sway, with a scale for each output."""
        random = torch.Generator("cpu").manual_seed(seed)
        sizes = (inputs.shape[1], _WIDTH), (_WIDTH, _WIDTH), (_WIDTH, rest.shape[1] + 1)
        self._layers = [seeded_layer(fan_in, fan_out, random) for fan_in, fan_out in sizes]
        steps = round(max(50, min(len(inputs) / 6, 12 * len(inputs) ** 0.5)))
        batches = np.random.default_rng(seed).choice(
            len(mass), (steps, _BATCH), p=mass / mass.sum()
        )
        curved = _rms(rest) > _EXACT
        columns = inputs, rest / _rms(rest).clip(_EXACT), known * curved, np.nan_to_num(ends)
        data = [np.asarray(each, np.float32) for each in (*columns, ~np.isnan(ends))]

        def loss(step: int) -> Tensor:
            x, y, counts, ended, may_end = (torch.from_numpy(each[batches[step]]) for each in data)
            output = self._layers[-1](self._hidden(x))
            total = (((output[:, :-1] - y).abs() * counts).mean(0) + _EXACT**0.5).log().sum()
            if not self._may_end:
                return total
            surprise = nn.functional.binary_cross_entropy_with_logits
            return total + surprise(_STEEPNESS * output[:, -1], ended, may_end).add(_EXACT).log()

        descend((p for layer in self._layers for p in layer.parameters()), loss, steps, _RATE)

    @torch.enable_grad()
    def _relevance(self, task: Task, inputs: Array, width: int) -> Array:
        """The mean size of the return's gradient, along the log's own actions."""
        first = np.random.default_rng(task.seed).integers(len(inputs), size=_BATCH)
        start = torch.from_numpy(inputs[first, :width]).requires_grad_()
        limits = torch.from_numpy(inputs.min(0)[:width]), torch.from_numpy(inputs.max(0)[:width])
        spread = torch.eye(width, dtype=start.dtype, device="cpu")[self._moving]
        code, alive, total = start, start.new_ones(_BATCH), start.new_zeros(())
        for t in range(round(min(1 / max(1 - task.gamma, 0.02), task.horizon or np.inf))):
            action = torch.from_numpy(inputs[(first + t) % len(inputs), width:])
            basis = self._basis(torch.cat([code, action], 1))
            predicted = basis @ self._weights
            total = total + alive @ (predicted[:, -1] + self._reward[0] / self._reward[1])
            code = (code + predicted[:, :-1] @ spread).clamp(*limits)
            alive = alive * task.gamma * self._going_on(basis)
        found = np.nan_to_num(torch.autograd.grad(total, start)[0].abs().mean(0).double().numpy())
        return found / found.max() if found.any() else np.ones(width)

    def _group(self, inputs: Array, expected: Array, mass: Array, seed: int) -> Leaves:
        """Leaves agree in the residual, its size and the prediction, as far as each matters."""
        parts = self._residuals, abs(self._residuals), expected * _rms(self._residuals)
        targets = np.hstack([part * self.relevance[self._moving] for part in parts])
        random = np.random.default_rng(seed)
        some = random.permutation(len(inputs))[:_MOST_TREE_ROWS]
        mixed = targets[some] @ random.normal(size=(targets.shape[1], _TREE_TARGETS))
        tree = ExtraTreeRegressor(min_samples_leaf=_LEAF_ROWS, random_state=seed % 2**32)
        return Leaves(tree.fit(inputs[some], mixed / (mixed.std() or 1)), inputs, mass)


def _with_one(inputs: Array) -> Array:
    return np.column_stack([inputs, np.ones(len(inputs))])


def _share(gain: Array, errors: Array) -> Array:
    """How much of a further prediction, from none to all, leaves the least squared error."""
    return ((gain * errors).sum(0) / ((gain**2).sum(0) + _EXACT**2)).clip(0, 1)


def _rms(values: Array) -> Array:
    return np.sqrt((values**2).sum(0) / max(len(values), 1))


def _least_squares(inputs: Array, targets: Array, known: Array, mass: Array) -> Array:
    """Of the change of state on the rows that go on, and of the reward, the last column, on all."""
    inputs, found = inputs.astype(np.float64), []
    for columns, weight in (slice(-1), known[:, 0] * mass), (slice(-1, None), mass):
        weighed = inputs.T * weight
        gram = weighed @ inputs + _EXACT * np.eye(len(weighed))
        found.append(np.linalg.solve(gram, weighed @ targets[:, columns]))
    return np.hstack(found)
