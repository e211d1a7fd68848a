import pytest
import torch
from torch.testing import assert_close

import torchup as tu
from torchup import domains


def test_a_drawn_row_has_the_moments_of_its_dirichlet():
    p = torch.tensor([[[0.2, 0.8]], [[0.5, 0.5]]], dtype=torch.float64)
    model = tu.Model.from_tensors(p, [[100.0], [101.0]], counts=9, states=["a", "b"])
    drawn = tu.evaluate(model, [0, 0], gamma=0.5).sample_models(samples=20_000, seed=0)
    rows = drawn.tensors()[0]
    assert (drawn.batch_shape, list(drawn.states)) == ((20_000,), ["a", "b"])
    assert_close(rows.mean(0), p, rtol=0, atol=0.005)
    assert_close(rows.var(0), p * (1 - p) / 10, rtol=0.04, atol=0)
    assert_close(drawn.mean_reward[0], model.mean_reward)


def open_ended(**options):
    """Text labels, noisy rewards with an offset, and a state that is only a successor."""
    log = tu.Transitions(
        list("aaabbbaab"),
        list("xyxxyxyxx"),
        [11.0, 12, 13, 10, 15, 12, 11, 14, 10],
        list("babcabbac"),
    )
    return tu.estimate(log, **options)


@pytest.mark.filterwarnings("ignore:The log has no terminal column")
@pytest.mark.parametrize(
    "make",
    [
        open_ended,
        lambda: open_ended(dead_ends="terminal"),
        lambda: open_ended(estimator=tu.Dirichlet(0.3), storage="sparse"),
        lambda: tu.estimate_from_counts(
            *domains.sample_counts(domains.river_swim(), logs=2, per_pair=5, seed=0)
        ),
    ],
)
def test_the_drawn_models_are_those_whose_q_is_sampled(make):
    found = tu.solve(make(), gamma=0.8)
    again = tu.evaluate(found.sample_models(samples=7, seed=3), found.policy, gamma=0.8)
    expected = found.sample_q(samples=7, seed=3)
    assert again.q.shape == expected.shape
    # The later members of a batch get other random numbers.
    assert_close(*(q.unsqueeze(1).flatten(1, -3)[:, 0] for q in (again.q, expected)))
    assert not again.q_std.any()
    with pytest.raises(tu.TooLargeError, match="Draw fewer"):
        found.sample_models(samples=10**9, seed=0)
