"""From evaluated policies to the figures to act on: clustered, audited and corrected."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchup.data.estimate import Estimate, normal_quantile
from torchup.data.evaluated import Evaluated, Evidence, RowValues
from torchup.data.influence import Influence
from torchup.data.order import Order
from torchup.data.scalars import check_finite, check_whole
from torchup.data.spread import Room, Spread
from torchup.data.streamed import StreamedLog, sample_of
from torchup.data.study_end import pays_at_the_end
from torchup.data.transitions import Transitions
from torchup.data.units import Units
from torchup.errors import InputError, TorchupError
from torchup.inference.auditing.causes import propensities_fit
from torchup.inference.auditing.result import Audit, Check
from torchup.inference.auditing.running import run_audit
from torchup.inference.auditing.steps import LEAST_EPISODES, Steps, signed
from torchup.inference.auditing.subject import Subject
from torchup.inference.pooled import without_rows
from torchup.numerics.torch_private import outside_transforms
from torchup.planning.evaluation import evaluate
from torchup.planning.solution import Solution
from torchup.planning.untracked import untracked


@dataclass(frozen=True)
class Standards:
    """What an interval has to allow for. The fields are the arguments of `compare`."""

    audit: bool = True
    ignore: Collection[str] = ()
    memory: int | str = "auto"
    reward_range: tuple[float, float] | None = None
    level: float = 0.95

    def __post_init__(self) -> None:
        normal_quantile(self.level)
        if isinstance(self.ignore, str):
            object.__setattr__(self, "ignore", [self.ignore])
        if isinstance(self.memory, str) and self.memory not in ("auto", "all"):
            raise InputError(f'memory is "auto", "all" or a number of steps; got {self.memory!r}.')
        if not isinstance(self.memory, str):
            object.__setattr__(self, "memory", check_whole("memory", self.memory, least=0))
        if self.reward_range is not None and np.shape(self.reward_range) != (2,):
            raise InputError("reward_range is the lowest and the highest reward, as in (-100, 1).")

    def check(self, data: Any) -> None:
        """Refuse a range that the log's own rewards refute."""
        if self.reward_range is None:
            return
        if not isinstance(data, StreamedLog):
            raise InputError("--reward-range needs the log's rows, not a model or statistics.")
        low, high = (check_finite("reward_range", end) for end in self.reward_range)
        seen = data.sample().reward[data.sample().counted > 0]
        if not low <= seen.min() <= seen.max() <= high:
            raise InputError(
                f"The log has rewards from {seen.min():g} to {seen.max():g}, outside the range of "
                f"{low:g} to {high:g}."
            )

    def room(self, log: StreamedLog | None) -> Room:
        """How far a reward could lie below and above the mean one."""
        if self.reward_range is None or log is None:
            return 0.0, 0.0
        mean = float(log.sample().reward.mean())
        return max(mean - self.reward_range[0], 0), max(self.reward_range[1] - mean, 0)


@dataclass(frozen=True, eq=False)
class Measured:
    """The return of one policy, or the gain of the first of two, and each one's `returns`.

    Attributes:
        rows, influence: the log, or its last piece, and the influence of the return or gain there.
    """

    evidence: Evidence
    returns: tuple[Estimate, ...]
    audit: Audit
    spread: Spread | None = None
    rows: Transitions | None = None
    influence: Influence | None = None

    @property
    def estimate(self) -> Estimate:
        return self.audit.estimate


