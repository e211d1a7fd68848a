"""From evaluated policies to the figures to act on."""

from dataclasses import dataclass, replace

from torchup.assessment.clusters import NO_ROWS, Units, clustered
from torchup.data.estimate import Estimate
from torchup.data.evaluated import Evaluated, Evidence
from torchup.data.influence import Influence
from torchup.data.streamed import StreamedLog
from torchup.data.transitions import Transitions


@dataclass(frozen=True, eq=False)
class Measured:
    """The return of one policy, or the gain of the first of two, and each one's `returns`."""

    evidence: Evidence
    returns: tuple[Estimate, ...]
    units: Units


def measure(log: StreamedLog | None, *policies: Evaluated) -> Measured:
    """`log` has the rows that the policies were evaluated on, if there are any."""
    evidence = policies[0].evidence(*policies[1:])
    estimates = [evidence.estimate]
    if len(policies) > 1:
        estimates += [each.expected_return() for each in policies]

    def influences(piece: Transitions) -> list[Influence]:
        each = [policy.influence(piece) for policy in policies]
        return each if len(each) == 1 else [each[0] - each[1], *each]

    units = NO_ROWS
    if log is not None:
        estimates, units = clustered(log, influences, estimates)
    return Measured(_restated(evidence, estimates[0]), tuple(estimates[-len(policies) :]), units)


def _restated(evidence: Evidence, estimate: Estimate) -> Evidence:
    """What σ has gained does not come from thin data."""
    gained = (estimate.std**2 - evidence.estimate.std**2).clamp(min=0)
    return replace(evidence, estimate=estimate, firm_variance=evidence.firm_variance + gained)
