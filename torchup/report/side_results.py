"""The page's sections beside the main figure: further outcomes, subgroups and the audit."""

from collections.abc import Iterator, Mapping
from typing import Any

from torchup import figures
from torchup.figures.focus import Focus
from torchup.figures.style import shorten
from torchup.inference.side_results import SideResult
from torchup.inference.wording import period_text, side_table
from torchup.report.tables import LABEL_WIDTH, Listing, Section

Results = Mapping[Any, SideResult]


def side_sections(focus: Focus, also: Results | None, by: Results | None) -> Iterator[Section]:
    paired = focus.comparison is not None
    if also := also or getattr(focus.subject, "also", None):
        text = f"These are the amounts {period_text(focus.lead.solution)}, checked like the return."
        table, notes = _listing(also, None, paired)
        yield Section("Further outcomes", text, table=table, notes=notes)
    if by := by or getattr(focus.subject, "by", None):
        column = next(iter(by.values())).column
        text = (
            "Each subgroup is assessed on its own rows. That one has a verdict and another has "
            "none does not show that they differ."
        )
        figure, title = None, f"{'Gain' if paired else 'Expected return'} by {shorten(column, 60)}"
        if any(each.estimate is not None for each in by.values()):
            figure = figures.subgroups(by, title=title)
        table, notes = _listing(by, column, paired)
        yield Section("Subgroups", text * paired, figure, table=table, notes=notes)


def _listing(results: Results, by: str | None, paired: bool) -> tuple[Listing, tuple[str, ...]]:
    header, rows, notes = side_table(results, by, paired=paired)
    titles = (by or "Outcome", *(name.capitalize() for name in header[1:]))
    named = [(shorten(name, LABEL_WIDTH), *cells) for name, *cells in rows]
    if paired:
        # The verdict goes before the figures, where a narrow page still shows it.
        titles, *named = ((row[0], row[-1], *row[1:-1]) for row in (titles, *named))
    return Listing(titles, named, tuple(range(1 + paired, len(header))), ""), tuple(notes)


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
    figure = figures.observed_returns(audit, level=focus.level) if audit.observed else None
    caption = "If the model is right, it gives the logged policy the episodes' own mean return."
    yield Section("Checks against the episodes", text, figure, caption, checks)
    if any(rung.supported for rung in audit.ladder):
        text = "Allowing for more past steps removes more bias, but leaves fewer rows that count."
        caption = "Estimates that too few rows support are left out."
        if audit.rung is not None:
            caption += " The result also allows for the bias that may be left."
        figure = figures.ladder(audit, level=focus.level)
        yield Section("The ladder of corrections", text, figure, caption)
