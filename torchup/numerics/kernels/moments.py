"""The mean and the spread of each pair's g = R + x, as in `ParameterNoise`, and their gradient."""

from numpy import uint64

from torchup.numerics.compiling import loop
from torchup.numerics.kernels.rows import Array, SparseRows, span


@loop
def moments(
    rows: SparseRows,
    reward: Array,
    rest: tuple,
    x: Array,
    y: Array,
    out: tuple,
    first: int,
    last: int,
) -> None:
    """Fills `out` with each pair's mean of R + x, its mean of R + y, and their covariance.

    `rest` has the count, frequency and reward of `Unstored`; they are empty where there is none.
    """
    starts, columns, f = rows
    x_means, y_means, spreads = out
    one, prior = uint64(1), len(rest[0]) > 0
    # Sums over the unstored outcomes are those over all, less those over the stored ones.
    x_centre = y_centre = all_xy = 0.0
    if prior:
        for i in range(len(x)):
            x_centre += x[i] / len(x)
            y_centre += y[i] / len(x)
    all_x = all_y = 0.0
    for i in range(len(x) * prior):
        dx, dy = x[i] - x_centre, y[i] - y_centre
        all_x, all_y, all_xy = all_x + dx, all_y + dy, all_xy + dx * dy
    for pair in range(uint64(first), uint64(last)):
        begin, end = span(starts, pair)
        e, x_mean, y_mean, spread = begin, 0.0, 0.0, 0.0
        while e < end:
            x_mean += f[e] * (reward[e] + x[columns[e]])
            y_mean += f[e] * (reward[e] + y[columns[e]])
            e += one
        if prior and rest[0][pair] > 0:
            count, each, paid = rest[0][pair], rest[1][pair], rest[2][pair]
            e, sum_x, sum_y, sum_xy = begin, all_x, all_y, all_xy
            while e < end:
                dx, dy = x[columns[e]] - x_centre, y[columns[e]] - y_centre
                sum_x, sum_y, sum_xy = sum_x - dx, sum_y - dy, sum_xy - dx * dy
                e += one
            x_mean += each * (count * (paid + x_centre) + sum_x)
            y_mean += each * (count * (paid + y_centre) + sum_y)
            dx, dy = paid + x_centre - x_mean, paid + y_centre - y_mean
            spread = each * (sum_xy + dx * sum_y + dy * sum_x + count * dx * dy)
        e = begin
        while e < end:
            dx, dy = reward[e] + x[columns[e]] - x_mean, reward[e] + y[columns[e]] - y_mean
            spread += f[e] * dx * dy
            e += one
        x_means[pair], y_means[pair], spreads[pair] = x_mean, y_mean, spread


@loop
def moments_backward(
    rows: SparseRows, reward: Array, rest: tuple, x: Array, means: Array, by: tuple, out: Array
) -> None:
    """Adds to `out` the gradient by x, where y is x, given those `by` the means and spreads."""
    starts, columns, f = rows
    by_means, by_spreads = by
    prior, constant, slope = len(rest[0]) > 0, 0.0, 0.0
    for pair in range(uint64(len(means))):
        e, end = span(starts, pair)
        by_mean, twice, mean = by_means[pair], 2 * by_spreads[pair], means[pair]
        of_rest = by_rest = 0.0
        if prior and rest[0][pair] > 0:
            by_rest = rest[1][pair] * twice
            of_rest = rest[1][pair] * by_mean + by_rest * (rest[2][pair] - mean)
            constant, slope = constant + of_rest, slope + by_rest
        while e < end:
            value = x[columns[e]]
            stored = f[e] * (by_mean + twice * (reward[e] + value - mean))
            out[columns[e]] += stored - (of_rest + by_rest * value)
            e += uint64(1)
    for i in range(len(x)):
        out[i] += constant + slope * x[i]
