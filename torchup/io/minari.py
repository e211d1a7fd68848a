"""Minari data sets, and flat HDF5 files such as those of D4RL."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from torchup.errors import InputError, import_extra
from torchup.io.arrays import ArrayTable, check_array_bytes
from torchup.io.columns import WantedNames
from torchup.io.database import Database
from torchup.io.files import reporting
from torchup.io.table import SourceTable

_FIELDS = ("observations", "actions", "rewards", "terminations", "truncations")
_JPEG = b"\xff\xd8\xff"


def find_data(folder: Path) -> Path | None:
    """A data set's HDF5 file, or the folder that has one of Arrow or Parquet for each episode."""
    for data in (folder / "data", folder):
        if (data / "main_data.hdf5").is_file():
            return data / "main_data.hdf5"
        if (data / "metadata.json").is_file() and (data / "0").is_dir():
            return data
    return None


def open_folder(database: Database, folder: Path, wanted: WantedNames) -> SourceTable:
    data, name = find_data(folder) or folder, str(folder)
    if data.is_file():
        return open_hdf5(database, data, name, wanted)
    numbers = sorted(int(each.name) for each in data.iterdir() if each.name.isdecimal())
    return open_episodes(database, (_arrow_episode(data / str(n)) for n in numbers), name)


def _arrow_episode(folder: Path) -> dict[str, Any]:
    """All but the observations are padded with one more row."""
    datasets = import_extra("pyarrow.dataset", "minari")

    def values(column: Any) -> Any:
        if hasattr(column, "field"):
            return {part.name: values(column.field(part.name)) for part in column.type}
        if hasattr(column.type, "list_size"):
            return np.asarray(column.flatten()).reshape(len(column), -1)
        return column.to_numpy(zero_copy_only=False)

    files = sorted(folder.glob("part-*"))
    try:
        table = datasets.dataset(files, format=files[0].suffix[1:]).to_table()
    except (IndexError, OSError, ValueError) as error:
        raise InputError(f"The episode in {folder} is missing or damaged: {error}") from error
    columns = {key: table[key].combine_chunks() for key in _FIELDS if key in table.column_names}
    return {k: values(v if k == "observations" else v[:-1]) for k, v in columns.items()}


def open_hdf5(database: Database, path: Path, name: str, wanted: WantedNames) -> SourceTable:
    h5py = import_extra("h5py", "minari")
    with reporting("read", name), h5py.File(path, "r") as file:
        episodes = [key for key in file if key.removeprefix("episode_").isdecimal()]
        if not episodes:
            return ArrayTable(database, file, name, "HDF5", wanted)
        episodes.sort(key=lambda key: int(key.removeprefix("episode_")))
        return open_episodes(database, (file[key] for key in episodes), name)


def open_dataset(database: Database, dataset: Any) -> SourceTable:
    """A loaded `minari.MinariDataset`, in any of its formats."""
    episodes = ({key: getattr(e, key) for key in _FIELDS} for e in dataset.iterate_episodes())
    return open_episodes(database, episodes, "the Minari data set")


def open_episodes(database: Database, episodes: Iterable[Any], name: str) -> SourceTable:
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
    return ArrayTable(database, arrays, name, "Minari", WantedNames([]))


def _matrix(space: Any, name: str) -> np.ndarray:
    """(steps, D) values, with the parts of a Tuple or Dict space side by side."""
    if isinstance(space, Mapping):
        # Minari stores a Tuple as _index_0, _index_1 and so on.
        space = tuple(space[key] for key in sorted(space, key=lambda key: (len(key), key)))
    if isinstance(space, tuple):
        return np.hstack([_matrix(part, name) for part in space])
    check_array_bytes(getattr(space, "nbytes", 0), name)
    values = np.asarray(space)
    first = values[0] if len(values) else None
    if isinstance(first, bytes | np.ndarray) and bytes(first[:3]) == _JPEG:
        raise InputError(
            f"{name} holds images, which are no labels. Load it with Minari, reduce each image "
            "to a few features, and pass those as arrays."
        )
    return values.reshape(len(values), int(np.prod(values.shape[1:])))