def measure(
    log: StreamedLog | None, policies: Sequence[Evaluated], standards: Standards
) -> Measured:
    """`log` has the rows that the policies were evaluated on, if there are any."""
    if pays_at_the_end(log, policies[0].horizon):
        standards = replace(standards, memory="all")
    evidence, room, units = policies[0].evidence(*policies[1:]), standards.room(log), Units.of(log)
    own = [each.evidence() for each in policies] if len(policies) > 1 else []
    independent = [each.estimate for each in (evidence, *own)]
    if log is None:
        if standards.memory not in ("auto", 0):
            raise InputError("--memory needs the log's rows, not a model or statistics.")
        subjects = [policies, *([each] for each in policies)]
        figures = [*map(without_rows, (evidence, *own), subjects)]
        audit = _unchecked(figures[0], units, policies[0], standards, "a model has no rows")
        return Measured(evidence, tuple(figures[-len(policies) :]), audit)

    spreads, corrected = [Spread(units) for _ in independent], independent
    for piece in log.pieces():
        each = [policy.influence(piece) for policy in policies]
        influences = [each[0] - each[1], *each] if own else each
        for spread, influence in zip(spreads, influences, strict=True):
            spread.add(influence, piece)
        # A piece corrects a value only where its rows are reweighted.
        moves = [
            x.value - plain.value for x, plain in zip(each, independent[-len(each) :], strict=True)
        ]
        moves = [signed(moves), *moves] if own else moves
        corrected = [
            replace(x, value=x.value + move) for x, move in zip(corrected, moves, strict=True)
        ]
    figures = [
        spread.estimate(each, level=standards.level, room=room)
        for spread, each in zip(spreads, corrected, strict=True)
    ]
    units = units.counting(len(spreads[0]))
    if standards.audit or standards.memory not in ("auto", 0):
        audit, figures = _audited(log, policies, figures, independent, standards, units)
    else:
        audit = _unchecked(figures[0], units, policies[0], standards, "the audit is turned off")
    returns = tuple(figures[-len(policies) :])
    return Measured(evidence, returns, audit, spreads[0], piece, influences[0])


def _unchecked(
    estimate: Estimate, units: Units, policy: Evaluated, standards: Standards, why: str
) -> Audit:
    return Audit(
        estimate=estimate,
        model_estimate=estimate,
        units=units,
        sentence=f"Nothing was checked: {why}.",
        assumes_markov=standards.memory == "auto" and _steps_matter(policy),
    )


def _steps_matter(policy: Any) -> bool:
    """Whether an estimate looks past one decision."""
    if policy.horizon == 1 or not untracked(torch.as_tensor(policy.gamma, device="cpu")).any():
        return False
    if not isinstance(policy, Solution):
        return True
    seen = policy.model.statistics
    return policy.model.visits is not None and not (
        seen and (seen.outcome == len(seen.states)).all()
    )


def _audited(
    log: StreamedLog,
    policies: Sequence[Evaluated],
    figures: list[Estimate],
    independent: list[Estimate],
    standards: Standards,
    units: Units,
) -> tuple[Audit, list[Estimate]]:
    """NumPy cannot see into `torch.func`, so the audit runs on plain copies."""
    with outside_transforms():
        plain = [untracked(each) if isinstance(each, Solution) else each for each in policies]
        order, share = _in_order(log, plain[0])
        if not order.in_time and standards.memory not in ("auto", 0) and _steps_matter(plain[0]):
            raise InputError("--memory needs the rows in order of time.")
        batch, values = figures[0].value.shape, [x.along(order.log, order.step) for x in plain]
        if order.log.count is not None and not order.in_time:
            why = "the rows are counts, not steps in order of time"
            audit = _unchecked(figures[0], units, plain[0], standards, why)
            check = propensities_fit(order.log, [x for each in values for x in each]).check
            if not check.passed:
                said = "The propensities do not serve, so do not rely on the figures."
                audit = replace(
                    audit, sentence=said, checks=(check,), advice=check.sentence, supported=False
                )
            return audit, figures
        some = Units.of(order.log) if share < 1 else units
        steps = Steps(order, values[0][0], some, plain[0].horizon)
        logged = _logged(plain[0], order, steps) if standards.audit else None
        memory = None if standards.memory == "all" else standards.memory
        found = []
        for member in np.ndindex(*batch):
            own = [
                _member(each, policy, member) for each, policy in zip(values, plain, strict=True)
            ]
            subjects = []
            for part, model, alone in zip(
                (own, own[:1], own[1:]), figures, independent, strict=False
            ):
                terms = signed([each.weight * each.error for each in part])
                rest = float(_plain(alone, batch, member).std) ** 2 - share * terms @ terms
                shown = _plain(model, batch, member), max(rest, 0.0)
                subjects.append(Subject(steps, part, *shown, standards.level, standards.room(log)))
            found.append(run_audit(subjects, logged, memory, standards.audit, standards.ignore))
    audits, estimates = zip(*found, strict=True)
    place = torch.arange(batch.numel(), device="cpu").reshape(batch)
    joined = [Estimate.stack(each).member(place) for each in zip(*estimates, strict=True)]
    final = [*map(_moved, figures, joined)]
    audit = _of_batch(audits) if batch else audits[0]
    audit = replace(audit, assumes_markov=audit.assumes_markov and _steps_matter(plain[0]))
    if share < 1:
        audit = replace(audit, sentence=f"{audit.sentence} The audit saw {share:.0%} of the rows.")
    return replace(audit, estimate=final[0], model_estimate=figures[0], units=units), final


