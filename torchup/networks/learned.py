"""A policy that the default network has learned, with all it needs to act on new rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from torchup.data.labels import Labels
from torchup.errors import InputError
from torchup.io.container import labels_from_json, labels_to_json, load_container, save_container
from torchup.io.files import PathLike
from torchup.networks.encoding import DefaultNetwork, Encoding, Feature
from torchup.networks.function import QFunction, chunks
from torchup.networks.network import Scaled, trainable_names

KIND, VERSION = "policy", 1


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LearnedPolicy:
    """It takes the action with the highest Q − ξσQ. Its methods take {feature: column}.

    Attributes:
        encoding: the features. Under a horizon the last is the step, counted from 0.
        actions: the labels of the actions.
        xi, gamma, horizon: what it was learned for.
    """

    encoding: Encoding
    actions: Labels
    xi: float
    gamma: float
    horizon: int | None
    _network: nn.Module
    _covariance_root: Tensor

    def __repr__(self) -> str:
        return f"LearnedPolicy({', '.join(self.encoding.names)} → {len(self.actions)} actions)"

    def apply(self, columns: Mapping[str, Any]) -> dict[str, Any]:
        """For each row, the `action` by its label, with its `q` and `q_std`."""
        q, std = self.values(columns)
        best = (q - self.xi * std).argmax(1, keepdim=True)
        chosen = {"q": q.gather(1, best)[:, 0], "q_std": std.gather(1, best)[:, 0]}
        return {"action": [self.actions[i] for i in best[:, 0].tolist()], **chosen}

    @torch.no_grad()
    def values(self, columns: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
        """(N, A) Q and σQ."""
        states, place = self.encoding.encode(columns).unique(dim=0, return_inverse=True)
        if self.horizon and (odd := set(states[:, -1].tolist()) - set(range(self.horizon))):
            raise InputError(
                f"{self.encoding.names[-1]!r} is {max(odd):g} in some row. Steps count from 0, and "
                f"this policy's last is {self.horizon - 1}."
            )
        function = QFunction(self._network, trainable_names(self._network))
        theta, parts = function.read(), []
        for rows in chunks(len(states), function.size):
            each = torch.eye(len(self.actions), dtype=states.dtype, device="cpu")[:, None]
            gradients = (
                function.jacobian(theta, states[rows], action.expand(len(states[rows]), -1))
                for action in each
            )
            parts.append(
                torch.stack([(g @ self._covariance_root).norm(dim=1) for g in gradients], 1)
            )
        return function.values(theta, states)[place], torch.cat(parts)[place]

    def save(self, path: PathLike) -> None:
        """Write a safetensors file, which `load_policy` reads."""
        metadata = {
            "features": [
                {"name": each.name, "texts": each.texts and labels_to_json(each.texts)}
                for each in self.encoding.features
            ],
            "actions": labels_to_json(self.actions),
            "action_columns": self.actions.columns,
            **{name: getattr(self, name) for name in ("xi", "gamma", "horizon")},
        }
        tensors = self._network.state_dict() | {"covariance_root": self._covariance_root}
        save_container(path, KIND, VERSION, tensors, metadata)


def load_policy(path: PathLike) -> LearnedPolicy:
    """Read a file of `LearnedPolicy.save`, or one that `--out` wrote under `--features`."""
    stored = load_container(path, KIND, VERSION)
    tensors, about = stored.tensors, stored.metadata
    try:
        root = tensors.pop("covariance_root")
        widths = [len(tensors[name]) for name in sorted(tensors) if name.endswith(".bias")]
        inner = DefaultNetwork(tensors["inner.mean"], tensors["inner.factor"], widths, 0)
        network = Scaled(inner, tensors["factor"])
        network.load_state_dict(tensors)
        features = (
            Feature(each["name"], each["texts"] and Labels(labels_from_json(each["texts"])))
            for each in about["features"]
        )
        return LearnedPolicy(
            encoding=Encoding(tuple(features)),
            actions=Labels(labels_from_json(about["actions"]), about["action_columns"]),
            **{name: about[name] for name in ("xi", "gamma", "horizon")},
            _network=network,
            _covariance_root=root,
        )
    except (KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"{path} is not a whole policy: {error}") from error
