"""A cross-fitted mixture of members, weighed by their held-out errors."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import TargetEncoder

from torchup.data.folds import FOLDS, Folds
from torchup.errors import InputError
from torchup.learners import members as builtin
from torchup.learners.encoding import Array, Encoded
from torchup.learners.members import Member, Predict, Sample

_BATCH_ROWS = 50_000
_MIXING_STEPS = 200

REGRESSIONS: dict[str, Member] = {
    "mean": builtin.mean,
    "linear": builtin.linear,
    "kernel": builtin.kernel,
    "boosting": builtin.boosting,
    "network": builtin.network,
}
CLASSIFIERS: dict[str, Member] = {
    "shares": builtin.shares,
    "logistic": builtin.logistic,
    "kernel": builtin.kernel_logistic,
    "boosting": builtin.boosted_classifier,
}


@dataclass(frozen=True, eq=False)
class Stack:
    """The result of `regress` and `classify`.

    Attributes:
        held_out: (N, A) for each row and arm, from the members that did not see the row's fold.
        shares: each member's part in the mixture, by name.
    """

    held_out: Array
    shares: Mapping[str, float]
    _fits: list[Predict]

    def __call__(self, inputs: Encoded, fold: Array | None = None) -> Array:
        """(N, A) at other rows: by the fit that did not see their `fold`, or the mean of all."""
        shares = np.array([*self.shares.values()])
        if fold is None:
            return np.mean([fit(inputs) @ shares for fit in self._fits], 0)
        found = np.zeros((len(fold), self.held_out.shape[1]))
        for k in np.unique(fold):
            found[fold == k] = self._fits[k](inputs.at(fold == k)) @ shares
        return found

    def std(self, inputs: Encoded) -> Array:
        """(N, A) the jackknife's error over the folds, with the members' disagreement."""
        shares = np.array([*self.shares.values()])
        each = np.stack([fit(inputs) for fit in self._fits])
        mixed = each @ shares
        apart = (each.mean(0) - mixed.mean(0)[..., None]) ** 2 @ shares
        return np.sqrt((len(each) - 1) * mixed.var(0) + apart)


def regress(
    members: Mapping[str, Member], sample: Sample, folds: Folds, usable: Array | None = None
) -> Stack:
    """The mean target of each arm, by the mixture with the least held-out squared error.

    Only `usable` rows have a target.
    """
    usable = np.ones(len(sample.arm), bool) if usable is None else usable
    fits, each = _cross_fitted(members, sample, folds, usable, sample.target[:, None])
    errors = each[np.arange(len(each)), sample.arm] - sample.target[:, None]
    errors = (errors * np.sqrt(_mass(folds))[:, None])[usable]
    root = np.asarray(np.linalg.qr(errors / (abs(errors).max() or 1), mode="r"))
    # The last row asks for a sum of 1. However hard it asks, the proportions are the best ones.
    system = np.vstack([root / (np.linalg.norm(root) or 1), np.ones(len(members))])
    shares = nnls(system, np.eye(len(system))[-1])[0]
    return _stack(members, shares / shares.sum(), fits, each)


def classify(members: Mapping[str, Member], sample: Sample, folds: Folds) -> Stack:
    """The chance of each arm, by the mixture with the highest held-out likelihood."""
    indicators = np.eye(sample.n_arms)[sample.arm, 1:]
    fits, each = _cross_fitted(members, sample, folds, np.ones(len(sample.arm), bool), indicators)
    chances = each[np.arange(len(each)), sample.arm]
    mass, chances = _mass(folds)[chances.any(1)], chances[chances.any(1)]
    shares = np.full(len(members), 1 / len(members))
    for _ in range(_MIXING_STEPS if len(chances) else 0):
        shares = shares * (mass / (chances @ shares) @ chances) / mass.sum()
    return _stack(members, shares, fits, each)


def _mass(folds: Folds) -> Array:
    return np.ones(len(folds.fold)) if folds.mass is None else folds.mass


def _stack(members: Mapping[str, Member], shares: Array, fits: list[Predict], each: Array) -> Stack:
    return Stack(each @ shares, dict(zip(members, shares.tolist(), strict=True)), fits)


def _cross_fitted(
    members: Mapping[str, Member], sample: Sample, folds: Folds, usable: Array, targets: Array
) -> tuple[list[Predict], Array]:
    """Each fold's fit of all members, and their (N, A, M) held-out predictions."""

    def fit(seen: Array, held_out: Array) -> tuple[Predict, Array]:
        if not len(seen := seen[usable[seen]]):
            raise InputError("The log has too few rows to fit on one part and assess on another.")
        seen = folds.representative(seen)
        inputs, encode = _with_categories(sample.inputs.at(seen), targets[seen], sample.seed)
        own = Sample(inputs, sample.arm[seen], sample.target[seen], *sample[3:])
        with warnings.catch_warnings():
            # A member that stops early is judged by its held-out error like any other.
            warnings.simplefilter("ignore", ConvergenceWarning)
            fitted = [member(own) for member in members.values()]

        def predict(new: Encoded) -> Array:
            starts = range(0, len(new.scores), _BATCH_ROWS)
            batches = (encode(new.at(slice(start, start + _BATCH_ROWS))) for start in starts)
            found = [np.stack([each(batch) for each in fitted], -1) for batch in batches]
            return np.concatenate([np.zeros((0, sample.n_arms, len(fitted))), *found])

        return predict, predict(sample.inputs.at(held_out))

    fits, parts = zip(*folds.cross_fit(fit), strict=True)
    return list(fits), folds.gathered(list(parts))


def _with_categories(
    inputs: Encoded, targets: Array, seed: int
) -> tuple[Encoded, Callable[[Encoded], Encoded]]:
    """A category with many levels becomes its shrunken mean target, which no row's own enters."""
    if not inputs.codes.size or not targets.size or len(targets) < FOLDS:
        return inputs, lambda new: new

    def fitted(rows: Array) -> Callable[[Array], Array]:
        encoders = [
            TargetEncoder(target_type="continuous").fit(inputs.codes[rows], target[rows])
            for target in (targets - targets.mean(0)).T
        ]
        return lambda codes: np.hstack([encoder.transform(codes) for encoder in encoders])

    inner = Folds(np.random.default_rng(seed).permutation(len(targets)) % FOLDS, FOLDS)
    own = inner.held_out(lambda seen, rest: fitted(seen)(inputs.codes[rest]))
    whole, spread = fitted(np.arange(len(targets))), np.where(own.std(0) > 0, own.std(0), 1)
    return inputs.beside(own / spread), lambda new: new.beside(whole(new.codes) / spread)
