"""The tables that the terminal and the page both show."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from torchup.data.estimate import rounded
from torchup.data.labels import label_text
from torchup.inference.allocation import Budget
from torchup.inference.auditing.result import Audit
from torchup.inference.learning import Learning
from torchup.inference.ranking import Ranking
from torchup.inference.side_results import SideResult
from torchup.inference.wording import figure, heading, span, split_text

Results = Mapping[Any, SideResult]


class Listing(NamedTuple):
    """`numeric` names the columns to align on the right. The `notes` stand below the table."""

    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    numeric: Collection[str] = ()
    notes: Sequence[str] = ()


def candidates(learning: Learning) -> Listing:
    rows = [
        (kind, str(gain), "chosen" if kind == learning.kind else "")
        for kind, gain in learning.candidates.items()
    ]
    header = "kind of policy", "held-out gain over logged", ""
    return Listing(header, rows, header[1:2], [split_text(learning.split)])


def ranks(ranking: Ranking, exact: bool, score: str = "score") -> Listing:
    """`score` heads the column of the scores."""
    order, returns = ranking.order.tolist(), ranking.returns
    scores = [rounded(ranking.scores[i].item(), returns.std[i].item()) for i in order]
    columns = {"policy": [ranking.names[i] for i in order]}
    columns |= {} if exact else {score: scores}
    columns["return"] = [figure(returns.member(i), exact) for i in order]
    if not exact:
        columns["on thin data"] = [f"{ranking.thin.share[i]:.1%}" for i in order]
        columns["audit"] = [_audit_word(ranking.audits[i]) for i in order]
    if ranking.minimum is not None or not ranking.passes.all() or ranking.optimistic.any():
        columns["passes"] = [_gate(ranking, i) for i in order]
    numbers = columns.keys() - {"policy", "audit", "passes"}
    return Listing([*columns], [*zip(*columns.values(), strict=True)], numbers)


def _gate(ranking: Ranking, index: int) -> str:
    if guard := ranking.held_back_by(index):
        return f"cannot tell: {guard.name}"
    if not ranking.passes[index]:
        return "no"
    return "yes, but optimistic" if ranking.optimistic[index] else "yes"


def _audit_word(audit: Audit) -> str:
    if not audit.failures:
        return "passed" if audit.is_thorough else "few checks" if audit.passed else "not checked"
    return "allowed for" if audit.supported else "failed"


def pairs(plan: Budget, top: int) -> Listing:
    """Those that add most to the variance, and how many more observations each should get."""
    states, actions, table = plan.model.states, plan.model.actions, plan.table(top=top)
    header = [heading(states, "state"), heading(actions, "action"), "seen", "of the variance"]
    header += ["observe"] if plan.observations else []
    rows, notes = [], []
    for state, action, visits, share, extra in zip(*table.values(), strict=True):
        names = label_text(state), actions.text(actions.index(action))
        rows.append((*names, f"{visits:,}", f"{share:.1%}", f"{extra:,}")[: len(header)])
    if (others := int((plan.variance > 0).sum()) - len(rows)) > 0:
        share = float(plan.share.sum()) - sum(table["share"])
        extra = int(plan.extra.sum()) - sum(table["extra"])
        advice = f" and {extra:,} of the observations" if plan.observations else ""
        notes.append(
            f"Pairs not shown: {others:,}, with {share:.1%} of the variance{advice}. "
            "--out lists them."
        )
    if plan.logged_variance > 0:
        share = float(plan.logged_variance / plan.estimate.std**2)
        notes.append(f"Not knowing the logged policy exactly makes up {share:.1%}.")
    return Listing(header, rows, header[2:], notes)


def side_results(results: Results, *, paired: bool) -> Listing:
    """Further outcomes or subgroups, of one policy or of a pair."""
    first, header = next(iter(results.values())), ["outcome"]
    if are_subgroups := first.size is not None:
        units = (each.audit.units for each in results.values() if each.audit)
        kind = next(("row" if each.are_rows else each.kind for each in units), "unit")
        header = [first.column, f"{kind}s"]
    header += ["new", "old", "new − old"] if paired else ["return" if are_subgroups else "amount"]
    header.append(f"{100 * first.level:.4g}% interval")
    rows, remarks = [], dict[str, list[str]]()
    for label, each in results.items():
        cells = [label_text(label)] + ([f"{each.size:,}"] if are_subgroups else [])
        if each.estimate is not None:
            trusted = each.audit is None or each.audit.supported
            cells += [*map(str, (each.returns or ("", "")) if paired else ()), str(each.estimate)]
            cells.append(span(each.estimate, each.level) if trusted else "unreliable")
        cells += [""] * (len(header) - len(cells))
        rows.append([*cells, each.verdict] if paired else cells)
        low, high = each.interval or (0, 0)
        is_withheld = paired and each.verdict == "cannot tell" and not low <= 0 <= high
        if remark := each.remark or (each.reason if is_withheld else ""):
            remarks.setdefault(remark, []).append(cells[0])
    notes = [f"{', '.join(labels)}: {remark}" for remark, labels in remarks.items()]
    if are_subgroups:
        notes.insert(0, "The intervals are widened for their number, so that they hold together.")
    return Listing([*header, "verdict"] if paired else header, rows, header[1:], notes)
