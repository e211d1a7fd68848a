"""The estimate to act on, once a check has failed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from torchup.assessment.auditing.findings import Finding, Need
from torchup.assessment.auditing.ladder import LEAST_EFFECTIVE_ROWS, Ladder, Subject, WeightedRung
from torchup.assessment.auditing.propensities import Propensities
from torchup.assessment.auditing.steps import Array
from torchup.data.estimate import Estimate

# With less memory than this, the ladder does not show where it is heading.
_LEAST_MEMORY = 2
# A longer memory is not worth the noise of a rung with fewer effective rows than this.
_AMPLE_ROWS = 400
# The bias that is left beyond a rung, as a share of the change over the last two.
_TAIL = 0.5
_ENOUGH: dict[Need, Callable[[int | None], bool]] = {
    Need.LOWEST_RUNG: lambda memory: memory == 0,
    Need.MEMORY: lambda memory: memory is None or memory >= _LEAST_MEMORY,
    Need.WHOLE_EPISODES: lambda memory: memory is None,
}


class UnsupportedError(Exception):
    """The log cannot support a correction; the message says why."""


class Correction:
    """The deepest rung that the log supports, or the lowest where no check asks for memory."""

    def __init__(self, ladder: Ladder, findings: Sequence[Finding]) -> None:
        self._steps, need = ladder.steps, max(each.need for each in findings)
        self.chosen = _deepest(ladder, need)
        # Each is two weightings, and the share of their difference that may be left as a bias.
        self._contrasts: list[tuple[Sequence[Array], Sequence[Array], float]] = []
        if need == Need.MEMORY and self.chosen.rung.memory is not None:
            below = ladder.rungs[ladder.rungs.index(self.chosen) - 2]
            self._contrasts.append((self.chosen.weights, below.weights, _TAIL))
        self._owners = [None, *(owner for each in findings for owner in each.owners)]
        if any(each.possible_causes for each in findings):
            # Weights that miss a cause can make the bias worse with every rung.
            each = zip(
                ladder.subject.values, self.chosen.weights, ladder.rungs[0].weights, strict=True
            )
            lowest = [own if values.logged.all() else first for values, own, first in each]
            self._contrasts.append((self.chosen.weights, lowest, 1))
        known = [cause for each in findings for cause in each.known_causes]
        for finding in findings:
            if finding.late is not None:
                self._contrasts.append((self._part(finding.late), self._part(~finding.late), 1))
            for cause in finding.possible_causes:
                given = Ladder(ladder.subject, Propensities(self._steps, [*known, cause])).lowest()
                if not given.rung.supported:
                    raise UnsupportedError(
                        "Allowing for that leaves too few rows in which another action was "
                        "possible, so there is no correction."
                    )
                self._contrasts.append(
                    (given.weights, ladder.rungs[0].weights, 1 / finding.clarity)
                )

    def estimate(self, subject: Subject, policies: slice = slice(None)) -> Estimate:
        """For the ladder's subject, or some of its `policies`. σ includes the bias that is left."""
        weights, memory = self.chosen.weights[policies], self.chosen.rung.memory
        found = (subject.corrected(self._steps, weights, memory, owner) for owner in self._owners)
        estimate = max(found, key=lambda each: float(each.std))
        bias = math.hypot(
            *(
                share * (subject.terms(first[policies]) - subject.terms(second[policies])).sum()
                for first, second, share in self._contrasts
            )
        )
        return replace(estimate, std=(estimate.std**2 + bias**2).sqrt())

    def _part(self, rows: Array) -> list[Array]:
        """The weights with which some rows stand for all."""
        return [w * rows * w.sum() / (w[rows].sum() or 1) for w in self.chosen.weights]


def _worth_its_noise(fitting: Sequence[WeightedRung]) -> WeightedRung:
    """The deepest with ample rows, unless a deeper one contradicts it."""
    chosen = fitting[0]
    for each in fitting[1:]:
        low, high = each.rung.estimate.interval()
        if each.rung.effective_rows >= _AMPLE_ROWS or not low <= chosen.rung.estimate.value <= high:
            chosen = each
    return chosen


def _deepest(ladder: Ladder, need: Need) -> WeightedRung:
    if need not in _ENOUGH:
        raise UnsupportedError("No correction can make up for that.")
    if ladder.steps.log.continuous_actions:
        raise UnsupportedError("There is no such correction for continuous actions.")
    if fitting := [each for each in ladder.supported if _ENOUGH[need](each.rung.memory)]:
        return fitting[-1] if fitting[-1].rung.memory is None else _worth_its_noise(fitting)
    wanting = [each.rung for each in ladder.rungs if not each.rung.supported]
    if need == Need.WHOLE_EPISODES:
        wanting = [rung for rung in wanting if rung.memory is None]
    if not wanting:
        raise UnsupportedError(
            "The log has too few whole episodes from the start for a correction."
        )
    if (rung := wanting[0]).effective_rows >= LEAST_EFFECTIVE_ROWS:
        raise UnsupportedError(
            f"Allowing for {rung.name}, the policy too often goes on where the log does not, so "
            "there is no correction."
        )
    raise UnsupportedError(
        f"Allowing for {rung.name}, the rows that resemble the policy are worth "
        f"{rung.effective_rows:,.0f}, and a correction needs {LEAST_EFFECTIVE_ROWS}. Log more, or "
        "assess a policy that is closer to the logged one."
    )
