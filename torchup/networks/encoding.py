"""Columns of numbers and text as vector states, and the default network on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn

from torchup.data.formula import match_names
from torchup.data.labels import Labels
from torchup.data.other_columns import Column
from torchup.errors import InputError, first_few

_MOST_TEXTS = 200
_MISSING = {"na", "n/a", "nan", "null", "#n/a", "?", "-", ""}


@dataclass(frozen=True)
class Feature:
    """A column. A number takes one entry of the state, and each of the `texts` a 0 or 1."""

    name: str
    texts: Labels | None = None

    @staticmethod
    def of(name: str, column: Column) -> "Feature":
        values = list(column.labels or ())
        numbers = [_number(value) is not None for value in values]
        if all(numbers):
            return Feature(name)
        odd = [value for value, number in zip(values, numbers, strict=True) if not number]
        if any(numbers) and (2 * len(odd) < len(values) or {*map(_lower, odd)} <= _MISSING):
            raise InputError(
                f"The feature {name!r} has {first_few(odd)} among its numbers. Fill in the missing "
                "values, or leave those rows out with --where."
            )
        if len(values) > _MOST_TEXTS:
            raise InputError(
                f"The feature {name!r} has {len(values):,} different texts, and the limit is "
                f"{_MOST_TEXTS}. If it names the episodes, pass it as --episode instead."
            )
        return Feature(name, Labels(values))

    @property
    def width(self) -> int:
        return 1 if self.texts is None else len(self.texts)

    def encode(self, column: Column) -> Tensor:
        """(N, width)."""
        gaps = column.values.isnan() if column.labels is None else column.values < 0
        if gaps.any():
            raise InputError(
                f"The feature {self.name!r} is missing in row {int(gaps.nonzero()[0]) + 1}, "
                f"and in {int(gaps.sum()):,} in all. Fill in the missing values."
            )
        if self.texts is None and column.labels is None:
            return column.values[:, None]
        column = column.as_labels()
        values = list(column.labels or ())
        found = [_number(x) if self.texts is None else self.texts.find(x) for x in values]
        if odd := [value for value, each in zip(values, found, strict=True) if each is None]:
            wanted = "a number" if self.texts is None else f"one of {first_few(self.texts, 8)}"
            raise InputError(
                f"The feature {self.name!r} has {first_few(odd)}; it must be {wanted}."
            )
        entries = torch.tensor(found, dtype=torch.float64, device="cpu")[column.values]
        if self.texts is None:
            return entries[:, None]
        return nn.functional.one_hot(entries.long(), self.width).double()

    def decode(self, entries: Tensor) -> Column:
        return Column(entries[:, 0] if self.texts is None else entries.argmax(1), self.texts)


@dataclass(frozen=True)
class Encoding:
    """The features, side by side. Numbers keep their units, so that rules can read them back."""

    features: tuple[Feature, ...]

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    def encode(self, columns: Mapping[str, Any]) -> Tensor:
        """(N, D) states from {name: column}. Letter case and punctuation in names do not count."""
        given = {str(name): columns[name] for name in columns}
        found = match_names(self.names, given)
        if absent := [name for name in self.names if name not in found]:
            raise InputError(f"There is no column {first_few(absent)}, which the policy needs.")
        chosen = [given[found[name]] for name in self.names]
        size = len(chosen[0].values if isinstance(chosen[0], Column) else chosen[0])
        pairs = zip(self.features, chosen, strict=True)
        return torch.cat([f.encode(Column.of(f.name, values, size)) for f, values in pairs], 1)

    def decode(self, states: Tensor) -> dict[str, Column]:
        parts = states.cpu().double().split([feature.width for feature in self.features], 1)
        return {f.name: f.decode(part) for f, part in zip(self.features, parts, strict=True)}


class DefaultNetwork(nn.Module):
    """Tanh layers in float64, on inputs less `mean` and times `factor`."""

    mean: Tensor
    factor: Tensor

    def __init__(self, mean: Tensor, factor: Tensor, widths: Sequence[int], seed: int) -> None:
        super().__init__()
        self.register_buffer("mean", mean)
        self.register_buffer("factor", factor)
        random = torch.Generator("cpu").manual_seed(seed)
        self.layers = nn.ModuleList()
        for fan_in, fan_out in pairwise((len(mean), *widths)):
            layer = nn.utils.skip_init(
                nn.Linear, fan_in, fan_out, dtype=torch.float64, device="cpu"
            )
            for parameter in layer.parameters():
                nn.init.uniform_(parameter, -(fan_in**-0.5), fan_in**-0.5, generator=random)
            self.layers.append(layer)

    def forward(self, states: Tensor) -> Tensor:
        values = (states - self.mean) * self.factor
        for depth, layer in enumerate(self.layers):
            values = layer(values.tanh() if depth else values)
        return values


def _lower(value: Any) -> str:
    return str(value).lower()


def _number(value: Any) -> float | None:
    try:
        number = float(value) if isinstance(value, Real | str) else None
    except ValueError:
        return None
    return number if number is not None and abs(number) < torch.inf else None
