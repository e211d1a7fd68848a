"""Student's t distribution, which torch lacks and the core may not take from scipy.

With t = √ν sinh(u/√ν), the density of u is proportional to cosh(u/√ν)^−ν. That is smooth and falls
at least like e^−u, so one Gauss-Legendre rule integrates its tail for every ν from 1.
"""

import functools

import numpy as np
from numpy.typing import ArrayLike

_NODES, _REACH, _NEWTON_STEPS = 96, 40, 8


@functools.cache
def _rule() -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    return (nodes + 1) * _REACH / 2, weights * _REACH / 2


def _density(u: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    return np.exp(-freedom * np.log1p(2 * np.sinh(u / (2 * np.sqrt(freedom))) ** 2))


def _tail(u: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    nodes, weights = _rule()
    return _density(u[..., None] + nodes, freedom[..., None]) @ weights


def _finite(freedom: ArrayLike) -> np.ndarray:
    return np.asarray(np.minimum(freedom, 1e15), np.float64)


def two_sided_chance(t: float, freedom: float) -> float:
    """The chance that |T| exceeds t."""
    nu = _finite(freedom)
    u = np.asarray(np.sqrt(nu) * np.arcsinh(t / np.sqrt(nu)))
    return float(_tail(u, nu) / _tail(np.zeros(()), nu))


def half_width(level: float, freedom: ArrayLike) -> np.ndarray:
    """The t for which |T| < t has the chance `level`, by Newton's method on the log tail."""
    nu = _finite(freedom)
    wanted = (1 - level) * _tail(np.zeros_like(nu), nu)
    u = np.full_like(nu, np.sqrt(-2 * np.log1p(-level)))
    for _ in range(_NEWTON_STEPS):
        tail = _tail(u, nu)
        u = np.asarray(u + np.log(tail / wanted) * tail / _density(u, nu))
    return np.sqrt(nu) * np.sinh(u / np.sqrt(nu))
