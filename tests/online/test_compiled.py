"""The compiled loops against the torch code that defines them."""

from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

import torchup as tu
from torchup import domains

COMPILED = ["auto", "full", "duipi", "duipi-qm", "r-max", "mbie-eb"]


def awkward_domain():
    """Gaussian rewards, terminations, a time limit and action masks, all at once."""
    domain = domains.garnet(states=7, actions=3, successors=3, reward_noise=0.5, seed=1)
    available = torch.ones(7, 3, dtype=torch.bool)
    available[::2, 0] = False
    extras = {"horizon": 6, "available": available, "reward_std": domain.probability}
    return replace(domain, terminated=domain.successor == 3, **extras)


def assert_same(domain, agent, **options):
    plain, fast = (
        tu.explore(domain, agent, trials=3, record=3, compiled=compiled, **options)
        for compiled in (False, True)
    )
    for trial in range(3):
        for column in ("state", "action", "next_state", "terminated", "truncated"):
            assert torch.equal(*(getattr(run.transitions(trial), column) for run in (plain, fast)))
    assert_close(fast.rewards, plain.rewards, rtol=1e-13, atol=1e-13)
    assert_close(fast.totals, plain.totals, rtol=1e-13, atol=0)
    assert torch.equal(fast.episodes, plain.episodes)
    assert_close(
        fast.episode_return and tuple(fast.episode_return),
        plain.episode_return and tuple(plain.episode_return),
    )
    assert torch.equal(plain.agent.available, fast.agent.available)
    assert_close(fast.agent.q, plain.agent.q, rtol=1e-9, atol=1e-12)
    assert_close(fast.agent.q_std, plain.agent.q_std, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("agent", COMPILED)
def test_every_step_is_the_same(agent):
    paper = {"alpha": 0.1} if agent in ("full", "duipi", "duipi-qm") else {}
    assert_same("trap", agent, steps=60, sweeps=2, **paper)
    assert_same(awkward_domain(), agent, steps=80, sweeps=3, replan_every=2)


def test_a_running_gymnasium_environment_is_the_same():
    pytest.importorskip("gymnasium")
    assert_same("FrozenLake-v1", "auto", steps=60)


def test_threads_and_batch_size_do_not_change_a_trial():
    alone, threads = tu.explore("trap", steps=2000), torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        three, many = (tu.explore("trap", steps=2000, trials=n) for n in (3, 20))
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(many.agent.q[:1], alone.agent.q)
    assert torch.equal(many.totals[:3], three.totals)
    assert (many.agent.visits.sum((1, 2)) == 2000).all()


@pytest.mark.parametrize("options", [{"agent": "psrl"}, {"dtype": torch.float32}])
def test_asking_for_a_loop_that_does_not_exist_is_an_error(options):
    with pytest.raises(tu.InputError, match="compiled=True needs"):
        tu.explore("trap", compiled=True, **options)