def _in_order(log: StreamedLog, policy: Evaluated) -> tuple[Order, float]:
    """The rows to audit, and their share of the log."""
    order = Order.of(sample_of(log))
    share, horizon = len(order.log) / len(log), policy.horizon or 0
    if order.log.has_vector_states:
        return order, share
    if order.log.open_ended is not None:
        # Without a next state, a row has a TD error only at the last step of the horizon.
        order = order[~order.log.open_ended | (order.step == horizon - 1)]
    if order.log.unseen is not None:
        order = order[~order.log.unseen]
    if horizon and (order.step == 0).sum() < LEAST_EPISODES:
        order = order.in_stretches(horizon)
    return order, share


def _logged(policy: Evaluated, order: Order, steps: Steps) -> Subject | None:
    """A table gives the logged policy's return cheaply."""
    if not isinstance(policy, Solution) or policy.average or not steps.has_episodes:
        return None
    if not steps.follows.any() or policy.gamma.ndim:
        return None
    try:
        found = evaluate(policy.model, "logged", gamma=policy.gamma, horizon=policy.horizon)
    except TorchupError:
        return None
    return Subject(
        steps, found.along(order.log, order.step), _plain(found.expected_return(), (), ())
    )


def _member(values: list[RowValues], policy: Evaluated, member: tuple[int, ...]) -> RowValues:
    """A policy's batch may be smaller than the comparison's."""
    shape = policy.expected_return().value.shape if len(values) > 1 else ()
    place = np.arange(len(values)).reshape(shape)
    own = zip(member[len(member) - len(shape) :], shape, strict=True)
    return values[place[tuple(index % size for index, size in own)]]


def _plain(estimate: Estimate, batch: Sequence[int], member: tuple[int, ...]) -> Estimate:
    own = untracked(estimate)
    own = replace(own, value=own.value.expand(*batch) if batch else own.value).member(member)
    parts: Any = own.value, own.std, own.degrees_of_freedom, own.sides
    return Estimate(*(part.to("cpu", torch.float64) for part in parts))


def _moved(model: Estimate, audited: Estimate) -> Estimate:
    """The audited figures, in the model's type and place, and with the model's gradients."""

    def moved(old: Tensor, new: Tensor | None) -> Tensor:
        assert new is not None
        return old + (new.to(old) - old).detach()

    std, freedom = moved(model.std, audited.std), audited.degrees_of_freedom
    sides = moved(model.std[..., None], audited.sides)
    return Estimate(moved(model.value, audited.value), std, freedom, sides, "clustered and audited")


def _of_batch(members: Sequence[Audit]) -> Audit:
    def gravest(checks: Sequence[Check]) -> Check:
        return next((check for check in checks if not check.passed), checks[0])

    failing = sum(bool(each.failures) for each in members)
    return replace(
        members[0],
        sentence=f"A check failed for {failing:,} of the {len(members):,} members of the batch.",
        checks=tuple(map(gravest, zip(*(each.checks for each in members), strict=False))),
        advice=next((each.advice for each in members if each.advice), ""),
        supported=all(each.supported for each in members),
        assumes_markov=any(each.assumes_markov for each in members),
        ladder=(),
        rung=None,
        allowances=(),
        members=tuple(members),
    )
