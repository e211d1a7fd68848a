"""The lines and JSON keys that evaluate, solve, compare, rank and budget share."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import torchup as tu
from torchup.cli import output
from torchup.cli.stated import is_file
from torchup.cli.study import Study
from torchup.data.evaluated import Evaluated
from torchup.inference.reliance import reliance
from torchup.inference.wording import figure, level_text, method_text, restarts, span, start_text
from torchup.report import listings
from torchup.report.listings import Listing, Results

IF_MARKOV = ", if the state is Markov"
IF_LEARNED_HERE = (
    "If a policy was learned from the log that assesses it, its interval is optimistic. "
    "For an honest one, use a fresh log or: torchup compare --new learn"
)


def deliver(
    study: Study,
    policies: Sequence[Evaluated],
    keys: dict[str, Any],
    show: Callable[[], None],
    notes: list[str],
) -> None:
    """Print a return, or the gain of the first of two policies: as JSON, or by `show`."""
    for sentence in (hangs_on_little := reliance(*policies)):
        output.warn(sentence)
    if study.json:
        asked = {"outcome": asdict(study.outcome), "horizon": study.horizon}
        asked |= {"average": study.average, "exact": study.is_exact}
        how = {"learner": method_text(policies[0]), "notes": hangs_on_little + notes}
        return output.print_json(keys | asked | how)
    show()
    for note in notes:
        output.say(note)


def reuse_notes(study: Study, *policies: str) -> list[str]:
    """The caution that a policy file needs, unless it tells which log it came from."""
    files = [study.policy(each) for each in policies if is_file(each)]
    is_open = any(not getattr(each, "learned_on", None) for each in files)
    return [IF_LEARNED_HERE] if is_open and not study.is_exact else []


def records(table: dict[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]


def thin_json(policy: Evaluated) -> dict[str, Any]:
    thin = policy.thin
    return {"thin": {"never": thin.never, "once": thin.once, "share": thin.share}}


def estimate_json(estimate: tu.Estimate, level: float = 0.95) -> dict[str, Any]:
    return {"value": estimate.value, "std": estimate.std, "interval": estimate.interval(level)}


def audit_json(audit: tu.Audit, level: float = 0.95) -> dict[str, Any]:
    """The keys `units` and `audit`."""
    ladder = [
        {
            "memory": rung.memory,
            "estimate": estimate_json(rung.estimate, level),
            "effective_rows": rung.effective_rows,
            "supported": rung.supported,
            "chosen": rung is audit.rung,
        }
        for rung in audit.ladder
    ]
    return {
        "units": {"kind": audit.units.kind, "count": audit.units.count},
        "audit": {
            "passed": audit.passed,
            "supported": audit.supported,
            "sentence": audit.sentence,
            "assumes_markov": audit.assumes_markov,
            "model_estimate": estimate_json(audit.model_estimate, level),
            "checks": [asdict(check) for check in audit.checks],
            "ladder": ladder,
        },
    }


def side_json(also: Results, by: Results) -> dict[str, Any]:
    def each(result: tu.SideResult) -> dict[str, Any]:
        def figures(estimate: tu.Estimate | None) -> Any:
            return estimate and estimate_json(estimate, result.level)

        found = {"estimate": figures(result.estimate), "level": result.level}
        if len(result.returns) != 1:
            new, old = map(figures, result.returns or (None, None))
            found |= {"new": new, "old": old, "verdict": result.verdict, "reason": result.reason}
        audit = audit_json(result.audit, result.level) if result.audit else {}
        return found | {"remark": result.remark, "size": result.size, **audit}

    return {
        "also": [{"outcome": name, **each(result)} for name, result in also.items()],
        "by": [{"subgroup": label, **each(result)} for label, result in by.items()],
    }


def describe_audited(study: Study, quantity: str, audit: tu.Audit, level: float = 0.95) -> str:
    """An estimate that the log cannot support is shown as the model's, and without an interval."""
    if study.is_exact:
        return f"{quantity}: {figure(audit.estimate, exact=True)}"
    if not audit.supported:
        return f"{quantity}: cannot tell. The model alone says {audit.estimate}."
    interval = f"{level_text(level)} interval: {span(audit.estimate, level)}"
    condition = IF_MARKOV if audit.assumes_markov and quantity != "Gain" else ""
    return f"{quantity}: {audit.estimate} ({interval}){condition}"


def describe_units(study: Study, audits: Sequence[tu.Audit]) -> str:
    if study.is_exact:
        return "The model is given, not estimated, so the figures are exact."
    return " ".join(dict.fromkeys(audit.units.sentence for audit in audits))


def show_audit(study: Study, audit: tu.Audit, *, of: str = "", said: str = "") -> None:
    """The outcome and the gravest failure, unless that has been `said`."""
    if not study.is_exact:
        output.say(f"Audit{of}: {audit.sentence}")
        if audit.advice and audit.advice not in said:
            output.say(audit.advice)


def show_criterion(study: Study, policies: Sequence[Evaluated], more: str) -> None:
    """What a return is and where it starts, and `more` on the same line."""
    lead, sign = policies[0], "minus " if study.outcome.is_cost else ""
    output.say(f"A return is {sign}{study.outcome.text(lead)}.")
    starts = "; ".join(dict.fromkeys(map(start_text, policies)))
    counts = "" if lead.horizon == 1 or study.average else f"γ = {float(lead.gamma):g}."
    said = f"Start: {starts}.", counts, max(map(restarts, policies)), more
    output.say(" ".join(filter(None, said)))


def show_setting(
    study: Study, policies: Sequence[Evaluated], audits: Sequence[tu.Audit], more: str = ""
) -> None:
    show_criterion(study, policies, describe_units(study, audits))
    if not study.is_exact:
        output.say(f"Learner: {method_text(policies[0])}.{more}")


def show_listing(listing: Listing) -> None:
    output.say()
    output.print_table(listing.header, listing.rows, right=listing.numeric)
    for note in listing.notes:
        output.say(note)


def show_side_results(also: Results, by: Results, *, paired: bool) -> None:
    for results in filter(None, (also, by)):
        show_listing(listings.side_results(results, paired=paired))
