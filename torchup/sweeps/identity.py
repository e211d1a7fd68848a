"""What tells one cell's result from another's, from one sweep to the next."""

import hashlib
import inspect
import json
from functools import cache
from pathlib import Path
from typing import Any

from torch import Tensor, nn

import torchup
from torchup.domains.domain import Domain
from torchup.online.agents import BUILT_IN
from torchup.online.base import BaseAgent


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


@cache
def library_identity() -> str:
    """torchup's own source: an agent may change between two commits of one version."""
    files = sorted(Path(torchup.__file__).parent.rglob("*.py"))
    return digest(torchup.__version__, *(file.read_text(encoding="utf-8") for file in files))


def domain_identity(given: Any, simulator: Any) -> str | None:
    """A table's content, or a Gymnasium id. None for a function, which may make anything."""
    if not isinstance(simulator, Domain):
        return given if isinstance(given, str) else None
    return digest(*map(_content, simulator.parts().values()))


def agent_identity(kind: type[BaseAgent]) -> str | None:
    """The source of the classes that the user wrote. None if Python no longer has it."""
    built_in = {base for each in BUILT_IN.values() for base in each.__mro__}
    try:
        return digest(*(inspect.getsource(base) for base in kind.__mro__ if base not in built_in))
    except (OSError, TypeError):
        return None


def network_identity(network: nn.Module) -> str | None:
    """A network's layers, weights and own source. None if Python no longer has the source."""
    kinds = dict.fromkeys(map(type, network.modules()))
    try:
        own = [
            inspect.getsource(each) for each in kinds if not each.__module__.startswith("torch.")
        ]
    except (OSError, TypeError):
        return None
    return digest(repr(network), own, [_content(x) for x in network.state_dict().values()])


def _content(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return repr(value)
    return value.shape, hashlib.sha256(value.detach().cpu().contiguous().numpy().data).hexdigest()
