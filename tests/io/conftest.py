import itertools
import warnings

import pytest

import torchup as tu


@pytest.fixture
def file(tmp_path):
    """Writes text or bytes to a new file, and gives its path."""
    serial = itertools.count()

    def write(content, name=None):
        path = tmp_path / (name or f"log{next(serial)}.csv")
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture(autouse=True)
def no_unexpected_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error", tu.TorchupWarning, append=True)
        yield
