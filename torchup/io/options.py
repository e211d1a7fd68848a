"""The options that say how to read a log."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from torchup.errors import InputError, check_choice
from torchup.io.limits import MAX_LAGS

Names = str | Sequence[str] | None
Bins = int | Sequence[float]


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The keyword arguments of `read_log`, which documents them."""

    state: Names = None
    action: Names = None
    reward: str | None = None
    cost: str | None = None
    next_state: Names = None
    terminated: str | None = None
    truncated: str | None = None
    episode: Names = None
    time: Names = None
    count: str | None = None
    unit: Names = None
    propensity: str | float | None = None
    weight: str | None = None
    empty_reward: str | None = None
    one_decision: bool = False
    wide: bool = False
    lags: int = 0
    exact_labels: bool = False
    keep: Names = None
    where: str | None = None
    terminal_states: Any = None
    autoreset: str | None = None
    study_end_is_cut: bool = False
    bins: Bins | Mapping[str, Bins] | None = None
    vector: bool | None = None
    continuous_actions: bool = False
    features: bool = False
    episode_end: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    time_format: str | None = None
    sheet: str | None = None

    @property
    def is_bandit(self) -> bool:
        return isinstance(self.state, str) and self.state.lower() == "none"

    def __post_init__(self) -> None:
        if self.reward is not None and self.cost is not None:
            raise InputError("Give --reward or --cost, not both. A formula can combine columns.")
        if isinstance(self.propensity, Real):
            object.__setattr__(self, "propensity", repr(float(self.propensity)))
        if self.empty_reward is not None:
            check_choice("--empty-reward", self.empty_reward, ("zero", "missing", "missing-at-end"))
        if not isinstance(self.lags, Integral) or not 0 <= self.lags <= MAX_LAGS:
            raise InputError(
                f"--lags takes a whole number from 0 to {MAX_LAGS}; got {self.lags!r}."
            )
        if self.features:
            if self.is_bandit or self.bins is not None:
                raise InputError("Features are columns as they are, so not none, and without bins.")
            object.__setattr__(self, "vector", True)
        if self.vector and self.bins is not None:
            raise InputError("Binned states are labels, so bins cannot go with vector=True.")
        if self.continuous_actions:
            if self.vector is False or self.bins is not None:
                raise InputError("Continuous actions need vector states.")
            object.__setattr__(self, "vector", True)
        if self.episode_end is not None:
            check_choice("--episode-end", self.episode_end, ("truncated", "terminated"))
        if isinstance(self.terminal_states, str | int | tuple):
            object.__setattr__(self, "terminal_states", [self.terminal_states])
        if self.autoreset is not None:
            check_choice("--autoreset", self.autoreset, ("next-step", "same-step", "disabled"))
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal must be '.' or ','; got {self.decimal!r}.")
        if self.delimiter in ("\\t", "tab"):
            object.__setattr__(self, "delimiter", "\t")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise InputError(f"--delimiter must be one character or 'tab'; got {self.delimiter!r}.")
        try:
            io.TextIOWrapper(io.BytesIO(), encoding=self.encoding or "utf-8")
        except LookupError as error:
            raise InputError(
                f"Unknown --encoding {self.encoding!r}. Common ones are cp1252 and utf-16."
            ) from error
