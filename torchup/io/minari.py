"""The data sets of Minari and d3rlpy, and flat HDF5 files such as those of D4RL."""

import json
from collections.abc import Iterable, Mapping
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from torchup.errors import InputError, import_extra
from torchup.io.arrays import array_table, check_array_bytes
from torchup.io.columns import Request
from torchup.io.files import reporting
from torchup.io.table import SourceTable

_FIELDS = ("observations", "actions", "rewards", "terminations", "truncations")
_SPACES = {"observations": "observation_space", "actions": "action_space"}
_JPEG = b"\xff\xd8\xff"


def find_data(folder: Path) -> Path | None:
    """A data set's HDF5 file, or the folder that has one of Arrow or Parquet for each episode."""
    for data in (folder / "data", folder):
        if (data / "main_data.hdf5").is_file():
            return data / "main_data.hdf5"
        if (data / "metadata.json").is_file() and (data / "0").is_dir():
            return data
    return None


def open_folder(folder: Path, request: Request) -> SourceTable:
    data, name = find_data(folder) or folder, str(folder)
    if data.is_file():
        return open_hdf5(data, name, request)
    numbers = sorted(int(each.name) for each in data.iterdir() if each.name.isdecimal())
    episodes = (_arrow_episode(data / str(n)) for n in numbers)
    return _open_episodes(episodes, name, _metadata(data), request)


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


def open_hdf5(path: Path, name: str, request: Request) -> SourceTable:
    h5py = import_extra("h5py", "minari")
    with reporting("read", name), h5py.File(path, "r") as file:
        episodes = [key for key in file if key.removeprefix("episode_").isdecimal()]
        if "num_episodes" in file and "terminated_0" in file:
            return array_table(_d3rlpy_arrays(file, name), name, "d3rlpy", request)
        if not episodes:
            return array_table(file, name, "HDF5", request)
        episodes.sort(key=lambda key: int(key.removeprefix("episode_")))
        spaces = dict(file.attrs) | _metadata(path.parent)
        return _open_episodes((file[key] for key in episodes), name, spaces, request)


def _metadata(folder: Path) -> dict[str, Any]:
    path = folder / "metadata.json"
    try:
        return json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError as error:
        raise InputError(f"{path} is cut short or damaged: {error}.") from error


def _d3rlpy_arrays(file: Any, name: str) -> dict[str, np.ndarray]:
    """`dump` numbers the episodes, and the parts of a tuple. None has its final observation."""
    parts = []
    for i in range(file["num_episodes"][()]):
        numbered = takewhile(file.__contains__, (f"observations_{i}_{j}" for j in count()))
        seen = file.get(f"observations_{i}", tuple(file[key] for key in numbered))
        part = {key: _matrix(file[f"{key}_{i}"], name) for key in ("actions", "rewards")}
        last = np.arange(len(part["rewards"]))[::-1] == 0
        finished = bool(file[f"terminated_{i}"][()])
        part |= {"observations": _matrix(seen, name), "terminals": last & finished}
        parts.append(part | {"timeouts": last & (not finished)})
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def open_dataset(dataset: Any, request: Request) -> SourceTable:
    """A loaded `minari.MinariDataset`, in any of its formats."""
    episodes = ({key: getattr(e, key) for key in _FIELDS} for e in dataset.iterate_episodes())
    spaces = {key: getattr(dataset, key, None) for key in _SPACES.values()}
    return _open_episodes(episodes, "the Minari data set", spaces, request)


def _open_episodes(
    episodes: Iterable[Any], name: str, metadata: Mapping[str, Any], request: Request
) -> SourceTable:
    """Each episode has one more observation than it has actions."""
    given = {key: metadata.get(space) for key, space in _SPACES.items()}
    spaces, parts = {k: json.loads(v) if isinstance(v, str) else v for k, v in given.items()}, []
    for number, episode in enumerate(episodes):
        if absent := [key for key in _FIELDS if key not in episode]:
            raise InputError(f"{name} is no Minari data set: an episode has no {absent[0]}.")
        part = {key: _matrix(episode[key], name, spaces.get(key)) for key in _FIELDS}
        seen = part["observations"]
        part |= {"observations": seen[:-1], "next_observations": seen[1:]}
        parts.append(part | {"episode": np.full(len(seen) - 1, number)})
    arrays = {key: np.concatenate([p[key] for p in parts]) for key in (parts[0] if parts else ())}
    return array_table(arrays, name, "Minari", request)


def _matrix(cells: Any, name: str, space: Any = None) -> np.ndarray:
    """(steps, D) values. The parts of a Tuple or Dict stand in the order of Gymnasium's `flatten`.

    `space` is Gymnasium's, or Minari's JSON of it.
    """
    if isinstance(cells, Mapping | tuple):
        inner = space.get("subspaces") if type(space) is dict else getattr(space, "spaces", None)
        # Minari stores a Tuple under 0, 1 or _index_0, _index_1 and so on.
        if isinstance(cells, Mapping) and (isinstance(inner, list) or "_index_0" in cells):
            cells = tuple(cells[key] for key in sorted(cells, key=lambda key: (len(key), key)))
        keys = range(len(cells)) if isinstance(cells, tuple) else inner or sorted(cells)
        return np.hstack([_matrix(cells[key], name, inner and inner[key]) for key in keys])
    check_array_bytes(getattr(cells, "nbytes", 0), name)
    values = np.asarray(cells)
    first = values[0] if len(values) else None
    if isinstance(first, bytes | np.ndarray) and bytes(first[:3]) == _JPEG:
        raise InputError(
            f"{name} holds images, which are no labels. Load it with Minari, reduce each image "
            "to a few features, and pass those as arrays."
        )
    return values.reshape(len(values), int(np.prod(values.shape[1:])))
