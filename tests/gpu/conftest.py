import os
import sys
from pathlib import Path

import pytest
import torch
from torch.overrides import TorchFunctionMode

import torchup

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
