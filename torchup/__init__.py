"""Error bars for reinforcement learning.

The public names are the imports in `__init__.pyi`. Each loads on first use, so that
`torchup --help` does not import torch.
"""

import lazy_loader

__version__ = "0.3.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
