import numpy as np
import pytest
from scipy import stats

from torchup.numerics.student import half_width, two_sided_chance

FREEDOMS = [1, 1.3, 2, 7, 39.5, 1000, 1e9, np.inf]


@pytest.mark.parametrize("level", [0.01, 0.5, 0.95, 0.999999])
def test_the_quantiles_are_scipys(level):
    expected = stats.t.ppf((1 + level) / 2, FREEDOMS)
    np.testing.assert_allclose(half_width(level, FREEDOMS), expected, rtol=1e-7)


@pytest.mark.parametrize("freedom", FREEDOMS)
def test_the_tails_are_scipys(freedom):
    for t in (0, 0.3, 3, 12, 1e6):
        expected = 2 * stats.t.sf(t, freedom)
        assert two_sided_chance(t, freedom) == pytest.approx(expected, rel=1e-7, abs=1e-200)
