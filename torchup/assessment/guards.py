"""The reasons to withhold a verdict that the interval alone would give."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from torchup.assessment.measuring import Measured
from torchup.assessment.verdict import direction, pick
from torchup.data.evaluated import Evaluated

REUSED = (
    "A policy fits the noise of this log, so it was probably chosen on it, and the interval is "
    'optimistic. Assess it on fresh data, or use --new learn (new="learn" in Python).'
)
_INTERVALS = (
    "The whole interval of the gain lies below zero.",
    "The interval of the gain includes zero.",
    "The whole interval of the gain lies above zero.",
)
_UNSURE_START = (
    "The gain depends on the start state, and the log has too few episodes to tell how often each "
    "one occurs. Name the start, if you know it."
)


@dataclass(frozen=True, eq=False)
class Guard:
    """Where a guard `applies`, (*batch,), the verdict is `cannot tell` and `sentence` says why."""

    name: str
    sentence: str
    applies: Tensor


def standing_guards(measured: Measured, *policies: Evaluated) -> Iterator[Guard]:
    """Those that do not depend on what is claimed."""
    audit = measured.audit
    always = torch.ones_like(measured.evidence.estimate.value, dtype=torch.bool)
    members = audit.members or (audit,)
    if unsupported := [each for each in members if not each.supported]:
        applies = always.new_tensor([not each.supported for each in members]).reshape(always.shape)
        sentences = dict.fromkeys((unsupported[0].advice, unsupported[0].check("support").sentence))
        yield Guard("support", " ".join(sentences), applies)
    for policy in policies:
        for caution in policy.cautions:
            if caution.blocks:
                yield Guard(caution.name, caution.sentence, always)


def guarded_direction(
    measured: Measured,
    policies: tuple[Evaluated, Evaluated],
    reused: tuple[Tensor, Tensor],
    level: float,
) -> tuple[Tensor, tuple[Guard, ...]]:
    """The verdict on a gain as −1, 0 or 1, and the guards that it had to pass."""
    claim = direction(measured.evidence.estimate, level, measured.evidence.rounding)
    guards = _comparison_guards(measured, policies, reused, claim, level)
    for guard in guards:
        claim = torch.where(guard.applies, 0, claim)
    return claim, guards


def reason_for(claim: Tensor, guards: Sequence[Guard]) -> Any:
    """The sentence of the first guard that applies, or else what the interval says."""
    sentences, chosen = list(_INTERVALS), claim + 1
    for guard in reversed(guards):
        chosen = torch.where(guard.applies, len(sentences), chosen)
        sentences.append(guard.sentence)
    return pick(sentences, chosen)


def _comparison_guards(
    measured: Measured,
    policies: tuple[Evaluated, Evaluated],
    reused: tuple[Tensor, Tensor],
    claim: Tensor,
    level: float,
) -> tuple[Guard, ...]:
    """The gravest first. `claim` is the interval's own direction."""
    evidence, gain = measured.evidence, measured.evidence.estimate
    survives = direction(evidence.without_trusting_thin_data(claim), level) == claim
    thin_decides = torch.where(claim == 0, evidence.thin_variance > gain.std**2 / 2, ~survives)
    unsure_start = replace(gain, std=(gain.std**2 + evidence.start_variance).sqrt())
    return (
        Guard("fits the noise", REUSED, (reused[0] & (claim > 0)) | (reused[1] & (claim < 0))),
        *standing_guards(measured, *policies),
        Guard(
            "thin data", f"Thin data decides the outcome: {evidence.thin_sentence}.", thin_decides
        ),
        Guard("start", _UNSURE_START, (claim != 0) & (direction(unsure_start, level) == 0)),
    )
