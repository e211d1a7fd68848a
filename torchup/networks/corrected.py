"""A policy's return from any Q-function, corrected on a log, as the judge takes it."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from torchup.data.estimate import Estimate
from torchup.data.evaluated import Caution, Evidence, RowValues, ThinData
from torchup.data.influence import Influence
from torchup.data.transitions import Transitions
from torchup.errors import InputError, TorchupWarning
from torchup.networks.choices import Choices, Values
from torchup.networks.correction import Weighed
from torchup.networks.equation import Returns
from torchup.networks.folds import Folds
from torchup.networks.network import as_states
from torchup.networks.policies import Chooser
from torchup.networks.rows import places_in, row_values
from torchup.numerics.safe import safe_divide

_MOST_FAR, _FEW_ROWS, _MOST_STRETCH = 0.05, 200, 1.35
_UNDETERMINED = (
    "The log does not determine this return: {}. Log more data there, or assess a policy that is "
    "closer to the logged one."
)
# A row that holds this much of Σ w² decides the return, and one row cannot show its own noise.
_LONE = 0.6
_WIDESPREAD = 0.1
# Between these ratios, the share of the drift that is in doubt rises from none to all.
_HARMLESS_DRIFT, _MOST_DRIFT = 0.75, 1.5
_THIN = "it rests on single rows that are unlike all others in the log"


@dataclass(frozen=True, eq=False, repr=False)
class Corrected:
    """The result of `correct`: a policy's return from a Q-function, corrected for its errors.

    States are (N, ...) arrays, lists or tensors whose rows are shaped like the log's. Results have
    the device and dtype of the network.

    Attributes:
        gamma: the discount.
        optimistic: whether the policy was learned on this log, so that its values look too good.
        logged: whether the policy is the one that made the log.
        log: the transitions that assess it.
        horizon: the number of steps that count, where `Features` has cut the log to them.
    """

    gamma: float
    optimistic: bool
    logged: bool
    log: Transitions
    _values: Values
    _policy: Chooser
    _folds: Folds
    _starts: tuple[Tensor, Tensor]
    _dtype: torch.dtype
    _warns: bool
    horizon: int | None = field(default=None, kw_only=True)

    def __repr__(self) -> str:
        return f"Corrected({len(self.log):,} rows)"

    def q(self, states: Any, actions: Any = None) -> Tensor:
        """(N, A) values; or for (N, K) continuous actions, (N,) values."""
        values = self._values(self._asked(states, actions).inputs).to(self._dtype)
        return values if actions is None else values[:, 0]

    def policy(self, states: Any) -> Any:
        """(N, A) probabilities of the policy; for continuous actions, what the policy gives."""
        batch = self._read("states", states)
        if self.log.continuous_actions:
            return self._policy.ask(batch)
        return self._policy(batch).chances.to(self._dtype)

    def expected_return(self, start_states: Any = None) -> Estimate:
        """J + Σ w δ, the policy's mean value over the start states, and its σ.

        The states count as known. By default they are the episodes' first states, or without
        episodes all the log's states.
        """
        return self.starting_at(start_states)._warned_return()

    def starting_at(self, start_states: Any) -> Self:
        """The same policy with other start states, which are equally likely."""
        if start_states is None:
            return self
        states = self._read("start_states", start_states)
        shares = states.new_full((len(states),), 1 / len(states), dtype=torch.float64)
        return replace(self, _starts=(states, shares))

    def quietly(self) -> Self:
        """The same without warnings, for a caller that shows the `cautions` itself."""
        return replace(self, _warns=False)

    @torch.no_grad()
    def choices_on(self, log: Transitions) -> Tensor:
        """(N, A) chances, with a row's own action where that counts. It is the engine's own."""
        taken = Choices.taken(log, self._starts[0])
        own = self._policy(taken.states)
        logged = torch.full_like(log.first, self.logged) if own.logged is None else own.logged
        return taken.chances.cpu().where(logged[:, None], own.chances.cpu()).double()

    @property
    def start_text(self) -> str:
        """Where the return starts, in words. It is the engine's own."""
        count = len(self._starts[0])
        if self.log.first.all() or count != len(self.log):
            return f"as {count:,} episode{'s begin' if count > 1 else ' begins'}"
        return "the states of all rows equally"

    @property
    def correction(self) -> Tensor:
        """Σ w δ: how far the log moves the return from the Q-function's own figure."""
        return self._result(self._own.value - self._uncorrected)

    @property
    def effective_rows(self) -> Tensor:
        """(Σ w)² / Σ w²: on how many equally weighted rows the correction rests."""
        count, weights = self._own.count.double(), self._own.weights
        return self._result(safe_divide((count @ weights) ** 2, count @ weights**2))

    @property
    def thin(self) -> ThinData:
        """The shares of the policy's visits with no logged row near, and on rows fitted alone."""
        visits = self._own.count * self._own.weights
        total = visits.sum() + self._mean(lambda part: part.unlinked)
        parts = total.new_tensor(self._mean(lambda part: part.far)), visits @ self._alone.double()
        return ThinData(*(self._result(safe_divide(part, total).clamp(max=1)) for part in parts))

    @property
    def cautions(self) -> tuple[Caution, ...]:
        """What else a reader must know of the return."""
        far, rows = float(self.thin.never), float(self.effective_rows)
        if far > _MOST_FAR or self._guess > max(
            float(self._own.row_variance), 1e-6 * self._scale**2
        ):
            where = f"{far:.1%} of the policy's steps are unlike any in the log, in state or action"
            return (Caution("leaves the log", _UNDETERMINED.format(where), far > _MOST_FAR),)
        if rows < _FEW_ROWS and self._mean(lambda part: part.stretch) > _MOST_STRETCH:
            where = f"the policy stays where the log is sparse, on about {rows:.0f} of its rows"
            return (Caution("sparse log", _UNDETERMINED.format(where), blocks=True),)
        return ()

    @property
    def fits_the_noise(self) -> Tensor:
        """It is the engine's own. A network's policy is not searched for signs of reuse."""
        return torch.zeros((), dtype=torch.bool, device=self._starts[0].device)

    def mean_value_std(self) -> Tensor:
        """It is the engine's own."""
        raise InputError("The score quantile needs σV, which only a fitted network has.")

    def influence(self, log: Transitions) -> Influence:
        """The term that each row adds to the error of the return, on this policy's log."""
        own, place = self._influence, slice(None) if log is self.log else places_in(self.log, log)
        return Influence(
            value=self._result(own.value),
            rows=self._result(own.rows[place]),
            weights=self._result(own.weights[place]),
            count=log.repeats.to(self._starts[0].device),
            rest=self._result(own.rest),
        )

    def evidence(self, old: "Corrected | None" = None) -> Evidence:
        """Of the return, or of the gain over another policy. It is the engine's own."""
        both = (self,) if old is None else (self, old)
        own = self._influence if old is None else self._influence - old._influence
        thin = sum(each._guess + each._lone_variance for each in both)
        credit = self._thin_credit(old) - (0 if old is None else old._thin_credit(self))
        alone = self._alone | both[-1]._alone
        widespread = max(float(each.thin.once) for each in both) > _WIDESPREAD
        risk = widespread * self._typical_noise * (own.weights.abs() * alone).sum()
        figures: dict[str, Any] = {
            "rounding": 100 * torch.finfo(self._dtype).eps * self._own.value.abs(),
            "start_variance": 0.0,
            "thin_variance": thin,
            "firm_variance": (own.std**2 - thin).relu(),
            "thin_credit": credit,
            "thin_risk": risk,
        }
        return Evidence(
            estimate=Estimate(self._result(own.value), self._result(own.std)),
            thin_sentence=_THIN,
            **{name: self._result(figure) for name, figure in figures.items()},
        )

    def logged_models(self) -> Mapping[str, tuple["Corrected", float | None]]:
        """It is the engine's own. A fit of the logged policy is not cheap, so there is none."""
        return {}

    def along(self, log: Transitions, step: Tensor) -> RowValues:
        """It is the engine's own."""
        shift = self._mean(lambda part: part.shift)
        return row_values(self._folds, self._own.weights, shift, self._starts, log)

    def _warned_return(self) -> Estimate:
        for caution in self.cautions if self._warns else ():
            warnings.warn(caution.sentence, TorchupWarning, stacklevel=3)
        return Estimate(self._result(self._influence.value), self._result(self._influence.std))

    @cached_property
    @torch.no_grad()
    def _weighed(self) -> list[Weighed]:
        return [
            each.weigh(self._first_choices, self._starts[1]) for each in self._folds.corrections
        ]

    @cached_property
    def _first_choices(self) -> Choices:
        return self._policy(self._starts[0])

    @property
    def _uncorrected(self) -> float:
        return float(self._starts[1].cpu() @ self._first_choices.mean(self._values))

    @cached_property
    def _own(self) -> Influence:
        """On the CPU, without the allowances for thin data."""
        weights = self._folds.summed(part.weights for part in self._weighed)
        return Influence(
            value=weights.new_tensor(self._mean(lambda part: part.uncorrected + part.shift)),
            rows=self._folds.summed(part.terms for part in self._weighed),
            weights=weights,
            count=self.log.repeats,
            rest=weights.new_tensor(self._mean(lambda part: part.mismatch) / len(self._folds)),
        )

    @cached_property
    def _influence(self) -> Influence:
        rest = self._own.rest + self._guess + self._lone_variance + self._drift_variance
        return replace(self._own, rest=rest)

    @property
    def _drift_variance(self) -> float:
        """Neighbours lie towards the log's dense middle, and can undo a slow climb away from it.

        Q makes up for that only as far as it is right, and more neighbours do not show the rest.
        So where the drift times its share of Q's spread comes up to σ, it is in doubt.
        """
        drift, spread = self._mean(lambda part: part.drift), self._mean(lambda part: part.spread)
        rounding = (1e-6 * self._scale) ** 2
        ratio = drift**2 / (float(self._own.std) * spread + rounding)
        share = (ratio - _HARMLESS_DRIFT) / (_MOST_DRIFT - _HARMLESS_DRIFT)
        return (drift * min(max(share, 0), 1)) ** 2

    @property
    def _typical_noise(self) -> Tensor:
        noise = self._folds.by_row(lambda each: each.noise)
        return (self.log.repeats.double() @ noise**2 / self.log.repeats.sum()).sqrt()

    @cached_property
    def _scale(self) -> float:
        return Returns.of(self.log, self.gamma).scale

    @property
    def _guess(self) -> float:
        """The variance of a guess at what was never logged."""
        return (self._mean(lambda part: part.unlinked) * self._scale) ** 2

    @property
    def _lone_variance(self) -> Tensor:
        return self._typical_noise**2 * (self._own.weights**2 * self._alone).sum()

    @cached_property
    def _alone(self) -> Tensor:
        squares = self._own.weights**2
        return (squares > _LONE * (self._own.count * squares).sum()) | self._fitted_alone()

    def _fitted_alone(self) -> Tensor:
        return torch.zeros_like(self.log.first)

    @torch.no_grad()
    def _thin_credit(self, other: "Corrected | None") -> Tensor:
        """What the policy earns by the actions of thin rows, over the other's or the log's."""
        if self.logged or not self._alone.any():
            return self._own.value * 0
        log, like = self.log, self._starts[0]
        taken = Choices.taken(log[self._alone], like)
        if other is not None:
            instead = other._policy(taken.states)
        elif log.continuous_actions:
            instead = self._policy(taken.states)
        else:
            frequent = log.action.bincount(log.repeats.double(), log.n_actions)
            instead = Choices(taken.states, (frequent / frequent.sum()).to(like)[None])
        errors = self._folds.by_row(lambda each: each.td_error)[self._alone]
        earned = taken.mean(self._values) + errors - instead.mean(self._values)
        return self._own.weights[self._alone] @ earned

    def _mean(self, figure: Callable[[Weighed], float]) -> float:
        return sum(map(figure, self._weighed)) / len(self._folds)

    def _result(self, figure: Tensor | float) -> Tensor:
        return torch.as_tensor(figure, dtype=self._dtype, device=self._starts[0].device)

    def _read(self, name: str, states: Any) -> Tensor:
        return as_states(name, states, self._starts[0])

    def _asked(self, states: Any, actions: Any) -> Choices:
        batch = self._read("states", states)
        if (actions is None) == self.log.continuous_actions:
            raise InputError("Pass actions if, and only if, the log's actions are continuous.")
        if actions is None:
            return Choices(batch, batch.new_ones(len(batch), self.log.n_actions))
        given = as_states("actions", actions, self.log.action[:0].to(batch))
        if len(given) != len(batch):
            raise InputError(f"There are {len(batch)} states, but {len(given)} actions.")
        return Choices(batch, batch.new_ones(len(batch), 1), given[:, None])
