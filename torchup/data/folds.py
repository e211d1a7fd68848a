"""Which rows a fit may see."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from torchup.data.scalars import check_seed, check_whole
from torchup.data.transitions import Transitions
from torchup.data.units import Units
from torchup.errors import InputError

Array = np.ndarray
Progress = Callable[[int, int], None]
Fitted = TypeVar("Fitted")

FOLDS = 5


@dataclass(frozen=True, eq=False)
class Folds:
    """The units of a log, dealt to folds. What is said of a row comes from the other folds.

    Attributes:
        fold: (N,) each row's, from 0.
        count: the number of folds. With one there is no cross-fitting: the fit sees all rows.
        mass: (N,) the rows' sampling weights, if they have any.

    >>> import numpy as np, torchup as tu
    >>> log = tu.Transitions(np.zeros((10, 1)), [0] * 10, np.arange(10.0))
    >>> folds, reward = Folds.of(log, count=10), log.reward.numpy()
    >>> folds.held_out(lambda seen, rest: np.full(len(rest), reward[seen].mean()))[[0, 9]]
    array([5., 4.])
    """

    fold: Array
    count: int
    progress: Progress | None = None
    mass: Array | None = None

    @staticmethod
    def of(
        log: Transitions, *, count: int = FOLDS, seed: int = 0, progress: Progress | None = None
    ) -> "Folds":
        """Units that begin with the same action are spread evenly, so every fit sees every arm.

        Rows that know their fold stay together.
        """
        units = (Units.of(log).number(log) if log.fold is None else log.fold).numpy()
        _, begins, unit = np.unique(units, return_index=True, return_inverse=True)
        if len(begins) < min(check_whole("folds", count), 2):
            raise InputError("The log is too short to fit on one part and assess on another.")
        order = np.random.default_rng(check_seed(seed)).permutation(len(begins))
        if not log.continuous_actions:
            order = order[log.action.numpy()[begins[order]].argsort(kind="stable")]
        count = min(count, len(begins))
        mass = None if log.weight is None else log.weight.numpy()
        return Folds((order.argsort() % count)[unit], count, progress, mass)

    def __getitem__(self, rows: Array) -> "Folds":
        mass = None if self.mass is None else self.mass[rows]
        return replace(self, fold=self.fold[rows], mass=mass)

    def representative(self, rows: Array) -> Array:
        """As many of these rows as their weights are worth, drawn evenly by weight.

        Any learner can then be fitted to them, whether it takes weights or not.
        """
        if self.mass is None:
            return rows
        mass = self.mass[rows]
        size = round(mass.sum() ** 2 / (mass @ mass))
        return rows[np.searchsorted(mass.cumsum(), (np.arange(size) + 0.5) * mass.sum() / size)]

    def cross_fit(self, fit: Callable[[Array, Array], Fitted]) -> list[Fitted]:
        """`fit(seen, held_out)` for each fold, with the indices of the other rows and its own."""
        results = []
        for k in range(self.count):
            own = self.fold == k
            seen = own if self.count == 1 else ~own
            results.append(fit(np.flatnonzero(seen), np.flatnonzero(own)))
            if self.progress is not None:
                self.progress(k + 1, self.count)
        return results

    def gathered(self, parts: list[Array]) -> Array:
        """(N, ...) in the order of the rows, from one array for each fold's rows."""
        joined = np.concatenate(parts)
        ordered = np.empty_like(joined)
        ordered[self.fold.argsort(kind="stable")] = joined
        return ordered

    def held_out(self, predict: Callable[[Array, Array], Array]) -> Array:
        """`cross_fit` for a function that gives one entry for each held-out row."""
        return self.gathered(self.cross_fit(predict))
