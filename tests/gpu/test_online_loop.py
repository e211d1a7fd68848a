"""The CUDA online loop on a real device."""

import pytest
import torch
from torch.testing import assert_close

import torchup as tu


@pytest.mark.gpu
@pytest.mark.filterwarnings("error::torchup.TorchupWarning")
@pytest.mark.parametrize("agent", ["auto", "full", "duipi", "duipi-qm", "r-max", "mbie-eb"])
def test_the_cuda_loop_equals_the_cpus(agent):
    pytest.importorskip("numba_cuda")
    options = {"steps": 100, "trials": 70, "compiled": True}
    cpu, cuda = (tu.explore("trap", agent, device=d, **options) for d in ("cpu", "cuda"))
    assert torch.equal(cuda.totals.cpu(), cpu.totals)
    assert_close(cuda.agent.q.cpu(), cpu.agent.q, rtol=1e-9, atol=1e-12)
