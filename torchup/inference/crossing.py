"""A learned policy's return, with each row judging the policy that the other folds chose.

With J_k the whole log's estimate for fold k's policy, ψ_k its influence and p_k the fold's share,

    J = Σ_k ( p_k J_k + Σ_{rows of k} ψ_k − p_k Σ_{all rows} ψ_k )

To first order, that leaves only the noise of rows which did not choose the policy. A table's Q
owes much to the luck of rare pairs, so there ψ is w times the advantage over the logged policy,
whose mean is 0 wherever the action does not matter (Kakade and Langford, 2002).
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchup.data.estimate import Estimate, normal_quantile
from torchup.data.evaluated import Evaluated, Evidence, RowValues
from torchup.data.influence import Influence
from torchup.data.spread import Spread
from torchup.data.transitions import Transitions
from torchup.data.units import Units
from torchup.errors import InputError
from torchup.inference.fit import Fit
from torchup.numerics.safe import safe_sqrt
from torchup.planning.rows import row_advantages
from torchup.planning.solution import Solution


@dataclass(frozen=True, eq=False)
class Crossing:
    """One evaluated policy for each fold of `log`, whose rows know their `fold`.

    Attributes:
        usual: the logged policy, which a table needs.
        luck: how many σ the gain reaches as seldom as a fixed policy's reaches 1.96, if no action
            matters. It is more, as each fold both teaches and judges, and the best was picked.
    """

    parts: Sequence[Evaluated]
    log: Transitions
    usual: Evaluated | None
    luck: float = 0.0

    @cached_property
    def influence(self) -> Influence:
        each, count = self._influences, self._influences[0].count
        fold, shares = self._fold.to(count.device), self._shares.to(each[0].value)
        value = shares @ torch.stack([x.value for x in each])
        for k, x in enumerate(each):
            part, usual, terms = self.parts[k], self.usual, x.rows
            if isinstance(part, Solution) and isinstance(usual, Solution):
                terms = row_advantages(part.breakdown(), usual.point, self.log)
            terms = count * (terms + x.starts)
            value = value + terms[fold == k].sum() - shares[k] * terms.sum()

        def own(name: str) -> Tensor:
            parts = [getattr(x, name) + 0 * x.rows for x in each]
            return torch.stack(parts).gather(0, fold[None])[0]

        def mean(name: str) -> Any:
            parts = [getattr(x, name) for x in each]
            return None if parts[0] is None else torch.stack(parts).mean(0)

        return replace(
            each[0],
            value=value,
            **{name: own(name) for name in ("rows", "weights", "errors", "starts")},
            **{name: mean(name) for name in ("rest", "disagreement")},
        )

    def gain(self, old: Evaluated) -> Estimate:
        """Over the log's units, before the audit."""
        spread = Spread(Units.of(self.log)).add(self.influence - old.influence(self.log), self.log)
        return spread.estimate(self.evidence(old).estimate)

    def evidence(self, old: Evaluated | None = None) -> Evidence:
        """A gain's variance grows so that `luck` gets no verdict; far past it, hardly at all."""
        each, own, parts = self._influences, self.influence, [x.evidence(old) for x in self.parts]
        if old is not None:
            before = old.influence(self.log)
            each, own = [x - before for x in each], own - before
        rest = [x.estimate.std**2 - y.row_variance for x, y in zip(parts, each, strict=True)]
        variance = own.row_variance + torch.stack(rest).mean(0).relu()
        if old is not None and (ratio := self.luck / normal_quantile(0.95)) > 1:
            noise = spread_of(own, self.log).detach() ** 2
            fading = (self.luck**2 * noise / own.value.detach() ** 2).nan_to_num().clamp(max=1)
            variance = variance + (ratio**2 - 1) * noise * fading
        means: dict[str, Any] = {
            field.name: sum(getattr(x, field.name) for x in parts) / len(parts)
            for field in fields(Evidence)
            if field.name != "estimate"
        }
        return Evidence(estimate=Estimate(own.value, safe_sqrt(variance)), **means)

    def along(self, log: Transitions, step: Tensor) -> list[RowValues]:
        assert log.fold is not None
        each = [x.along(log, step)[0] for x in self.parts]
        own = log.fold.numpy(), np.arange(len(log))
        picked: dict[str, Any] = {
            name: np.stack([getattr(x, name) for x in each])[own]
            for name, value in vars(each[0]).items()
            if np.shape(value) == (len(log),)
        }
        found = replace(each[0], total=sum(x.total for x in each) / len(each), **picked)
        value = float(self.influence.value.detach()) - found.weight @ found.error
        return [replace(found, value=value)]

    def handing_over(self, whole: Any) -> Any:
        """The policy that all rows chose, with these folds' return."""
        kind = CrossedFit if isinstance(whole, Fit) else CrossedSolution
        return kind(**{x.name: getattr(whole, x.name) for x in fields(whole)}, crossing=self)

    @cached_property
    def _influences(self) -> list[Influence]:
        found = {id(x): x for x in self.parts}
        influences = {key: x.influence(self.log) for key, x in found.items()}
        return [influences[id(x)] for x in self.parts]

    @property
    def _fold(self) -> Tensor:
        assert self.log.fold is not None
        return self.log.fold

    @property
    def _shares(self) -> Tensor:
        sizes = self._fold.bincount(self.log.repeats.double(), len(self.parts))
        return sizes / sizes.sum()


def spread_of(influence: Influence, log: Transitions) -> Tensor:
    """The σ that the rows alone give, over the log's units."""
    independent = Estimate(influence.value, safe_sqrt(influence.row_variance))
    return Spread(Units.of(log)).add(influence, log).estimate(independent).std


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _HeldOutReturn:
    crossing: Crossing

    def influence(self, log: Transitions) -> Influence:
        if log is not self.crossing.log:
            raise InputError('A comparison with "learn" rests on its folds, and has its own audit.')
        return self.crossing.influence

    def evidence(self, old: Any = None) -> Evidence:
        return self.crossing.evidence(old)

    def along(self, log: Transitions, step: Tensor) -> list[RowValues]:
        return self.crossing.along(log, step)

    def expected_return(self, start: Any = None) -> Estimate:
        parts = [part.starting_at(start) for part in self.crossing.parts]
        own = replace(self.crossing, parts=parts).influence
        return Estimate(own.value, safe_sqrt(own.rest + spread_of(own, self.crossing.log) ** 2))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CrossedSolution(_HeldOutReturn, Solution):
    """A learned policy on a table. Its return is held out; its Q is not, and looks too good."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CrossedFit(_HeldOutReturn, Fit):  # type: ignore[misc]
    """The same on real-valued states."""
