"""A verdict is the interval's direction, unless one of these named guards withholds it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from scipy.special import ndtri_exp
from torch import Tensor

from torchup.data.estimate import Estimate
from torchup.data.evaluated import Evaluated
from torchup.data.spread import units_share
from torchup.inference.measuring import Measured
from torchup.planning.reuse import log_rivals
from torchup.planning.solution import Solution

VERDICTS = ("worse", "cannot tell", "better")
_HONEST_WAY = 'Assess it on fresh data, or use --new learn (new="learn" in Python).'
LEARNED_HERE = f"A policy was learned on these rows, so they flatter it. {_HONEST_WAY}"
FITS_THE_NOISE = (
    "A policy fits the noise of this log, so it was probably chosen on it, and the interval is "
    f"optimistic. {_HONEST_WAY}"
)
IF_MARKOV = (
    "That assumes that the state is Markov: that earlier steps add nothing to it. The interval "
    "could not allow for them. If they may matter, --lags K adds them; if not, pass --memory 0."
)
_INTERVALS = (
    "The whole interval of the gain lies below zero.",
    "The interval of the gain includes zero.",
    "The whole interval of the gain lies above zero.",
)
_THIN = "Thin data decides the outcome: it rests on state-action pairs seen never or once."
_ONE_UNIT = (
    "One {0} holds all the rows that show what a policy does, so its effect cannot be told from "
    "that {0}'s own. Log that action in more {0}s."
)


@dataclass(frozen=True, eq=False)
class Guard:
    """Where a guard `applies`, (*batch,), the verdict is `cannot tell` and `sentence` says why."""

    name: str
    sentence: str
    applies: Tensor


def direction(gain: Estimate, level: float, margin: Tensor | float = 0.0) -> Tensor:
    """1 where the gain's interval lies above `margin`, −1 where below −`margin`, else 0."""
    low, high = gain.interval(level)
    return (low > margin).long() - (high < -margin).long()


def pick(choices: Sequence[Any], index: Tensor) -> Any:
    """The choice at a 0-dimensional index; nested tuples of choices for a batch."""

    def choose(place: Any) -> Any:
        return tuple(map(choose, place)) if isinstance(place, list) else choices[place]

    return choose(index.tolist())


def judge(
    measured: Measured, policies: Sequence[Evaluated], level: float, *, searched: Sequence[bool]
) -> tuple[Tensor, tuple[Guard, ...]]:
    """The verdict on a gain as −1, 0 or 1, and the guards that it had to pass, the gravest first.

    `searched` says of each policy whether it could be the result of a search on this log.
    """
    evidence, gain = measured.evidence, measured.estimate
    claim = direction(gain, level, evidence.rounding)
    flattered = torch.zeros_like(claim, dtype=torch.bool)
    for policy, sign, may_be in zip(policies, (1, -1), searched, strict=True):
        if may_be and isinstance(policy, Solution):
            lucky = policy.fits_the_noise | ~_survives_the_search(gain, policy, level)
            flattered = flattered | (lucky & (claim == sign))
    survives = direction(evidence.without_trusting_thin_data(gain, claim), level) == claim
    thin = torch.where(claim == 0, gain.std**2 / 2 < evidence.thin_variance, ~survives)
    is_unrecorded = not any(policy.learned_here for policy in policies)
    guards = (
        Guard("fits the noise", FITS_THE_NOISE, flattered & is_unrecorded),
        *standing_guards(measured, *policies),
        Guard("thin data", _THIN, thin),
        *_allowances(measured, claim, level),
    )
    for guard in guards:
        claim = torch.where(guard.applies, 0, claim)
    return claim, guards


def reason_for(claim: Tensor, guards: Sequence[Guard], *, assumes_markov: bool) -> Any:
    """The sentence of the first guard that applies, or else what the interval says."""
    sentences, chosen = list(_INTERVALS), claim + 1
    for side in (0, 2) if assumes_markov else ():
        sentences[side] += f" {IF_MARKOV}"
    for guard in reversed(guards):
        chosen = torch.where(guard.applies, len(sentences), chosen)
        sentences.append(guard.sentence)
    return pick(sentences, chosen)


def standing_guards(measured: Measured, *policies: Evaluated) -> Iterator[Guard]:
    """Those that do not depend on what is claimed."""
    always = torch.ones_like(measured.estimate.value, dtype=torch.bool)
    if any(policy.learned_here for policy in policies):
        yield Guard("reused log", LEARNED_HERE, always)
    members = measured.audit.members or (measured.audit,)
    if unsupported := [each for each in members if not each.supported]:
        applies = always.new_tensor([not each.supported for each in members]).reshape(always.shape)
        lacks = (check.sentence for check in unsupported[0].failures if check.name == "support")
        yield Guard("support", " ".join(dict.fromkeys((unsupported[0].advice, *lacks))), applies)
    if (kind := measured.audit.units.kind) in ("unit", "episode"):
        yield Guard("one unit", _ONE_UNIT.format(kind), always & _held_by_one_unit(measured))
    for policy in policies:
        for caution in policy.cautions:
            if caution.blocks:
                yield Guard(caution.name, caution.sentence, always)


def _survives_the_search(gain: Estimate, policy: Solution, level: float) -> Tensor:
    """By Bonferroni's rule over the policies that other noise could have made the greedy one."""
    rivals = log_rivals(policy.point).cpu().numpy()
    # A two-sided interval has allowed for a choice between two.
    needed = -ndtri_exp(math.log((1 - level) / 2) - rivals) * (rivals > math.log(2.5))
    return gain.value.abs() > gain.std.new_tensor(needed) * gain.std


def _held_by_one_unit(measured: Measured) -> Tensor | bool:
    """Whether one unit alone shows the pairs, or the actions, that carry most of the weight."""
    rows, influence, units = measured.rows, measured.influence, measured.audit.units
    if rows is None or influence is None or rows.continuous_actions or len(rows) < units.n_rows:
        return False
    weights = influence.weights.detach().cpu() * rows.repeats
    cell = rows.action if influence.cell is None else influence.cell.cpu()
    unit = units.number(rows)
    # A single row is a matter of thin data.
    alone = (units_share(unit, cell, rows.repeats.double()) == 1) & (cell.bincount()[cell] > 1)
    held = weights.new_zeros(*weights.shape[:-1], int(unit.max()) + 1)
    held = held.index_add(-1, unit, weights * alone).abs().amax(-1)
    whole = torch.maximum(weights.relu().sum(-1), (-weights).relu().sum(-1))
    return (held > whole / 2).to(influence.value.device)


def _allowances(measured: Measured, claim: Tensor, level: float) -> Iterator[Guard]:
    """Where the model alone would give a verdict, what the interval allows for besides."""
    found: dict[str, Guard] = {}
    for index, audit in enumerate(measured.audit.members or (measured.audit,)):
        alone = int(direction(audit.model_estimate, level)) if audit.allowances else 0
        for name, sentence, estimate in audit.allowances if alone else ():
            if name == "memory":
                refuted = ", against the checks" if audit.rung and audit.failures else ""
                sentence += (
                    f" Taking the state to be Markov{refuted}, with --memory 0, gives "
                    f"{VERDICTS[alone + 1]}: {audit.model_estimate}."
                )
            never = torch.zeros(claim.numel(), dtype=torch.bool, device=claim.device)
            if not direction(estimate, level):
                found.setdefault(name, Guard(name, sentence, never)).applies[index] = True
    for guard in found.values():
        yield replace(guard, applies=guard.applies.reshape(claim.shape) & (claim == 0))
