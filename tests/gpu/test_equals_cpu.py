"""Every job gives the CPU's figures: on CUDA, and without one on a pretended second device."""

import contextlib
import functools

import pytest
import torch
from support.device_jobs import JOBS
from support.pretend_device import PRETEND, MixedDevices, pretending
from support.random_models import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::torchup.TorchupWarning")
# Large models' probes are solved roughly, and a neural fit stops at a tolerance of its own.
TOLERANCES = {"probes": 1e-3, "neural": 1e-6}


@functools.cache
def on_the_cpu(job):
    return job("cpu", torch.float64)


@pytest.mark.parametrize("job", JOBS, ids=lambda job: job.__name__)
@pytest.mark.parametrize(
    ("device", "dtype"),
    [
        pytest.param(PRETEND, torch.float64, id="pretend-float64"),
        pytest.param("cpu", torch.float32, id="cpu-float32"),
        pytest.param("cuda:0", torch.float64, id="cuda-float64", marks=pytest.mark.gpu),
        pytest.param("cuda:0", torch.float32, id="cuda-float32", marks=pytest.mark.gpu),
    ],
)
def test_a_device_gives_the_figures_of_the_cpu(job, device, dtype):
    with pretending() if device is PRETEND else contextlib.nullcontext():
        found = job(device, dtype)
        assert {each.device for each in found} == {torch.device(device)}
    tolerance = TOLERANCES.get(job.__name__, 1e-9) if dtype == torch.float64 else 1e-2
    for value, expected in zip(found, on_the_cpu(job), strict=True):
        assert_close(value.detach(), expected.detach(), tolerance)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(3, device="cpu"),
        lambda x: x * torch.from_numpy(x.cpu().numpy()),
        lambda x: torch.ones(3)[x.long()],
        lambda x: torch.cat([x.cpu(), x]),
        lambda x: (2 * x).numpy(),
    ],
)
def test_the_pretended_device_refuses_what_cuda_would(mistake):
    with pretending(), pytest.raises(MixedDevices):
        mistake(torch.ones(3).to(PRETEND))
