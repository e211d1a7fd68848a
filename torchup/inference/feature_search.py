"""The candidates on real-valued states: trees, and the greedy policy of the learner's Q.

Over a few stages, a row's score for an action is Γ(a) = Q(s,a) + 1[a = A] δ / b, whose mean under
any policy estimates its return. The stages go backward, with the later ones' scores in δ.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchup.data.features import as_floats, features_of
from torchup.data.labels import Labels
from torchup.data.other_columns import Column
from torchup.data.transitions import Transitions
from torchup.errors import InputError
from torchup.inference.evaluators import CrossFit
from torchup.inference.fit import Fit
from torchup.inference.wishes import CANNOT_KEEP, FLEXIBLE, Wishes
from torchup.learners.learned import LearnedPolicy
from torchup.learners.stack import Stack
from torchup.learners.stages import Stages, stage_weights
from torchup.learners.steps import ManySteps
from torchup.learners.task import QFunction
from torchup.policies.bans import Bans, allowed_at, as_chances, best_allowed, withheld
from torchup.policies.choices import Choices
from torchup.policies.limits import Attempt, read_limits, within_limits
from torchup.policies.rulings import Ruling, as_rules, best_ruling
from torchup.policies.stated import named_columns, step_name
from torchup.policies.trees import Scores

Array = np.ndarray
Values = Callable[[Tensor, Tensor], Array]


@dataclass(frozen=True, eq=False)
class _Greedy:
    """A fold's flexible policy, on columns like those of its log."""

    log: Transitions
    values: Values
    bans: list[Bans]
    prices: Array

    def probabilities(self, columns: dict[str, Column], actions: Labels) -> tuple[Tensor, Tensor]:
        states = torch.stack([as_floats(columns[name]) for name in features_of(self.log)], 1)
        step = columns.get(
            step_name(self.log), Column(torch.zeros_like(states[:, 0]))
        ).values.long()
        allowed = allowed_at(self.bans, columns, step.numpy())
        choices = best_allowed(self.values(states, step) - self.prices, allowed)
        return as_chances(choices, self.log.actions, actions)


