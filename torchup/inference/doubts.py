"""What no interval can cover, and how large it would have to be to undo a verdict."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from torchup.data.estimate import normal_quantile, rounded
from torchup.data.features import FeatureKinds, as_floats, features_of
from torchup.data.formula import columns_of
from torchup.data.transitions import Transitions
from torchup.inference.measuring import Measured
from torchup.learners.encoding import Array, Encoding
from torchup.planning.untracked import untracked

_MOST_ROWS = 20_000


@dataclass(frozen=True)
class Robustness:
    """How strong a hidden cause of both the action and the outcome would have to be.

    A cause that explains the share r of what is left of the outcome's variance, and the same share
    of the weights', biases the gain by at most r/√(1 − r) · √(E δ² · E w²) (Chernozhukov, Cinelli,
    Newey, Sharma and Syrgkanis, 2022).

    Attributes:
        value: the r at which the gain could be 0; the robustness value.
        of_interval: the r at which its interval could reach 0.
        feature, of_feature: the known feature that would do most harm if hidden, and its own r.
    """

    value: float
    of_interval: float
    feature: str | None = None
    of_feature: float = 0.0

    @property
    def sentence(self) -> str:
        known = f"; the strongest known feature, {self.feature}, has {self.of_feature:.1%}"
        return (
            f"A hidden cause would have to explain {self.of_interval:.1%} of what is left in both "
            f"the action and the outcome to undo the verdict{known if self.feature else ''}."
        )


def robustness(measured: Measured, level: float) -> Robustness | None:
    """None where the chances are known, so that no hidden cause of the actions matters."""
    rows, influence = measured.rows, untracked(measured.influence)
    if rows is None or influence is None or rows.propensity is not None:
        return None
    count, weights, errors = (
        x.cpu().double() for x in (influence.count, influence.weights, influence.errors)
    )
    noise = (count * (weights != 0)) @ errors**2 / (count @ (weights != 0).double()).clamp(min=1)
    pieces = measured.audit.units.n_rows / len(rows)
    scale = float(noise * count.sum() * (count @ weights**2)) ** 0.5 * pieces
    if not scale > 0:
        return None
    gain = untracked(measured.estimate)
    nearer = min(abs(float(end)) for end in gain.interval(level))
    strengths = _strength(float(gain.value) / scale), _strength(nearer / scale)
    return Robustness(*strengths, *_strongest_feature(rows[:: 1 + len(rows) // _MOST_ROWS]))


def unseen_outcome(measured: Measured, level: float) -> str:
    """A sentence on an outcome that the log is too short to show, for a gain with a verdict."""
    if measured.spread is None:
        return ""
    gain, reach = untracked(measured.estimate), normal_quantile(level)
    size, side = abs(float(gain.value)), int(gain.value < 0)
    weight, total = (float(untracked(x[side])) for x in measured.spread.weights_by_sign)
    margin = min(abs(float(end)) for end in gain.interval(level))
    if not weight > 0:
        return ""
    # The skew at which the interval, as `Spread` widens it, would reach 0.
    loss = (size**2 - (size - margin) ** 2) / (reach**2 * size) / weight
    rarity = max(total / weight / -math.log1p(-level), 1)
    return (
        f"An outcome that the log never shows could still occur once in about {rarity:,.0f} "
        f"decisions of the {('new', 'old')[side]} policy. It would have to cost "
        f"{rounded(loss, loss)} more than a usual one to undo the verdict."
    )


def _strength(bias: float) -> float:
    """The r with r/√(1 − r) equal to this."""
    return (math.sqrt(bias**4 + 4 * bias**2) - bias**2) / 2


def _strongest_feature(rows: Transitions) -> tuple[str | None, float]:
    """By how much linear fits of the reward and of the action lose without it."""
    states, features = _as_features(rows)
    encoding = Encoding(states, features)
    if not (len(encoding.source) or encoding.many):
        return None, 0.0
    (inputs, _, codes), action = encoding(states), rows.action.numpy()
    taken = action if rows.continuous_actions else np.eye(rows.n_actions)[action][:, 1:]
    if not taken.size:
        return None, 0.0
    reward = rows.reward.numpy()[:, None]
    of_reward = _partial_shares(np.hstack([inputs, taken]), codes, reward, encoding)
    of_action = _partial_shares(inputs, codes, taken, encoding)
    biases = {i: math.sqrt(of_reward[i] * x / max(1 - x, 1e-9)) for i, x in of_action.items()}
    strongest = max(biases, key=biases.__getitem__)
    strength = _strength(biases[strongest])
    return (list(features)[strongest], strength) if round(strength, 3) else (None, 0.0)


def _as_features(rows: Transitions) -> tuple[Array, FeatureKinds]:
    if rows.has_vector_states:
        return rows.state.flatten(1).numpy(), features_of(rows)
    columns = columns_of(rows.states)
    columns.pop("state" if len(columns) > 1 else "", None)
    states = torch.stack([as_floats(each[rows.state]) for each in columns.values()], 1)
    return states.numpy(), {name: each.labels for name, each in columns.items()}


def _partial_shares(
    inputs: Array, codes: Array, targets: Array, encoding: Encoding
) -> dict[int, float]:
    """What each feature explains of what the others leave, in the target where that is most."""
    inputs, targets = inputs - inputs.mean(0), targets - targets.mean(0)
    inverse = np.linalg.pinv(inputs.T @ inputs, hermitian=True)
    slopes = inverse @ inputs.T @ targets
    errors, found = targets - inputs @ slopes, {}
    left = (errors**2).sum(0)
    for feature, column in zip(encoding.many, codes.T, strict=True):
        _, level, sizes = np.unique(column, return_inverse=True, return_counts=True)
        between = np.array([np.bincount(level, each) ** 2 @ (1 / sizes) for each in errors.T])
        # Adjusted for what so many levels would explain by chance.
        kept = (1 - between / left.clip(min=1e-300)) * len(level) / max(len(level) - len(sizes), 1)
        # Levels of one row each, as of an id, explain everything and show nothing.
        found[feature] = float((1 - kept.min()).clip(0)) if len(level) >= 2 * len(sizes) else 0.0
    for feature in np.unique(encoding.source).tolist():
        own = np.flatnonzero(encoding.source == feature)
        gained = (slopes[own] * (np.linalg.pinv(inverse[np.ix_(own, own)]) @ slopes[own])).sum(0)
        found[feature] = float((gained / (gained + left).clip(min=1e-300)).max().clip(0))
    return found
