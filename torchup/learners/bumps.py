"""A basis for Q: Gaussian bumps around logged rows, and a linear term."""

import numpy as np
from scipy.linalg import block_diag
from scipy.spatial.distance import cdist

from torchup.learners.encoding import Array
from torchup.learners.space import Space
from torchup.policies.choices import Choices

_BUMPS, _ACTION_BUMPS = 200, 12
# The penalty on the kernel's norm of Q, in rows, and that on its linear term.
_PENALTY, _LINEAR_PENALTY = 0.1, 1e-4


class Bumps:
    """Each function is one of the state times one of the action, so a mean over actions is cheap.

    Distances count a feature by its relevance. Half of a bump is shared by all actions.

    Attributes:
        penalty: (F, F) the ridge on the coefficients.
    """

    def __init__(
        self, space: Space, code: Array, actions: Array, relevance: Array, seed: int
    ) -> None:
        self._space, self._is_continuous = space, actions.ndim > 1
        chosen = np.random.default_rng(seed).permutation(len(code))[:_BUMPS]
        code, taken = code[chosen], space.action_code(actions[chosen])
        distances = np.sort(cdist(*[code * relevance**0.5] * 2, "sqeuclidean"), 1)
        # A bump reaches about a tenth of the others.
        width = 2 * np.median(distances[:, len(code) // 10]) or distances.mean() / 10 or 1.0
        self._scale = np.sqrt(relevance / width).astype(np.float32)
        centres = code * self._scale
        self._centres = np.vstack(
            [centres.T, -(centres**2).sum(1) / 2, np.ones_like(centres[:, 0])]
        )
        self._prototypes = taken[:_ACTION_BUMPS]
        kinds = self._of_action(taken)
        own = kinds[:, : len(self._prototypes)] if self._is_continuous else kinds
        own = np.eye(kinds.shape[1], dtype=np.float32)[own.argmax(1)]
        self._mixing = own.T / 2
        gram = np.exp(-cdist(centres, centres, "sqeuclidean") / 2) * (1 + own @ own.T) / 2
        linear = np.eye(kinds.shape[1] + code.shape[1] + 1)
        self.penalty = block_diag(_PENALTY * gram, 0 * linear)
        self.penalty += _LINEAR_PENALTY * np.eye(len(self.penalty))

    def __call__(self, code: Array, actions: Array | Choices) -> Array:
        """(N, F) at one action for each state, or the mean over a policy's choices."""
        kinds = self._kinds(actions)
        bumps = self._of_state(code) * (kinds @ self._mixing + 0.5)
        return np.concatenate([bumps, kinds, code, np.ones_like(code[:, :1])], 1, dtype=np.float64)

    def times(self, theta: Array, code: Array, actions: Array | Choices) -> Array:
        """(N,) the basis times its coefficients, without forming it."""
        heights, by_kind, slopes = np.split(theta[:-1], np.cumsum(self._mixing.shape[::-1]))
        mixed = (np.vstack([self._mixing, np.full_like(heights, 0.5)]) * heights).T
        sums = self._of_state(code) @ mixed.astype(np.float32)
        by_action = ((sums[:, :-1] + by_kind) * self._kinds(actions)).sum(1)
        return by_action + sums[:, -1] + code @ slopes + theta[-1]

    def _of_state(self, code: Array) -> Array:
        scaled = code * self._scale
        sizes = -(scaled**2).sum(1, keepdims=True) / 2
        exponents = np.hstack([scaled, np.ones_like(sizes), sizes]) @ self._centres
        # The floor keeps products of bumps clear of subnormal numbers, which are slow.
        return np.exp(np.maximum(exponents, -30, out=exponents), out=exponents)

    def _kinds(self, actions: Array | Choices) -> Array:
        if not isinstance(actions, Choices):
            return self._of_action(self._space.action_code(actions))
        if actions.actions is None:
            return actions.chances.numpy().astype(np.float32)
        return self._of_action(self._space.action_code(actions.actions.numpy())).mean(1)

    def _of_action(self, code: Array) -> Array:
        if not self._is_continuous:
            return code
        distances = ((code[..., None, :] - self._prototypes) ** 2).mean(-1)
        return np.concatenate([np.exp(-distances / 4), code], -1)
