"""The memory that a process may use."""

import pytest
import torch

import torchup as tu
from torchup.numerics import memory


def test_a_job_is_held_against_what_is_free():
    memory.check_fits(10**8, "This")
    with pytest.raises(tu.TooLargeError, match=r"This would take about 9,000,000\.0 GB.*Bin it"):
        memory.check_fits(9e15, "This", "Bin it.")


def test_a_failed_allocation_is_recognised():
    with pytest.raises(RuntimeError) as failure:
        torch.empty(2**58)
    assert memory.is_out_of_memory(failure.value)
    assert not memory.is_out_of_memory(RuntimeError("shapes differ"))
