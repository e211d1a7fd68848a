"""The regressions and classifiers that a stack chooses among.

A member is fitted to encoded rows, each with its arm and its target, and gives a function from
encoded rows to one prediction for each arm. Their sizes decide how long a fit takes. How far each
member is believed is decided by its held-out error.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPRegressor

from torchup.errors import InputError
from torchup.learners.encoding import Array, Encoded

_PENALTIES = np.logspace(-4, 6, 31)[:, None]
_LANDMARKS, _LANDMARKS_A_COLUMN, _HIDDEN_UNITS, _NETWORK_STEPS = 100, 16, 16, 60
# The smooth members gain little from more rows, and boosting takes over there.
_MOST_KERNEL_ROWS, _MOST_NETWORK_ROWS = 10_000, 2_500
# Boosting stops by its error on every so-manyth row.
_VALIDATION = 6


class Sample(NamedTuple):
    """The rows of one fit. A classifier predicts the arm, and has no use for the target."""

    inputs: Encoded
    arm: Array
    target: Array
    n_arms: int
    seed: int

    def at_most(self, size: int) -> "Sample":
        if len(self.arm) <= size:
            return self
        rows = np.random.default_rng(self.seed).choice(len(self.arm), size, replace=False)
        return Sample(self.inputs.at(rows), self.arm[rows], self.target[rows], *self[3:])


Predict = Callable[[Encoded], Array]
Member = Callable[[Sample], Predict]


def mean(sample: Sample) -> Predict:
    """Each arm's mean; for an arm without rows, that of all."""
    overall, counts = sample.target.mean(), np.bincount(sample.arm, minlength=sample.n_arms)
    excess = np.bincount(sample.arm, sample.target - overall, sample.n_arms) / counts.clip(min=1)
    return lambda inputs: np.tile(overall + excess, (len(inputs.scores), 1))


def linear(sample: Sample) -> Predict:
    return _ridge(sample, lambda inputs: inputs.standard)


def kernel(sample: Sample) -> Predict:
    sample = sample.at_most(_MOST_KERNEL_ROWS)
    return _ridge(sample, _kernel_basis(sample.inputs, sample.seed))


def boosting(sample: Sample) -> Predict:
    def fit(inputs: Array, target: Array) -> Any:
        return _boosted(HistGradientBoostingRegressor, inputs, target, sample)

    return _with_the_arm_as_input(sample, fit)


def network(sample: Sample) -> Predict:
    model = MLPRegressor(
        hidden_layer_sizes=(_HIDDEN_UNITS,),
        activation="tanh",
        solver="lbfgs",
        alpha=1.0,
        max_iter=_NETWORK_STEPS,
        random_state=sample.seed,
    )
    return _with_the_arm_as_input(sample.at_most(_MOST_NETWORK_ROWS), model.fit)


def of_regressor(regressor: Any) -> Member:
    """A user's regressor, of which each arm of each fold gets a fresh copy."""

    def member(sample: Sample) -> Predict:
        def fitted(rows: Array) -> Callable[[Array], Array]:
            model = clone(regressor, safe=False)
            if getattr(model, "random_state", 0) is None:
                model.random_state = sample.seed
            _checked(regressor, model.fit, sample.inputs.standard[rows], sample.target[rows])
            return lambda inputs: _predictions(regressor, model, inputs)

        own = [sample.arm == arm for arm in range(sample.n_arms)]
        models = [fitted(rows if rows.any() else ~rows) for rows in own]
        return lambda inputs: np.stack([model(inputs.standard) for model in models], 1)

    return member


def shares(sample: Sample) -> Predict:
    found = np.bincount(sample.arm, minlength=sample.n_arms) / len(sample.arm)
    return lambda inputs: np.tile(found, (len(inputs.scores), 1))


def logistic(sample: Sample) -> Predict:
    return _classifier(sample, lambda inputs: inputs.standard, LogisticRegression().fit)


def kernel_logistic(sample: Sample) -> Predict:
    sample = sample.at_most(_MOST_KERNEL_ROWS)
    return _classifier(
        sample, _kernel_basis(sample.inputs, sample.seed), LogisticRegression(tol=1e-3).fit
    )


def boosted_classifier(sample: Sample) -> Predict:
    def fit(inputs: Array, arm: Array) -> Any:
        return _boosted(HistGradientBoostingClassifier, inputs, arm, sample)

    return _classifier(sample, lambda inputs: inputs.scores, fit)


def smooth_basis(inputs: Encoded, seed: int) -> Array:
    """(N, P) a constant, the numbers themselves and, if they are few enough, the kernel's basis."""
    parts = [np.ones((len(inputs.scores), 1)), inputs.standard]
    if len(inputs.scores) <= 10 * _MOST_KERNEL_ROWS:
        parts.append(_kernel_basis(inputs, seed)(inputs))
    return np.hstack(parts)


def gaussian_bumps(scores: Array, count: int, seed: int) -> Callable[[Array], Array]:
    """Around some of the rows, and as wide as the typical distance between two."""
    width = max(2 * scores.var(0).sum(), 1.0)
    return Nystroem(gamma=1 / width, n_components=count, random_state=seed).fit(scores).transform


