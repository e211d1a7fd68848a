"""Minari data sets, and flat HDF5 files such as those of D4RL."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from torchup.errors import InputError, import_extra
from torchup.io.arrays import ArrayTable
from torchup.io.database import Database, Table
from torchup.io.files import reporting
from torchup.io.limits import MAX_ARRAY_BYTES, check_limit

_FIELDS = ("observations", "actions", "rewards", "terminations", "truncations")


def find_minari_file(folder: Path) -> Path:
    """The HDF5 file in a data set's folder."""
    for path in (folder / "data" / "main_data.hdf5", folder / "main_data.hdf5"):
        if path.is_file():
            return path
    raise InputError(
        f"{folder} is a folder, and no Minari data set in the HDF5 format. "
        f"To read the files in it, use a glob such as '{folder / '*.csv'}'."
    )


def open_hdf5(database: Database, path: Path, name: str, wanted: Callable[[str], bool]) -> Table:
    h5py = import_extra("h5py", "minari")
    with reporting("read", name), h5py.File(path, "r") as file:
        episodes = [key for key in file if key.removeprefix("episode_").isdecimal()]
        if not episodes:
            arrays = {key: item for key, item in file.items() if isinstance(item, h5py.Dataset)}
            _check_size([item for key, item in arrays.items() if wanted(key)], name)
            return ArrayTable(database, arrays, name, "HDF5", wanted)
        episodes.sort(key=lambda key: int(key.removeprefix("episode_")))
        return open_episodes(database, (file[key] for key in episodes), name)


def open_dataset(database: Database, dataset: Any) -> Table:
    """A loaded `minari.MinariDataset`, in any of its formats."""
    episodes = ({key: getattr(e, key) for key in _FIELDS} for e in dataset.iterate_episodes())
    return open_episodes(database, episodes, "the Minari data set")


def open_episodes(database: Database, episodes: Iterable[Any], name: str) -> Table:
    """Each episode has one more observation than it has actions."""
    parts = []
    for number, episode in enumerate(episodes):
        if absent := [key for key in _FIELDS if key not in episode]:
            raise InputError(f"{name} is no Minari data set: an episode has no {absent[0]}.")
        part = {key: _matrix(episode[key], name) for key in _FIELDS}
        seen = part["observations"]
        part |= {"observations": seen[:-1], "next_observations": seen[1:]}
        parts.append(part | {"episode": np.full(len(seen) - 1, number)})
    arrays = {key: np.concatenate([p[key] for p in parts]) for key in (parts[0] if parts else ())}
    return ArrayTable(database, arrays, name, "Minari", lambda _: True)


def _matrix(space: Any, name: str) -> np.ndarray:
    """(steps, D) values, with the parts of a Tuple or Dict space side by side."""
    if isinstance(space, Mapping):
        # Minari stores a Tuple as _index_0, _index_1 and so on.
        space = tuple(space[key] for key in sorted(space, key=lambda key: (len(key), key)))
    if isinstance(space, tuple):
        return np.hstack([_matrix(part, name) for part in space])
    _check_size([space], name)
    values = np.asarray(space)
    return values.reshape(len(values), int(np.prod(values.shape[1:])))


def _check_size(arrays: list[Any], name: str) -> None:
    size = sum(getattr(array, "nbytes", 0) for array in arrays)
    check_limit(size, MAX_ARRAY_BYTES, f"bytes of arrays in {name}", "Use Parquet.")
