"""The policy b that made a log with real-valued states: as the log states it, or as it shows it."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from scipy.special import ndtri

from torchup.data.folds import Folds
from torchup.data.transitions import Transitions
from torchup.learners.encoding import Array, Encoded
from torchup.learners.members import Sample
from torchup.learners.stack import CLASSIFIERS, REGRESSIONS, Stack, classify, regress
from torchup.policies.choices import Choices
from torchup.policies.functions import DRAWS


def least_chance(n_rows: int) -> float:
    """Below 5 / (√n ln n), a learned chance cannot be told from 0 (Gruber and others, 2022)."""
    return min(5 / (np.sqrt(n_rows) * np.log(n_rows + 1)), 1 / 2)


def evidence_of(chance: Array, arm: Array) -> float:
    """How much better held-out chances predict the arms than their shares do, as a log likelihood.

    What a randomised log reaches one time in twenty does not count (Markov's inequality).
    """
    gain = np.log(chance / (np.bincount(arm) / len(arm))[arm]).sum()
    return max(float(gain - np.log(20)), 0.0)


class LoggingPolicy:
    """Nothing is fitted until it is needed, and known propensities often make that needless."""

    def __init__(
        self, log: Transitions, inputs: Callable[[], Encoded], folds: Folds, seed: int
    ) -> None:
        self._log, self._inputs, self._folds, self._seed = log, inputs, folds, seed
        self.is_known = log.propensity is not None and not log.continuous_actions

    @cached_property
    def taken(self) -> Array:
        """(N,) the chance of each row's own discrete action. A learned one is at least `floor`."""
        if self._log.propensity is not None:
            return self._log.propensity.numpy()
        action = self._log.action.numpy()
        return np.maximum(self.chances[np.arange(len(action)), action], self.floor[action])

    @cached_property
    def confounding(self) -> float:
        """The `evidence_of` that the state sways the action."""
        return evidence_of(self.taken, self._log.action.numpy())

    @cached_property
    def chances(self) -> Array:
        """(N, A) the held-out chance of every discrete action, given the state alone."""
        if self._constant is not None:
            return np.tile(self._constant, (len(self._log), 1))
        return self._classifier.held_out

    @cached_property
    def impossible(self) -> Array:
        """(N, A) true for the actions that the log all but never takes in a row like this."""
        if not (self.is_known and self._log.n_actions == 2):
            # A smooth fit keeps some chance where there is none. But if none of m rows takes an
            # action, its chance there is below 3/m.
            is_own = np.eye(self._log.n_actions, dtype=bool)[self._log.action.numpy()]
            below = self.chances < np.where(is_own, self.chances, 1).min(0)
            return (self.chances < self.floor) | (below & (below.sum(0) * self.floor > 3))
        is_own = np.eye(2, dtype=bool)[self._log.action.numpy()]
        return np.where(is_own, self.taken[:, None], 1 - self.taken[:, None]) < self.floor

    @cached_property
    def floor(self) -> Array:
        """(A,) the `least_chance` of each action, and less for one that is rare in all rows."""
        shares = self._counts.clip(min=1) / len(self._log)
        return least_chance(len(self._log)) * np.minimum(2 * shares, 1)

    def choices(self, inputs: Encoded, fold: Array | None = None) -> Choices:
        """At other rows. Continuous actions are spread as a Gaussian around their mean."""
        size = len(inputs.scores)
        logged = torch.ones(size, dtype=torch.bool, device="cpu")
        if self._constant is not None:
            return Choices(torch.from_numpy(np.tile(self._constant, (size, 1))), logged)
        if not self._log.continuous_actions:
            return Choices(torch.from_numpy(self._classifier(inputs, fold)), logged)
        random, actions = np.random.default_rng(self._seed), []
        for stack, logged_values in zip(self._means, self._log.action.numpy().T, strict=True):
            spread = (logged_values - stack.held_out[:, 0]).std()
            strata = random.permuted(np.tile(np.arange(DRAWS), (size, 1)), axis=1)
            noise = ndtri((strata + random.random(strata.shape)) / DRAWS)
            actions.append(stack(inputs, fold) + spread * noise)
        chances = torch.from_numpy(np.full((size, DRAWS), 1 / DRAWS))
        return Choices(chances, logged, torch.from_numpy(np.stack(actions, -1)))

    @cached_property
    def _counts(self) -> Array:
        return np.bincount(self._log.action.numpy(), minlength=self._log.n_actions)

    @cached_property
    def _constant(self) -> Array | None:
        """(A,) the known chances, if they depend on nothing."""
        if not self.is_known:
            return None
        action, found = self._log.action.numpy(), np.zeros(self._log.n_actions)
        found[action] = self.taken
        is_constant = np.allclose(found[action], self.taken) and np.isclose(found.sum(), 1, 0.02)
        return found / found.sum() if is_constant else None

    @cached_property
    def _classifier(self) -> Stack:
        action = self._log.action.numpy()
        sample = Sample(self._inputs(), action, action, self._log.n_actions, self._seed)
        return classify(CLASSIFIERS, sample, self._folds)

    @cached_property
    def _means(self) -> list[Stack]:
        one_arm = np.zeros(len(self._log), np.int64)
        samples = (
            Sample(self._inputs(), one_arm, each, 1, self._seed)
            for each in self._log.action.numpy().T
        )
        return [regress(REGRESSIONS, sample, self._folds) for sample in samples]
