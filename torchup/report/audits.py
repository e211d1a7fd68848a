"""The page's sections on the audit."""

from collections.abc import Iterator

from torchup import figures
from torchup.figures.focus import Focus
from torchup.report.tables import Listing, Section


def audit_sections(focus: Focus) -> Iterator[Section]:
    audit = focus.audit
    if audit is None or all(each.result == "skipped" for each in audit.checks):
        return
    said = focus.comparison.reason if focus.comparison else ""
    rows: list[tuple[str, ...]] = [
        (x.name, x.result, "See the top." if x.sentence in said else x.sentence)
        for x in audit.checks
    ]
    text = f"The log shows whether the recorded state is all that matters. {audit.sentence}"
    checks = Listing(("Check", "Result", "Finding"), rows, (), "")
    if audit.observed is None:
        yield Section("Checks against the episodes", text, table=checks)
    else:
        caption = "If the model is right, it gives the logged policy the episodes' own mean return."
        figure = figures.observed_returns(audit, level=focus.level)
        yield Section("Checks against the episodes", text, figure, caption, checks)
    if any(rung.supported for rung in audit.ladder):
        text = (
            "Each estimate reweights the logged rows so that they resemble the policy over more "
            "past steps. That removes more of the model's bias, but leaves fewer rows that count."
        )
        caption = "Estimates that too few rows support are left out."
        if audit.rung is not None:
            caption += " The result also allows for the bias that may be left."
        figure = figures.ladder(audit, level=focus.level)
        yield Section("The ladder of corrections", text, figure, caption)
