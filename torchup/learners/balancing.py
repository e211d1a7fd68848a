"""Weights that make the logged rows resemble the policy's visits, where propensities are learned.

The bias of J + Σ wδ is the error of Q, summed over the visits less summed by the weights. A learned
b leaves much of it: both fits are shrunk, and so both miss the same part of a confounder. The
weights are therefore tilted until the two sums nearly agree for every smooth function of the state,
every threshold of a feature and every category (Hirshberg and Wager, 2021). No outcome enters, so
no row has to be held out.

The tilt is the adjoint of a ridge regression. Its prior expects a misfit with ln(1 + E²) times the
variance of the noise, where E is the `evidence` of confounding. So a trial is left as it is,
and under confounding the prior grows with n, as it must for the bias to vanish faster than σ.
"""

import numpy as np
from scipy.special import ndtri

from torchup.learners.encoding import Array
from torchup.learners.members import gaussian_bumps
from torchup.learners.task import Task

_MOST_BUMPS, _MOST_CUTS, _MOST_CELLS, _BATCH_ROWS = 300, 16, 50_000_000, 20_000


def balanced(task: Task, weight: Array, visits: Array, evidence: float) -> Array:
    """(N,) weights with the sum of `visits`. A row without weight gets none."""
    if not (weight.any() and visits.any()):
        return weight
    total, weight, visits = visits.sum(), weight / weight.sum(), visits / visits.sum()
    if not evidence:
        return total * weight
    prior = np.log1p(evidence**2) / (weight @ weight)
    for level in task.inputs.codes.T.astype(np.int64) + 1:
        strength = prior * _likeness(level[visits > 0], weight[visits > 0] > 0)
        wanted, found = (1 + strength * np.bincount(level, each) for each in (visits, weight))
        weight = weight * (wanted / found)[level]
        weight /= weight.sum()
    basis = task.shared("balanced", lambda: _basis(task))
    centre, own = _mean(basis, weight), np.flatnonzero(weight)
    gram = np.eye(len(centre))
    for rows in _batches(own):
        centred = basis[rows] - centre
        gram += centred.T * (prior * weight[rows]) @ centred
    slopes = np.linalg.solve(gram, prior * (_mean(basis, visits) - centre))
    weight = weight * np.maximum(1 + basis @ slopes.astype(basis.dtype) - centre @ slopes, 0)
    return weight * total / weight.sum()


def _likeness(level: Array, is_taken: Array) -> float:
    """The correlation of the actions within a category. Without any, it confounds nothing."""
    centred, sizes = is_taken - is_taken.mean(), np.bincount(level)
    products = np.sum(np.bincount(level, centred) ** 2) - centred @ centred
    most = sizes @ (sizes - 1) * centred.var()
    return float(np.clip(products / most, 0, 1)) if most else 0.0


def _basis(task: Task) -> Array:
    """(N, F) the normal scores, steps in each, and Gaussian bumps. Each part is about 1 long."""
    scores = task.inputs.scores
    size, width = scores.shape
    count = min(size, _MOST_BUMPS, 1 + _MOST_CELLS // size)
    bumps, length = gaussian_bumps(scores, count, 0), np.sqrt(scores.var(0).sum()) or 1
    n_cuts = min(_MOST_CUTS, count // width)
    cuts = ndtri((np.arange(n_cuts) + 0.5) / n_cuts)
    # A step at a random quantile has the variance 1/6.
    height = np.sqrt(6 / max(n_cuts * width, 1))
    basis = np.empty((size, width * (1 + n_cuts) + count), np.float32)
    for rows in _batches(np.arange(size)):
        steps = height * (scores[rows, :, None] > cuts).reshape(len(rows), -1)
        basis[rows] = np.hstack([scores[rows] / length, steps, bumps(scores[rows])])
    return basis


def _mean(basis: Array, shares: Array) -> Array:
    return np.sum([shares[rows] @ basis[rows] for rows in _batches(np.flatnonzero(shares))], 0)


def _batches(rows: Array) -> list[Array]:
    return np.array_split(rows, 1 + len(rows) // _BATCH_ROWS)