def _ridge(sample: Sample, basis: Callable[[Encoded], Array]) -> Predict:
    """What the arms share, and then each arm's own departure from that, each with its penalty."""
    inputs, arm, level = basis(sample.inputs), sample.arm, mean(sample)
    target = sample.target - level(sample.inputs)[np.arange(len(arm)), arm]
    members = [arm == each for each in range(sample.n_arms)]
    centres = np.stack([inputs[rows].mean(0) if rows.any() else inputs.mean(0) for rows in members])
    inputs = inputs - centres[arm]
    grams = [inputs[rows].T @ inputs[rows] for rows in members]
    shared = _slopes(sum(grams), inputs, target)
    target = target - inputs @ shared
    each = zip(grams, members, strict=True)
    own = np.stack([shared + _slopes(gram, inputs[rows], target[rows]) for gram, rows in each])
    return lambda new: level(new) + basis(new) @ own.T - (centres * own).sum(1)


def _slopes(gram: Any, inputs: Array, target: Array) -> Array:
    """Ridge regression of centred rows, with the penalty of generalised cross-validation."""
    sizes, axes = np.linalg.eigh(gram)
    sizes, along = sizes.clip(min=0), target @ inputs @ axes
    explained = (along**2 * (sizes + 2 * _PENALTIES) / (sizes + _PENALTIES) ** 2).sum(1)
    freedom = len(target) - 1 - (sizes / (sizes + _PENALTIES)).sum(1)
    error = np.where(freedom > 1, (target @ target - explained) / freedom.clip(min=1) ** 2, np.inf)
    # Of equal errors, the strongest penalty's counts.
    return axes @ (along / (sizes + _PENALTIES[::-1][error[::-1].argmin()]))


def _kernel_basis(rows: Encoded, seed: int) -> Callable[[Encoded], Array]:
    count = min(_LANDMARKS, _LANDMARKS_A_COLUMN * rows.scores.shape[1], len(rows.scores))
    bumps = gaussian_bumps(rows.scores, count, seed)
    return lambda inputs: np.hstack([inputs.scores, bumps(inputs.scores)])


def _boosted(kind: type, inputs: Array, target: Array, sample: Sample) -> Any:
    """Trees grow with the rows. Each arm gives rows to stop by only once it has some to fit."""
    order = np.random.default_rng(sample.seed).permutation(len(target))
    order = order[sample.arm[order].argsort(kind="stable")]
    place = np.arange(len(order)) - np.searchsorted(sample.arm[order], sample.arm[order])
    stop = place % _VALIDATION == _VALIDATION - 1
    fit, check = order[~stop], order[stop] if stop.any() else order
    model = kind(
        learning_rate=0.2,
        max_iter=300,
        max_leaf_nodes=max(4, round(len(fit) ** (1 / 3) / 2)),
        early_stopping=True,
        n_iter_no_change=5,
        random_state=sample.seed,
    )
    return model.fit(inputs[fit], target[fit], X_val=inputs[check], y_val=target[check])


def _with_the_arm_as_input(sample: Sample, fit: Callable[[Array, Array], Any]) -> Predict:
    level, signs = mean(sample), np.eye(sample.n_arms)[:, 1 if sample.n_arms == 2 else 0 :]
    target = sample.target - level(sample.inputs)[np.arange(len(sample.arm)), sample.arm]
    if not (spread := target.std()) > 0:
        return level
    model = fit(np.hstack([sample.inputs.scores, signs[sample.arm]]), target / spread)

    def predict(inputs: Encoded) -> Array:
        rows = len(inputs.scores)
        each = (np.hstack([inputs.scores, np.tile(sign, (rows, 1))]) for sign in signs)
        return level(inputs) + spread * np.stack([*map(model.predict, each)], 1)

    return predict


def _classifier(
    sample: Sample, basis: Callable[[Encoded], Array], fit: Callable[[Array, Array], Any]
) -> Predict:
    if np.ptp(sample.arm) == 0:
        return shares(sample)
    model = fit(basis(sample.inputs), sample.arm)
    return lambda inputs: model.predict_proba(basis(inputs)) @ np.eye(sample.n_arms)[model.classes_]


def _checked(regressor: Any, call: Callable[..., Any], *arguments: Array) -> Any:
    try:
        return call(*arguments)
    except Exception as error:
        raise InputError(
            f"The learner {type(regressor).__name__} failed on {len(arguments[0]):,} rows: {error}"
        ) from error


def _predictions(regressor: Any, model: Any, inputs: Array) -> Array:
    found = _checked(regressor, lambda rows: np.asarray(model.predict(rows), np.float64), inputs)
    if found.size != len(inputs) or not np.isfinite(found).all():
        raise InputError(
            f"The learner {type(regressor).__name__} must predict one finite number for each row. "
            f"For {len(inputs):,} rows it gave {np.isfinite(found).sum():,}."
        )
    return found.ravel()
