"""σ for all states of a model too large to invert, from random probes.

With random signs z, δQ = M √u z has the variance of Q in every entry, and costs one solve.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from torchup.data.scalars import check_whole
from torchup.errors import InputError, TooLargeError
from torchup.numerics.buffers import trim_heap
from torchup.numerics.safe import safe_divide, safe_sqrt
from torchup.numerics.transforms import anywhere, largest
from torchup.propagation.bellman import state_values
from torchup.propagation.fixed_point import FixedPoint, Values, sweep_work
from torchup.propagation.operators import OperatorPoint

# One draw gives the signs of so many probes, and so many are solved and tested together.
_BLOCK, _GROUP = 16, 4
# In numbers that a backup reads; this many take up to some minutes.
_MOST_WORK, _WORK_A_PROBE = 3e10, 3e4
# Up to here, a loose solve leaves a probe its three digits.
_LOOSE_GAMMA = 0.999


@dataclass(frozen=True, eq=False)
class ProbedStd:
    """Estimated σ, with its own error.

    Attributes:
        q_std: (*batch, S, A).
        v_std: (*batch, S).
        q_error, v_error: (*batch,) their root-mean-square relative error, from the scatter of the
            probes. It is at most about 1/√(2·probes).
    """

    q_std: Tensor
    v_std: Tensor
    q_error: Tensor
    v_error: Tensor
    probes: int


def probe_std(point: FixedPoint, probes: int, seed: int) -> ProbedStd:
    """Estimate σQ and σV. Where probes are the only way, each is solved to about three digits."""
    if point.criterion.horizon:
        raise InputError("Probes do not work under a horizon. value_at and q_at do, at any size.")
    probes = check_whole("probes", probes, least=2)
    if probes > (most := int(_MOST_WORK / (sweep_work(point.model) + _WORK_A_PROBE)) + _BLOCK):
        raise TooLargeError(
            f"{probes:,} probes are past the limit of {most:,} for a model of this size. "
            "With 200, σ is already good to about 5%."
        )
    trim_heap(point.model.centred_reward)
    generator = np.random.default_rng(check_whole("seed", seed, least=0))
    pair_std, state_std = safe_sqrt(point.pair_variance), safe_sqrt(point.state_variance)
    # In this unit, the fourth powers of rewards of any size are in range.
    unit = max(largest(pair_std), largest(state_std)) or 1.0
    pair_std, state_std = pair_std / unit, state_std / unit
    draws: Iterator[tuple[Tensor, Tensor]]
    if isinstance(point, OperatorPoint):
        draws = ((q / unit, v / unit) for q, v in point.probed(probes, generator))
    else:
        draws = _probed(point, pair_std, state_std, probes, generator, exactly=point.affordable())
    of_q = of_v = (pair_std.new_zeros(()),) * 2
    for q, v in draws:
        of_q, of_v = _with_powers(*of_q, q), _with_powers(*of_v, v)
    q_std, v_std = (unit * safe_sqrt(each[0] / probes) for each in (of_q, of_v))
    errors = _relative_error(*of_q, probes, (-2, -1)), _relative_error(*of_v, probes, (-1,))
    return ProbedStd(q_std, v_std, *errors, probes)


def probed_variances(point: FixedPoint, probes: int, seed: int) -> tuple[Tensor, Tensor]:
    """σQ² and σV² for a search. The error of a pair never taken spreads nowhere, so it is exact."""
    taken, u = point.policy > 0, point.pair_variance
    sources = safe_sqrt(u * taken), safe_sqrt(point.state_variance)
    q, v = u * ~taken, torch.zeros_like(point.state_variance)
    for of_q, of_v in _probed(point, *sources, probes, np.random.default_rng(seed), exactly=False):
        q.addcmul_(of_q, of_q, value=1 / probes)
        v.addcmul_(of_v, of_v, value=1 / probes)
    return q, v


def _probed(
    point: FixedPoint,
    pair_std: Tensor,
    state_std: Tensor,
    probes: int,
    generator: np.random.Generator,
    *,
    exactly: bool,
) -> Iterator[tuple[Tensor, Tensor]]:
    """Each probe's δQ and δV."""
    for first in range(0, probes, _GROUP):
        if not first % _BLOCK:
            pairs, states = _errors(pair_std, generator), _errors(state_std, generator)
        group = [i % _BLOCK for i in range(first, min(first + _GROUP, probes))]
        # Errors are made twice, as keeping those of a group would take much memory.
        sources = torch.stack([state_values(pairs(i), point.policy) + states(i) for i in group])
        for i, moved in zip(group, _solved(point, sources, exactly), strict=True):
            error = pairs(i) + point.model.dynamics.expect(moved.continuation)
            yield point.less_gain(error, moved), moved.v


def _solved(point: FixedPoint, sources: Tensor, exactly: bool) -> Iterable[Values]:
    """The values of each source, by a loose solve if that is allowed."""
    if exactly or anywhere(point.gamma > _LOOSE_GAMMA):
        return map(point.values_of, sources)
    # A residual can grow by 1 / (1 − γ) on its way into the values.
    loose = min(0.1 * (1 - largest(point.gamma)), 4e-3)
    columns = point.chain.solve_columns(sources.movedim(0, -1), loose=loose)
    return map(point.known, columns.unbind(-1))


def _errors(std: Tensor, generator: np.random.Generator) -> Callable[[int], Tensor]:
    """Each of a block of ±std, from a bit for each sign. NumPy draws them, alike on any device."""
    drawn = generator.integers(1 << _BLOCK, size=std.shape, dtype=np.uint16)
    bits = torch.from_numpy(drawn.view(np.int16)).to(std.device)
    return lambda probe: torch.addcmul(std, std, (bits >> probe & 1).to(std), value=-2)


def _with_powers(second: Tensor, fourth: Tensor, probe: Tensor) -> tuple[Tensor, Tensor]:
    """The running sums of the probes' squares and fourth powers."""
    square = probe**2
    return second + square, fourth.addcmul(square, square)


def _relative_error(second: Tensor, fourth: Tensor, probes: int, dims: tuple[int, ...]) -> Tensor:
    """σ errs by half as much, relatively, as the mean of the squares."""
    uncertain = fourth > torch.finfo(fourth.dtype).tiny
    scatter = (safe_divide(probes * fourth, second**2) - 1) * uncertain
    return safe_sqrt(safe_divide(scatter.sum(dims), uncertain.sum(dims)) / (probes - 1)) / 2
