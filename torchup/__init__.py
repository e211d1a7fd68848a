"""Error bars for reinforcement learning.

The public names are the imports in `__init__.pyi`. Each loads on first use, so that
`torchup --help` does not import torch.
"""

from torchup.exports import lazy_exports

__version__ = "0.2.0"
__all__, __getattr__ = lazy_exports(__name__)


def __dir__() -> list[str]:
    return __all__
