import numpy as np
import pytest
import torch
from support.random_models import assert_close

from torchup.numerics.dense import Factored
from torchup.numerics.safe import safe_sqrt


@pytest.mark.parametrize("adjoint", [False, True])
@pytest.mark.parametrize(
    ("of_t", "of_b"), [((), ()), ((2, 1), (2, 5)), ((1, 5), (2, 1)), ((3,), ())]
)
def test_solves_broadcast_like_numpy(adjoint, of_t, of_b):
    rng = np.random.default_rng(0)
    t, b = rng.normal(size=(*of_t, 4, 4)), rng.normal(size=(*of_b, 4, 2))
    inverse = np.linalg.inv(np.eye(4) - (t.swapaxes(-1, -2) if adjoint else t))
    found = Factored(torch.from_numpy(t)).solve(torch.from_numpy(b), adjoint=adjoint)
    assert_close(found, inverse @ b)


def test_the_square_root_is_flat_at_zero_and_keeps_nan():
    variance = torch.tensor([0.0, 4.0], requires_grad=True)
    safe_sqrt(variance).sum().backward()
    assert variance.grad.tolist() == [0, 0.25]
    assert safe_sqrt(torch.tensor(torch.nan)).isnan()
