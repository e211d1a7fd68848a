"""From evaluated policies to the figures to act on: clustered, audited and corrected."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from torchup.assessment.auditing.result import Audit
from torchup.assessment.auditing.running import Figures, moved, run_audit, unchecked
from torchup.assessment.auditing.steps import LEAST_EPISODES
from torchup.assessment.clusters import NO_ROWS, clustered
from torchup.assessment.order import Order
from torchup.data.estimate import Estimate
from torchup.data.evaluated import Evaluated, Evidence
from torchup.data.influence import Influence
from torchup.data.piecewise import sample_of
from torchup.data.streamed import StreamedLog
from torchup.data.transitions import Transitions
from torchup.numerics.torch_private import inside_transforms, outside_transforms
from torchup.planning.untracked import untracked


@dataclass(frozen=True)
class AuditOptions:
    """Whether to audit, and which unused columns to pass over."""

    enabled: bool = True
    ignore: Collection[str] | str = ()


@dataclass(frozen=True, eq=False)
class Measured:
    """The return of one policy, or the gain of the first of two, and each one's `returns`."""

    evidence: Evidence
    returns: tuple[Estimate, ...]
    audit: Audit


def measure(
    log: StreamedLog | None, policies: Sequence[Evaluated], options: AuditOptions
) -> Measured:
    """`log` has the rows that the policies were evaluated on, if there are any."""
    evidence = policies[0].evidence(*policies[1:])
    independent = [evidence.estimate]
    if len(policies) > 1:
        independent += [each.expected_return() for each in policies]

    def influences(piece: Transitions) -> list[Influence]:
        each = [policy.influence(piece) for policy in policies]
        return each if len(each) == 1 else [each[0] - each[1], *each]

    if log is None:
        figures = Figures(independent, independent, NO_ROWS)
        audit, estimates = unchecked(figures, "a model or its statistics have no rows")
    else:
        figures = Figures(independent, *clustered(log, influences, independent))
        run = _audited_plainly if inside_transforms() else _audited
        audit, estimates = run(log, policies, figures, options)
    # What σ has gained does not come from thin data.
    gained = (estimates[0].std ** 2 - evidence.estimate.std**2).clamp(min=0)
    evidence = replace(
        evidence, estimate=estimates[0], firm_variance=evidence.firm_variance + gained
    )
    return Measured(evidence, tuple(estimates[-len(policies) :]), audit)


def _audited_plainly(
    log: StreamedLog, policies: Sequence[Evaluated], figures: Figures, options: AuditOptions
) -> tuple[Audit, Sequence[Estimate]]:
    """NumPy cannot see into `torch.func`, so the audit runs on plain copies."""
    with outside_transforms():
        plain = ([*map(untracked, each)] for each in (figures.independent, figures.clustered))
        copies = [*map(untracked, policies)], Figures(next(plain), next(plain), figures.units)
        audit, found = _audited(log, *copies, options)
    estimates = [*map(moved, figures.clustered, found)]
    return replace(audit, estimate=estimates[0], model_estimate=figures.clustered[0]), estimates


def _audited(
    log: StreamedLog, policies: Sequence[Evaluated], figures: Figures, options: AuditOptions
) -> tuple[Audit, Sequence[Estimate]]:
    if not options.enabled:
        return unchecked(figures, "the audit is turned off")
    if (order := Order.of(sample_of(log))) is None:
        return unchecked(figures, "the rows are not in order of time, or too many are missing")
    share, sample = len(order.log) / len(log), order.log
    horizon = getattr(policies[0], "horizon", None) or 0
    if sample.open_ended is not None:
        # Without a next state, a row has a TD error only at the last step of the horizon.
        order = Order.of(sample[~sample.open_ended | (order.step == horizon - 1)]) or order
    if horizon and (order.step == 0).sum() < LEAST_EPISODES:
        order = order.in_stretches(horizon)
    ignore = [options.ignore] if isinstance(options.ignore, str) else options.ignore
    return run_audit(order, share, policies, figures, ignore)
