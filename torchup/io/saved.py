"""Keep a model between runs, as its statistics, labels and estimator."""

import dataclasses
import json
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchup.data.labels import Labels
from torchup.data.statistics import Statistics
from torchup.errors import InputError, TorchupWarning
from torchup.io.container import labels_from_json, labels_to_json, load_container, save_container
from torchup.io.files import PathLike
from torchup.models.dirichlet import Dirichlet, Frequentist
from torchup.models.empirical import Empirical
from torchup.models.estimation import estimate
from torchup.models.model import Model
from torchup.models.table import Estimator

KIND, VERSION = "model", 1
_ESTIMATORS: dict[str, Any] = {kind.__name__: kind for kind in (Empirical, Dirichlet, Frequentist)}
_ENTRIES = ("pair", "outcome", "count", "reward_mean", "reward_ss")


@dataclass(frozen=True)
class Saved:
    """What a model file holds: the arguments of `estimate`, and a SHA-256 of each log's file."""

    statistics: Statistics
    estimator: Estimator
    dead_ends: str | None = None
    available: str | Tensor | None = None
    digests: tuple[str, ...] = ()


def save_model(model: Model, path: PathLike) -> None:
    """Write a model that `estimate` made to a safetensors file, atomically."""
    write_saved(path, contents_of(model))


def contents_of(model: Model) -> Saved:
    """What it takes to estimate a model again."""
    statistics, estimator = getattr(model, "statistics", None), getattr(model, "estimator", None)
    if statistics is None or estimator is None:
        raise InputError("Only a model that estimate() made from a log has statistics to save.")
    mask, tried = model.available.cpu(), statistics.visits.cpu() > 0
    rules = {"tried": tried | ~tried.any(-1, keepdim=True), "all": torch.ones_like(tried)}
    available: str | Tensor | None = None
    if not torch.equal(mask, rules["tried" if estimator.tried_actions_only else "all"]):
        available = next((name for name, rule in rules.items() if torch.equal(mask, rule)), mask)
    return Saved(statistics, estimator, model.dead_ends, available)


def load_model(path: PathLike, **options: Any) -> Model:
    """Read a saved model. The options of `estimate`, such as `device`, override the saved ones."""
    saved = read_saved(path)
    kept = {name: getattr(saved, name) for name in ("estimator", "dead_ends", "available")}
    return estimate(saved.statistics, **kept | options)


def load_statistics(path: PathLike) -> Statistics:
    saved = read_saved(path)
    if isinstance(saved.available, Tensor):
        warnings.warn(
            f"{path} was saved with its own mask of available actions, which only load_model "
            "keeps.",
            TorchupWarning,
            stacklevel=2,
        )
    return saved.statistics


def write_saved(path: PathLike, saved: Saved) -> None:
    statistics = saved.statistics
    tensors = {name: getattr(statistics, name) for name in (*_ENTRIES, "start_counts")}
    # The header is capped at 100 MB, which the labels of a large model could pass.
    for name in ("states", "actions"):
        text = json.dumps(labels_to_json(getattr(statistics, name)), separators=(",", ":"))
        tensors[name] = torch.from_numpy(np.frombuffer(bytearray(text.encode()), np.uint8))
    if isinstance(saved.available, Tensor):
        tensors["available"] = saved.available
    metadata = {
        "estimator": estimator_to_json(saved.estimator),
        "dead_ends": saved.dead_ends,
        "available": saved.available if isinstance(saved.available, str) else None,
        "columns": {"states": statistics.states.columns, "actions": statistics.actions.columns},
        "digests": saved.digests,
        "largest_reward": float(statistics.largest_reward),
        "marks_termination": statistics.marks_termination,
    }
    save_container(path, KIND, VERSION, tensors, metadata)


def read_saved(path: PathLike) -> Saved:
    file = load_container(path, KIND, VERSION)
    try:
        states, actions = (
            Labels(
                labels_from_json(json.loads(file.tensors[name].numpy().tobytes())),
                file.metadata.get("columns", {}).get(name, ()),
            )
            for name in ("states", "actions")
        )
        statistics = Statistics(
            **{name: file.tensors[name] for name in (*_ENTRIES, "start_counts")},
            states=states,
            actions=actions,
            largest_reward=float(file.metadata["largest_reward"]),
            marks_termination=bool(file.metadata["marks_termination"]),
        )
        _check(statistics)
        fields = dict(file.metadata["estimator"])
        estimator = _ESTIMATORS[fields.pop("name")](**fields)
        available = file.tensors.get("available", file.metadata["available"])
        digests = tuple(file.metadata.get("digests", ()))
        return Saved(statistics, estimator, file.metadata["dead_ends"], available, digests)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} does not hold a valid model: {error!r}") from error


def estimator_to_json(estimator: Any) -> dict[str, Any]:
    """An estimator as its name and fields."""
    if type(estimator) not in _ESTIMATORS.values():
        raise InputError(f"Only {', '.join(_ESTIMATORS)} can be saved; got {estimator!r}.")
    fields = {
        key: value if value is None or isinstance(value, bool) else float(value)
        for key, value in dataclasses.asdict(estimator).items()
    }
    return {"name": type(estimator).__name__} | fields


def _check(statistics: Statistics) -> None:
    """Other programs may write the format, and a bad index must not reach the engine."""
    n_states, n_actions = len(statistics.states), len(statistics.actions)
    pair, outcome, count, mean, ss = entries = [getattr(statistics, name) for name in _ENTRIES]
    if {column.shape for column in entries} != {(pair.numel(),)}:
        raise ValueError("the entries differ in shape")
    if statistics.start_counts.shape != (n_states,) or (statistics.start_counts < 0).any():
        raise ValueError("start_counts does not have one count a state")
    if not pair.dtype == outcome.dtype == torch.int32:
        raise ValueError("pair and outcome are not int32")
    inside = (pair >= 0) & (pair < n_states * n_actions) & (outcome >= 0) & (outcome <= n_states)
    if not inside.all() or ((pair.long() * (n_states + 1) + outcome).diff() <= 0).any():
        raise ValueError("the entries are out of range or out of order")
    if not ((count > 0) & (ss >= 0) & (count + mean + ss).isfinite()).all():
        raise ValueError("a count or a reward is out of range")
