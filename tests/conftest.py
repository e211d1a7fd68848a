import os
import signal
import sys
import warnings
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from torch.overrides import TorchFunctionMode

import torchup

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

# A background job starts with Ctrl-C ignored, and the tests that press it would wait in vain.
signal.signal(signal.SIGINT, signal.default_int_handler)

PACKAGE = str(Path(torchup.__file__).parent) + os.sep
FACTORIES = {
    *(torch.arange, torch.empty, torch.eye, torch.full, torch.linspace, torch.logspace),
    *(torch.ones, torch.rand, torch.randint, torch.randn, torch.randperm, torch.tensor),
    *(torch.tril_indices, torch.triu_indices, torch.zeros),
    *(torch.sparse_coo_tensor, torch.sparse_csr_tensor),
}


class NoStrayTensors(TorchFunctionMode):
    """Fails where the package makes a tensor without naming its device.

    Such a tensor lands on the CPU whatever the model's device, which no CPU test would notice.
    """

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        stray = func in FACTORIES or (func is torch.as_tensor and not torch.is_tensor(args[0]))
        if stray and kwargs.get("device") is None and kwargs.get("out") is None:
            caller = sys._getframe(1)
            if caller.f_code.co_filename.startswith(PACKAGE):
                pytest.fail(
                    f"torch.{func.__name__} without device= at "
                    f"{caller.f_code.co_filename}:{caller.f_lineno}"
                )
        return func(*args, **kwargs)


@pytest.fixture(autouse=True)
def no_stray_tensors():
    with NoStrayTensors():
        yield


@pytest.fixture(autouse=True)
def kernels_not_yet_loaded(monkeypatch):
    """Which path a model of middling size takes must not depend on the tests before."""
    monkeypatch.setattr("torchup.numerics.kernels.dispatch._plain_calls", 0)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture
def cli():
    """Runs `torchup ARGS...` in this process; gives .exit_code, .stdout and .stderr."""
    from typer.testing import CliRunner

    from torchup.cli.app import app

    def run(*args):
        with warnings.catch_warnings():
            return CliRunner().invoke(app, [str(arg) for arg in args], catch_exceptions=False)

    return run
