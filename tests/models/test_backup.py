import pytest
import torch
from support.random_models import ESTIMATORS, assert_close, random_log, random_policy

import torchup as tu


@pytest.mark.parametrize("storage", ["dense", "sparse"])
@pytest.mark.parametrize("ending", [0, 0.2])
@pytest.mark.parametrize("estimator", ESTIMATORS.values(), ids=ESTIMATORS)
def test_bellman_is_the_dense_statement_of_the_backup(estimator, ending, storage):
    model = tu.estimate(random_log(0, ending=ending, offset=7), estimator, storage=storage)
    q, policy = 9 * random_policy(1), random_policy(2)
    mean = model.backup((policy * q).sum(-1), 0.9)
    assert_close(mean, tu.bellman(q, *model.tensors(), policy, 0.9), 1e-13)


@pytest.mark.parametrize("storage", ["dense", "sparse"])
def test_the_variance_is_that_of_bellman_by_autodiff(storage):
    p, r = tu.estimate(random_log(0)).tensors()
    std, q, policy = r.abs() / 3, 9 * random_policy(1), random_policy(2)
    model = tu.Model.from_tensors(p, r, counts=4, reward_std=std, storage=storage)
    by_p, by_r = torch.func.grad(lambda *x: tu.bellman(q, *x, policy, 0.9).sum(), (0, 1))(p, r)
    p_cov = (torch.diag_embed(p) - p[..., None] * p[..., None, :]) / 5
    expected = torch.einsum("sai,saij,saj->sa", by_p, p_cov, by_p) + (by_r * std).square().sum(-1)
    continuation = 0.9 * (policy * q).sum(-1)
    assert_close(model.noise.covariance(continuation), expected, 1e-13)
    assert_close(model.noise.mean_target(continuation), model.centred_backup(continuation), 1e-13)
