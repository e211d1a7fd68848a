import pytest
import torch
from support.vector_logs import GAMMA, OneHotProblem, mlp
from torch.testing import assert_close

import torchup as tu
from torchup import neural
from torchup.data.evaluated import Evaluated


def test_the_result_classes_are_shared():
    assert (neural.Comparison, neural.Ranking) == (tu.Comparison, tu.Ranking)


@pytest.mark.parametrize("count", [None, torch.arange(600) % 3 + 1], ids=["rows", "counts"])
def test_a_one_hot_linear_network_has_the_influence_of_a_table(count):
    problem = OneHotProblem()
    vectors = problem.log(count=count)
    labels = problem.log(
        state=problem.state, next_state=problem.next_state, n_states=5, count=count
    )
    model = tu.estimate(labels, estimator=tu.Frequentist())
    table = tu.evaluate(model, problem.table, gamma=GAMMA, start=[0.2] * 5).influence(labels)
    fit = neural.evaluate(mlp(5, 2).double(), vectors, problem.policy, gamma=GAMMA)
    network = fit.starting_at(problem.eye).influence(vectors)
    assert isinstance(fit, Evaluated)
    for name in ("value", "rows", "weights"):
        assert_close(getattr(network, name), getattr(table, name), rtol=0, atol=1e-9)
    with pytest.raises(tu.InputError, match="fitted on"):
        fit.influence(OneHotProblem(seed=1).log())


@pytest.mark.parametrize("seed", range(8))
def test_an_action_seen_once_gets_no_verdict(seed):
    """Both actions pay the same noise, so the true gain is 0."""
    reward = torch.randn(200, generator=torch.Generator().manual_seed(seed))
    action, state, ones = (torch.arange(200) == 70).long(), [0] * 200, torch.ones(200, 1)
    table = tu.compare(
        tu.Transitions(state, action, reward, state), [[0.0, 1]], [[1.0, 0]], gamma=GAMMA
    )
    new, old = (lambda s, a=a: torch.eye(2)[a].expand(len(s), 2) for a in (1, 0))
    log = tu.Transitions(ones, action, reward, ones)
    network = neural.compare(mlp(1, 2), log, new, old, gamma=GAMMA)
    assert table.verdict == network.verdict == "cannot tell"
    assert "Thin data" in network.reason
    assert network.new_thin.once == pytest.approx(1)
