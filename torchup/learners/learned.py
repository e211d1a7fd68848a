"""A policy that the default network has learned, with all it needs to act on new rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call, jacrev, vmap
from torch.nn.functional import pad

from torchup.data.features import FeatureKinds, columns_in
from torchup.data.labels import Labels
from torchup.data.names import match_names
from torchup.data.other_columns import Column
from torchup.errors import InputError, first_few
from torchup.io.container import labels_from_json, labels_to_json, load_container, save_container
from torchup.io.files import PathLike
from torchup.learners.dynamics import Rows
from torchup.learners.network import DefaultNetwork, Scaled
from torchup.learners.q_functions import OfNetwork
from torchup.learners.steps import ManySteps
from torchup.learners.task import QFunction, Task
from torchup.learners.training import DEFAULT_TRAINING, Trained, std_by
from torchup.models.arguments import as_number
from torchup.policies.bans import Bans, allowed_at, as_chances, best_allowed
from torchup.policies.rules import Rules

KIND, VERSION = "policy", 2
_JACOBIAN_ROWS, _MIMICKED_ROWS = 256, 10_000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LearnedPolicy:
    """It takes the action with the highest Q − ξσQ. Its methods take {feature: column}.

    Attributes:
        actions: the labels of the actions.
        xi, gamma, horizon: what it was learned for.
        prices: what a limit takes off each action's value.
        bans: where it takes no action, at each step or at all.
        rules: if given, they choose, and the network only says what that is worth.
        learned_on: by this it knows the log that chose it.
    """

    actions: Labels
    xi: float
    gamma: float
    horizon: int | None
    prices: Sequence[float] = ()
    bans: Sequence[Bans] = ()
    rules: Rules | None = None
    learned_on: str | None = None
    _network: Scaled
    _roots: Callable[[], Tensor]

    @staticmethod
    def of(task: Task, *, xi: float = 0.0, learned_on: str | None = None) -> "LearnedPolicy":
        """By neural fitted Q iteration on a task's rows."""
        found = ManySteps().q_function(task, None)
        assert isinstance(found, OfNetwork)
        return LearnedPolicy(
            actions=task.log.actions,
            xi=as_number("xi", xi),
            gamma=task.gamma,
            horizon=task.horizon,
            learned_on=learned_on,
            _network=found.network,
            _roots=lambda: found.roots,
        )

    @staticmethod
    def like(task: Task, values: QFunction, xi: float) -> "LearnedPolicy":
        """With a network that mimics any values in the task's states, and their mean σQ²."""
        if isinstance(values, OfNetwork) and isinstance(values.network.inner, DefaultNetwork):
            network, roots = values.network, values.roots
        else:
            some = np.random.default_rng(task.seed).permutation(len(task.log))[:_MIMICKED_ROWS]
            given = task.log.state[some], task.step[some] * bool(task.horizon)
            q = values.q(*given).cpu().double().numpy()
            rows = Rows.of(task).at(some.repeat(q.shape[1]))
            every = np.tile(np.arange(q.shape[1]), len(some))
            rows = rows._replace(action=every, reward=q.ravel(), goes_on=0.0 * every)
            trained = Trained(task, None, rows, None, DEFAULT_TRAINING)
            misfit = values.q_std(*(each[:_JACOBIAN_ROWS] for each in given)).square().mean()
            network, roots = trained.network, trained.roots(float(misfit))
        about: dict[str, Any] = {"gamma": task.gamma, "horizon": task.horizon, "xi": float(xi)}
        return LearnedPolicy(
            actions=task.log.actions, _network=network, _roots=lambda: roots, **about
        )

    def __repr__(self) -> str:
        return f"LearnedPolicy({', '.join(self.features)} → {len(self.actions)} actions)"

    @property
    def features(self) -> FeatureKinds:
        """For each name, the labels of its categories or None. The last may be the step, from 0."""
        return self._inner.features

    def apply(self, columns: Mapping[str, Any]) -> dict[str, Any]:
        """For each row, the `action` by its label, with its `q` and `q_std`."""
        best, options = torch.from_numpy(self._choices(columns)), [*self.actions, "logged"]
        each = (pad(x, (0, 1), value=torch.nan) for x in self.values(columns))
        q, std = (x.gather(1, best[:, None])[:, 0] for x in each)
        return {"action": [options[i] for i in best.tolist()], "q": q, "q_std": std}

    def values(self, columns: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
        """(N, A) Q and σQ."""
        given = self._read(columns)
        return self._network.values(*given), self._std(*given)

    def probabilities(self, columns: Mapping[str, Any], actions: Labels) -> tuple[Tensor, Tensor]:
        """As for `Rules`: (N, A) chances of these `actions`, and the rows left to the log."""
        return as_chances(self._choices(columns), self.actions, actions)

    def save(self, path: PathLike) -> None:
        """Write a safetensors file, which `load_policy` reads."""
        metadata = {
            "features": [
                {"name": name, "texts": labels and labels_to_json(labels)}
                for name, labels in self.features.items()
            ],
            "gaps": self._inner.gaps,
            "prices": list(self.prices),
            "bans": self.bans,
            "rules": self.rules and labels_to_json((*self.rules.rules, self.rules.otherwise)),
            "actions": labels_to_json(self.actions),
            "action_columns": self.actions.columns,
            **{name: getattr(self, name) for name in ("xi", "gamma", "horizon", "learned_on")},
        }
        tensors = self._network.state_dict() | {"covariance_root": self._roots()}
        save_container(path, KIND, VERSION, tensors, metadata)

    @property
    def _inner(self) -> DefaultNetwork:
        assert isinstance(self._network.inner, DefaultNetwork)
        return self._network.inner

    def _choices(self, columns: Mapping[str, Any]) -> np.ndarray:
        """(N,) each action's index, or A for what the log does."""
        if self.rules is not None:
            chances, logged = self.rules.probabilities(columns, self.actions)
            return chances.argmax(1).masked_fill(logged, len(self.actions)).numpy()
        states, step = self._read(columns)
        scores = self._network.values(states, step).numpy() - (self.prices or 0)
        if self.xi:
            scores -= self.xi * self._std(states, step).numpy()
        if not self.bans:
            return scores.argmax(1)
        named = columns_in(states, self.features)
        return best_allowed(scores, allowed_at(self.bans, named, step.numpy()))

    def _read(self, columns: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
        found = match_names(self.features, list(columns))
        if absent := [name for name in self.features if name not in found]:
            raise InputError(f"There is no column {first_few(absent)}, which the policy needs.")
        first = columns[next(iter(found.values()))]
        size, parts = len(first.values if isinstance(first, Column) else first), []
        for place, (name, labels) in enumerate(self.features.items()):
            parts.append(coded(name, Column.of(name, columns[found[name]], size), labels))
            if place not in self._inner.gaps and (gaps := parts[-1].isnan()).any():
                raise InputError(
                    f"The feature {name!r} is missing in row {int(gaps.nonzero()[0]) + 1}, and in "
                    f"{int(gaps.sum()):,} in all. It never was in the log, so fill it in."
                )
        if len(self._network.shift) == 1:
            return torch.stack(parts, 1), torch.zeros_like(parts[0], dtype=torch.int64)
        if odd := set(parts[-1].tolist()) - set(range(len(self._network.shift))):
            raise InputError(
                f"{name!r} is {max(odd):g} in some row. Steps count from 0, and this policy's last "
                f"is {len(self._network.shift) - 1}."
            )
        return torch.stack(parts[:-1], 1), parts[-1].long()

    def _std(self, states: Tensor, step: Tensor) -> Tensor:
        if (roots := self._roots()).ndim == 3:
            return std_by(self._network, roots, states, step)
        # Version 1 has the covariance of all layers.
        weights = {name: each.detach() for name, each in self._network.named_parameters()}

        def std(state: Tensor, step: Tensor) -> Tensor:
            slopes = jacrev(
                lambda own: functional_call(self._network, own, state[None], {"step": step})[0]
            )(weights)
            return (torch.cat([x.flatten(1) for x in slopes.values()], 1) @ roots).norm(dim=1)

        return vmap(std, chunk_size=_JACOBIAN_ROWS)(states, step)


def load_policy(path: PathLike) -> LearnedPolicy:
    """Read a file of `LearnedPolicy.save`, or one that `--out` wrote under `--features`."""
    stored = load_container(path, KIND, VERSION)
    tensors, about = stored.tensors, stored.metadata
    try:
        roots = tensors.pop("covariance_root")
        features = {
            each["name"]: each["texts"] and Labels(labels_from_json(each["texts"]))
            for each in about["features"]
        }
        # Version 1 has no shift, and under a horizon of 1 the step is a feature like any other.
        tensors.setdefault("shift", roots.new_zeros(about["horizon"] or 1))
        widths = [len(tensors[name]) for name in sorted(tensors) if name.endswith(".bias")]
        inner = DefaultNetwork(features, about.get("gaps", []), widths, 0)
        inner.layers.to(tensors["inner.layers.0.bias"].dtype)
        network = Scaled(inner, tensors["factor"], tensors["shift"], appends=True)
        network.load_state_dict(tensors)
        rules = labels_from_json(about.get("rules") or ())
        return LearnedPolicy(
            actions=Labels(labels_from_json(about["actions"]), about["action_columns"]),
            **{name: about[name] for name in ("xi", "gamma", "horizon")},
            prices=about.get("prices", ()),
            bans=[Bans(*each) for each in about.get("bans", ())],
            rules=Rules(rules[:-1], otherwise=rules[-1]) if rules else None,
            learned_on=about.get("learned_on"),
            _network=network,
            _roots=lambda: roots,
        )
    except (KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"{path} is not a whole policy: {error}") from error


def coded(name: str, column: Column, labels: Labels | None) -> Tensor:
    """(N,) numbers, or indices into the policy's own labels, with NaN for an empty cell."""
    if labels is None and column.labels is None:
        return column.values.double()
    column = column.as_labels()
    given = list(column.labels or ())
    found = [*map(_number if labels is None else labels.find, given)]
    if odd := [value for value, each in zip(given, found, strict=True) if each is None]:
        wanted = "a number" if labels is None else f"one of {first_few(labels, 8)}"
        raise InputError(f"The feature {name!r} has {first_few(odd)}; it must be {wanted}.")
    return torch.tensor([*found, torch.nan], dtype=torch.float64, device="cpu")[column.values]


def _number(value: Any) -> float | None:
    try:
        return float(value)
    except (TypeError, ValueError):
        return None
