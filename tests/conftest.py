import copy
import gc
import signal
import warnings

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

# With torch loaded, each search for garbage is slow.
gc.set_threshold(50_000)

# A background job starts with Ctrl-C ignored, and the tests that press it would wait in vain.
signal.signal(signal.SIGINT, signal.default_int_handler)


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
        # Building the flags of every command takes longer than most jobs, so only one is built.
        own, args = copy.copy(app), [str(arg) for arg in args]
        if named := [each for each in app.registered_commands if each.name in args[:1]]:
            own.registered_commands = named
        with warnings.catch_warnings():
            return CliRunner().invoke(own, args, catch_exceptions=False)

    return run