@dataclass(frozen=True, eq=False)
class FeatureSearch:
    """As `TableSearch`, for a log with discrete actions whose rows know their fold."""

    evaluator: CrossFit
    wishes: Wishes
    cautious = None

    @property
    def logged_at_random(self) -> bool:
        """Unless the states make the logged actions twenty times as likely as their shares do."""
        if not self._stacks:
            return self._is_users_network
        return not self.evaluator.task.logging.confounding

    @property
    def judge(self) -> CrossFit:
        """It evaluates the candidates on all rows, as cheaply as is sound."""
        return following(self.evaluator, self._greedy)

    def candidates(self, fold: int | None) -> dict[str, Any]:
        log, wishes = self.evaluator.log, self.wishes
        assert log.fold is not None
        seen = log.fold.numpy() != fold
        values = self._values(fold, seen)
        q = self._held_out_q if self._stacks else values(log.state.flatten(1), self._step)
        terms = wishes.leaf_terms(log.actions, wishes.min_count)
        cases: dict[int, Scores] = {}
        attempts = {
            kind: lambda prices, depth=depth: self._tree(q, seen, cases, depth, prices)
            for kind, depth in wishes.trees.items()
            if wishes.depth is not None or not self._is_users_network
        }
        if wishes.depth is None and not wishes.min_count:
            attempts[FLEXIBLE] = self._flexible(values, seen)  # type: ignore[assignment]
        scale = float(log.reward.std())
        found = {k: within_limits(terms.most_mass, each, scale) for k, each in attempts.items()}
        return {kind: each.policy for kind, each in found.items() if each}

    def _tree(
        self, q: Array, seen: Array, cases: dict[int, Scores], depth: int, prices: Array
    ) -> Attempt[Any]:
        """`cases` keeps each stage's cuts for the next call."""
        task, log = self.evaluator.task, self.evaluator.log
        terms = self.wishes.leaf_terms(log.actions, self.wishes.min_count)
        own = np.eye(log.n_actions)[log.action.numpy()]
        next_v, follows = self._greedy.held_out.next_v.copy(), task.order.follows.numpy()
        choices, rulings = np.full(len(log), log.n_actions), list[Ruling]()
        for t in reversed(range(len(self._bans))):
            rows = np.flatnonzero(seen & (self._stage == t))
            target, correction = (own * q)[rows].sum(1), 0 * q[rows]
            if self._stacks:
                error = log.reward.numpy()[rows] + task.gamma * next_v[rows] - target
                correction = own[rows] * (error / task.logging.taken[rows])[:, None]
                target = target + error
            score, usual = q[rows] + correction - prices, target - own[rows] @ prices
            mass = task.mass[rows, None] / task.mass[seen].sum()
            figures = {
                "value": mass * score,
                "variance": (mass * correction) ** 2,
                "count": own[rows],
            }
            if t not in cases:
                cases[t] = Scores(columns=self._columns(rows), mass=mass[:, 0], **figures)
            scores = cases[t].valued(**figures)
            if not (ruling := best_ruling(scores, mass[:, 0] * usual, self._bans[t], depth, terms)):
                return Attempt(None, 1 + terms.most_mass, -np.inf)
            rulings.insert(0, ruling)
            choices[rows] = ruling.choices
            earned = np.column_stack([score, usual])[np.arange(len(rows)), ruling.choices]
            next_v[rows[follows[rows]] - 1] = earned[follows[rows]]
        shares = self._shares(choices, seen)
        worth = mass[:, 0] @ earned + shares @ prices
        return Attempt(as_rules(rulings, log.actions, step_name(log)), shares, worth)

    def _flexible(self, values: Values, seen: Array) -> Callable[[Array], Attempt[Any]]:
        log = self.evaluator.log
        if self.wishes.limit is None:
            return lambda prices: Attempt(_Greedy(log, values, self._bans, prices), prices, 0.0)
        q = values(log.state.flatten(1), self._step)
        allowed = allowed_at(self._bans, named_columns(log, log.state), self._stage)

        def attempt(prices: Array) -> Attempt[Any]:
            shares = self._shares(best_allowed(q - prices, allowed), seen)
            return Attempt(_Greedy(log, values, self._bans, prices), shares, -prices.sum())

        return attempt

    def handed_over(self, policy: Any) -> Any:
        """A flexible policy becomes a network, which can be saved, with prices of its own."""
        if not isinstance(policy, _Greedy) or self._is_users_network:
            return policy
        task, log = self.evaluator.task, self.evaluator.log
        found = LearnedPolicy.like(
            task, self._greedy.q_function, 0 if self._stacks else self.wishes.xi
        )
        q, std = found.values(named_columns(log, log.state, self._step))
        caution, seen = self._caution(np.ones(len(log), bool)), np.ones(len(log), bool)
        attempt = self._flexible(lambda *_: (q - found.xi * std).numpy() - caution, seen)
        most = read_limits(self.wishes.limit, log.actions)
        if (kept := within_limits(most, attempt, float(log.reward.std()))) is None:
            raise InputError(CANNOT_KEEP)
        return replace(found, prices=(kept.policy.prices + caution).tolist(), bans=self._bans)

    def _caution(self, seen: Array) -> Array:
        """(A,) over a few stages, ξ times the σ of each action's mean."""
        task, log, found = self.evaluator.task, self.evaluator.log, self._greedy.held_out
        if not self._stacks:
            return np.zeros(log.n_actions)
        errors = (log.reward.numpy() + task.gamma * found.next_v - found.q) / task.logging.taken
        squares = np.bincount(log.action.numpy()[seen], errors[seen] ** 2, log.n_actions)
        return self.wishes.xi * np.sqrt(squares) / seen.sum()

    def _values(self, fold: int | None, seen: Array) -> Values:
        """Q − ξσQ from the `seen` rows."""
        task, log, xi = self.evaluator.task, self.evaluator.log, self.wishes.xi
        if not self._stacks:
            found = self._greedy.q_function if fold is None else self._greedy_q(seen)

            def cautious(states: Tensor, step: Tensor) -> Array:
                states = states.reshape(-1, *log.state.shape[1:])
                return (found.q(states, step) - (xi and xi * found.q_std(states, step))).numpy()

            return cautious
        caution = self._caution(seen)

        def values(states: Tensor, step: Tensor) -> Array:
            q = np.zeros((len(states), log.n_actions))
            for t, stack in enumerate(self._stacks):
                if (rows := step == t).any():
                    folds = None if fold is None else np.full(int(rows.sum()), fold)
                    q[rows.numpy()] = stack(task.encode(states[rows]), folds)
            return q - caution

        return values

    def _greedy_q(self, seen: Array) -> QFunction:
        """Over many steps, Q alone takes a third of the time of Q and its return."""
        part = self.evaluator.anew(
            self.evaluator.log[torch.from_numpy(seen)].with_fields(fold=None)
        )
        if isinstance(learner := self._greedy.learner, ManySteps):
            return learner.q_function(part.task, None)
        return part.greedy().q_function

    def _shares(self, choices: Array, seen: Array) -> Array:
        """(A,) of the decisions: over a few stages the policy's own, and else the logged ones."""
        task, log = self.evaluator.task, self.evaluator.log
        if self.wishes.limit is None:
            return np.zeros(log.n_actions)
        logged = (choices == log.n_actions) | ~seen
        taken, visits = np.where(logged, log.action.numpy(), choices), task.mass
        if len(self._stacks) > 1:
            parts = np.eye(log.n_actions)[taken], logged
            visits = stage_weights(task, Choices(*map(torch.from_numpy, parts)))[0]
        return np.bincount(taken[seen], visits[seen], log.n_actions) / visits[seen].sum()

    def _columns(self, rows: Array) -> dict[str, Column]:
        log = self.evaluator.log
        return named_columns(log, log.state[rows])

    @property
    def _is_users_network(self) -> bool:
        """Whoever brings a network wants the policy of that network."""
        learner = self.evaluator.learner
        return isinstance(getattr(learner, "module", learner), torch.nn.Module)

    @cached_property
    def _greedy(self) -> Fit:
        return self.evaluator.greedy()

    @property
    def _stacks(self) -> Sequence[Stack]:
        return self._greedy.held_out.stacks

    @cached_property
    def _held_out_q(self) -> Array:
        q = np.zeros((len(self._stage), self.evaluator.log.n_actions))
        for t, stack in enumerate(self._stacks):
            q[self._stage == t] = stack.held_out
        return q

    @property
    def _step(self) -> Tensor:
        task = self.evaluator.task
        return task.step if task.horizon else 0 * task.step

    @cached_property
    def _stage(self) -> Array:
        return self._step.numpy().clip(max=max(len(self._stacks) - 1, 0))

    @cached_property
    def _bans(self) -> list[Bans]:
        task, forbid = self.evaluator.task, self.wishes.forbid
        if not isinstance(forbid, str | None):
            raise InputError('On features, forbid is a formula, as in "action == 1 and age > 80".')
        log, logging, found = task.log, task.logging, []
        is_exact = logging.is_known and log.n_actions == 2
        for t in range(self._stage.max() + 1):
            rows = np.flatnonzero(self._stage == t)
            columns, impossible = self._columns(rows), logging.impossible[rows]
            for a in () if is_exact or self.logged_at_random else range(log.n_actions):
                impossible[:, a] |= withheld(
                    log.action.numpy()[rows] == a, logging.floor[a], columns
                )
            found.append(Bans.of(forbid, impossible, columns, log.actions))
        return found


def following(evaluator: CrossFit, fit: Fit) -> CrossFit:
    """With the regressions of `fit` for every policy. The weights make up for the difference."""
    if not isinstance(fit.learner, Stages):
        return evaluator
    return replace(evaluator, learner=replace(fit.learner, fixed=fit.held_out.stacks))
