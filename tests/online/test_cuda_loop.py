"""The CUDA loop in numba's simulator, which runs its source in Python, a thread for each trial."""

import importlib
import sys

import numba
import pytest
import torch
from torch.testing import assert_close

import torchup as tu
from torchup import domains, online
from torchup.online import gpu_check

COMPILED = ["auto", "full", "duipi", "duipi-qm", "r-max", "mbie-eb"]
# Unlike a GPU, NumPy remarks on the integers that the random numbers let wrap around.
pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered in scalar")


@pytest.fixture
def gpu(monkeypatch):
    """The module that launches the loop, on the simulator. Agents on the CPU now use it."""
    if (
        torch.cuda.is_available()
        and "numba.cuda" in sys.modules
        and not numba.config.ENABLE_CUDASIM
    ):
        pytest.skip("numba has chosen the real device")
    monkeypatch.setenv("NUMBA_ENABLE_CUDASIM", "1")
    numba.config.reload_config()
    module = importlib.import_module("torchup.online.compiled.gpu")
    monkeypatch.setattr(module, "_THREADS_A_BLOCK", 2)
    monkeypatch.setattr(online.Agent, "on_gpu", True)
    gpu_check._fault.cache_clear()
    yield module
    gpu_check._fault.cache_clear()


@pytest.mark.filterwarnings("error::torchup.TorchupWarning")
@pytest.mark.parametrize("agent", COMPILED)
def test_the_loop_passes_its_check_and_takes_the_steps_of_plain_torch(agent, gpu):
    options = {"steps": 20, "trials": 3, "record": 3, "sweeps": 2, "replan_every": 2}
    plain, fast = (tu.explore("river-swim", agent, compiled=x, **options) for x in (False, True))
    assert fast.agent.compiled and gpu.kernel.cache_info().currsize
    assert torch.equal(fast.agent.visits, plain.agent.visits)
    assert torch.equal(fast.rewards, plain.rewards)
    assert_close(fast.agent.q, plain.agent.q, rtol=1e-12, atol=1e-12)
    assert_close(fast.agent.q_std, plain.agent.q_std, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("fault", ["Its agent.q differs", "It raised OSError: no driver"])
def test_a_faulty_device_falls_back_with_a_warning(fault, gpu, monkeypatch):
    run_trials = gpu.run_trials

    def faulty(trial, constants, tables, *rest):
        if "raised" in fault:
            raise OSError("no driver\nand a long explanation")
        run_trials(trial, constants, tables, *rest)
        q = tables[4]
        q[-1, -1] *= 1 + 1e-6

    monkeypatch.setattr(gpu, "run_trials", faulty)
    with pytest.warns(tu.TorchupWarning, match=f"uses plain torch.*{fault}"):
        run = tu.explore("trap", steps=10, compiled=True)
    assert not run.agent.compiled
    assert torch.equal(run.agent.q, tu.explore("trap", steps=10, compiled=False).agent.q)


@pytest.mark.parametrize(
    ("extra", "states", "compiled"), [(True, 10, True), (False, 10, False), (True, 5000, False)]
)
def test_the_default_needs_the_extra_and_a_small_model(extra, states, compiled, gpu, monkeypatch):
    monkeypatch.setattr("torchup.online.agent.find_spec", lambda name: extra or None)
    assert online.Auto.for_task(domains.garnet(states=states), gamma=0.9).compiled == compiled
