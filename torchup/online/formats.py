"""The versioned file of an agent or a run. docs/reference/model-file.md describes it."""

from torch import Tensor

KIND, VERSION = "exploration", 3
RUN_FILE = "run.safetensors"
OBSERVATIONS_FILE = "observations.csv"


def prefixed(group: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {f"{group}.{name}": tensor for name, tensor in tensors.items()}


def group_of(group: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """The inverse of `prefixed`."""
    names = (name for name in tensors if name.startswith(f"{group}."))
    return {name.partition(".")[2]: tensors[name] for name in names}


def agent_part(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: x for name, x in tensors.items() if not name.startswith(("run.", "domain."))}


def fill(table: Tensor | None, stored: Tensor) -> None:
    """Copy a stored tensor into one that it must fit."""
    if not isinstance(table, Tensor) or (table.shape, table.dtype) != (stored.shape, stored.dtype):
        raise ValueError(f"an unexpected tensor of shape {tuple(stored.shape)}")
    table.copy_(stored)


def indices_below(size: int, indices: Tensor) -> Tensor:
    """Stored indices, checked, because the compiled loops trust them."""
    if ((indices < 0) | (indices >= size)).any():
        raise ValueError(f"an index outside 0 to {size - 1}")
    return indices
