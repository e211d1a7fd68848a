"""The page's sections, each with its words, figure and table."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from matplotlib.figure import Figure

from torchup import figures
from torchup.errors import InputError, counted
from torchup.figures.evidence import MOST_PAIRS
from torchup.figures.focus import Focus, as_table
from torchup.inference.allocation import Budget
from torchup.inference.groups import groups
from torchup.inference.ranking import Ranking
from torchup.inference.wording import (
    learned_text,
    level_text,
    percent,
    period_text,
    shorten,
    sigma,
    span,
)
from torchup.planning.solution import Solution
from torchup.report import choices, listings
from torchup.report.assumptions import score_text
from torchup.report.findings import concentration
from torchup.report.listings import Listing, Results

_BUDGET = "Where the uncertainty comes from"
_MOST_ROWS = 50


class Section(NamedTuple):
    heading: str
    text: str
    figure: Figure | None = None
    caption: str = ""
    table: Listing | None = None


def answer(focus: Focus) -> Iterator[Section]:
    if isinstance(focus.result, Budget):
        yield _budget(focus)
    yield from _groups(focus)
    yield from _returns(focus)
    if isinstance(focus.lead, Solution):
        yield from _choices(focus, focus.lead)


def side_results(focus: Focus, also: Results | None, by: Results | None) -> Iterator[Section]:
    def table(results: Results) -> Listing:
        header, rows, numeric, notes = listings.side_results(results, paired=paired)
        if paired:
            # The verdict goes before the figures, where a narrow page still shows it.
            header, *rows = ((row[0], row[-1], *row[1:-1]) for row in (header, *rows))
        return _for_the_page(Listing(header, rows, numeric, notes), labels=int(results is by))

    paired = focus.comparison is not None
    if also := also or getattr(focus.comparison, "also", None):
        text = f"These are the amounts {period_text(focus.lead)}, checked like the return."
        yield Section("Further outcomes", text, table=table(also))
    if by := by or getattr(focus.comparison, "by", None):
        column = shorten(next(iter(by.values())).column, 60)
        text = (
            "Each subgroup is assessed on its own rows. That one has a verdict and another has "
            "none does not show that they differ."
        )
        figure, title = None, f"{'Gain' if paired else 'Expected return'} by {column}"
        if any(each.estimate is not None for each in by.values()):
            figure = figures.subgroups(by, title=title)
        yield Section("Subgroups", text if paired else "", figure, table=table(by))


def details(focus: Focus) -> Iterator[Section]:
    if focus.comparison and (learning := focus.comparison.learning):
        table = _for_the_page(listings.candidates(learning))
        yield Section("The policies that were tried", "", table=table)
    yield from _audit(focus)
    if not isinstance(focus.lead, Solution):
        return
    yield _q_values(focus, focus.lead)
    if focus.lead.model.visits is not None:
        yield _coverage(focus, focus.lead)
        if focus.lead.method == "duipi":
            yield Section(_BUDGET, "A budget needs the method full, not DUIPI.")
        elif not isinstance(focus.result, Budget):
            yield _budget(focus)


def _for_the_page(listing: Listing, labels: int = 0) -> Listing:
    """Short, and with capitals, but for the first `labels` headings, which are the user's."""
    header, rows, numeric, notes = listing
    titles = {name: name[:1].upper() + name[1:] for name in header[labels:]}
    if len(rows) > _MOST_ROWS:
        notes = [*notes, f"These are the first {_MOST_ROWS} of {len(rows):,}."]
    rows = [[shorten(cell, choices.LABEL_WIDTH) for cell in row] for row in rows[:_MOST_ROWS]]
    return Listing([*header[:labels], *titles.values()], rows, [titles[x] for x in numeric], notes)


def _whose(focus: Focus) -> str:
    if isinstance(focus.result, Ranking):
        held_back = focus.lead is not focus.result.solutions[int(focus.result.order[0])]
        return "the best passing policy" if held_back else "the first policy"
    return "the new policy" if focus.comparison else "the policy"


def _choices(focus: Focus, new: Solution) -> Iterator[Section]:
    if focus.comparison is not None:
        old = focus.comparison.old
    else:
        yield Section(f"What {_whose(focus)} does", "", table=choices.busiest(new))
        if (old := choices.todays(new)) is None:
            return
    table = choices.changes(new, old)
    text = (
        "The effect is what a change adds to the gain, before any correction. Single effects are "
        "much less certain than their sum."
    )
    if focus.comparison is not None and focus.comparison.learning:
        text += " They come from the rows that chose the policy, so they look too good."
    if focus.is_exact:
        text = "The effect is what a change adds to the gain."
    if not table.rows:
        text = f"Nothing: the policies agree wherever {_whose(focus)} goes."
    yield Section("What changes from today" if old.logged else "What changes", text, table=table)


def _groups(focus: Focus) -> Iterator[Section]:
    """The rule, who would be treated differently, and the gain against the share treated."""
    if (result := focus.comparison) is None or result.new.logged:
        return
    text = learned_text(result.learning) if result.learning else ""
    if found := groups(result):
        rows = [
            (x.who, x.action, percent(x.share), percent(x.differs))
            + ((str(x.gain), span(x.gain, focus.level)) if x.gain else ("", ""))
            for x in found[:_MOST_ROWS]
        ]
        gain = "Saving each" if focus.outcome.is_cost else "Gain each"
        header = ("Who", "New action", "Of all decisions", "Would change", gain, "Interval")
        width = 6 if any(x.gain for x in found) else 4
        caption = f"In all, {percent(sum(x.share * x.differs for x in found))} of the logged "
        caption += "decisions would change."
        if width > 4 and result.new.horizon not in (None, 1):
            caption += " A gain is that of the episodes which begin in the group."
        table = Listing(header[:width], [row[:width] for row in rows], header[2:], [caption])
        yield Section("What the new policy does", text, table=table)
    elif text:
        yield Section("What the new policy does", text)
    with suppress(InputError):
        text = "Choosing who gets what pays where the whole band lies above the dashes."
        caption = "The band is the interval at each share. The line's highest point may be luck."
        yield Section("How many to treat", text, figures.gain_by_share(result), caption)


def _returns(focus: Focus) -> Iterator[Section]:
    text, table = "", None
    if isinstance(ranking := focus.result, Ranking):
        notes = [] if focus.is_exact else [f"The score is {score_text(ranking)}."]
        table = _for_the_page(listings.ranks(ranking, focus.is_exact)._replace(notes=notes))
    if focus.is_exact:
        yield from [] if table is None else [Section("Returns", text, table=table)]
        return
    if focus.comparison and getattr(focus.lead, "method", "") != "duipi":
        text = "Both figures share errors, so go by the gain, not by whether their bars overlap."
    caption = (
        "The dot is the estimate, the thick bar one standard error (σ) each way, and the thin bar "
        f"the {level_text(focus.level)} range."
    )
    if (compared := focus.comparison) and any(guard.applies for guard in compared.guards):
        caption += " Why it gives no verdict stands at the top."
    yield Section("Return and its uncertainty", text, figures.returns(focus), caption, table)


def _q_values(focus: Focus, lead: Solution) -> Section:
    text = f"Q is the return from taking an action once and then following {_whose(focus)}."
    if (horizon := lead.horizon) is not None:
        text += f" This is the first step, with all {horizon:,} ahead."
    if lead.average:
        text = "Q is how much more than the average an action earns over time, if it is taken once."
    if not lead.q_is_return:
        text = "This Q is DUIPI-QM's, which has ξσ built in. It is not an expected return."
    if hasattr(lead, "crossing"):
        text += " The same rows chose the policy, so these values are optimistic."
    if focus.audit and focus.audit.failures:
        text += " These are the model's own values, which the audit does not correct."
    caption = (
        f"The states where {_whose(focus)} spends most time, each on its own scale and with up to "
        "five actions. Blue actions are the policy's, with their probabilities on the right."
    )
    if focus.is_exact:
        return Section("Value of each action, Q", text, figures.q_values(focus), caption)
    caption += " Their differences are often better known than the bars suggest."
    return Section("Value of each action, Q ± σQ", text, figures.q_values(focus), caption)


def _coverage(focus: Focus, lead: Solution) -> Section:
    model = lead.model
    assert model.visits is not None
    visits = model.visits[~model.terminal]
    data = "The data"
    if any(as_table(each).model is not model for each in focus.policies.values()):
        data = f"The data of {_whose(focus)}"
    text = (
        f"{data} hold "
        f"{counted(round(visits.sum().item()), 'observation')}. They show "
        f"{int((visits > 0).sum()):,} of the {counted(visits.numel(), 'state-action pair')}, "
        f"{int((visits == 1).sum()):,} of them only once. What counts is how well they cover the "
        "steps that a policy would take."
    )
    return Section("Data coverage", text, figures.coverage(focus))


def _budget(focus: Focus) -> Section:
    plan, asked = focus.budget, isinstance(focus.result, Budget)
    if not plan.estimate.std > 0:
        return Section(_BUDGET, concentration(plan))
    what = "the gain" if focus.comparison else f"{_whose(focus)}'s return"
    text = f"The variance of {what} is a sum with one term for each state and action."
    if not asked:
        text = (
            f"{concentration(plan)} Twice the data would bring the σ of {what} from "
            f"{sigma(plan.estimate.std)} to about {sigma(plan.std_after_logging)}."
        )
        if sigma(plan.std_after) != sigma(plan.std_after_logging):
            text += (
                " Gathered pair by pair as torchup budget advises, it would give about "
                f"{sigma(plan.std_after)}."
            )
    if focus.audit is not None:
        text = f"{text} {plan.limit(focus.audit.estimate)}"
    if not asked:
        return Section(_BUDGET, text, figures.budget(focus))
    table = _for_the_page(listings.pairs(plan, MOST_PAIRS), labels=2)
    caption = "The advice assumes that any action can be tried in any state at will."
    return Section(_BUDGET, text, figures.budget(focus), caption, table)


def _audit(focus: Focus) -> Iterator[Section]:
    audit = focus.audit
    if audit is None or all(each.result == "skipped" for each in audit.checks):
        return
    said = focus.comparison.reason if focus.comparison else ""
    rows = [
        (x.name, x.result, "See the top." if x.sentence in said else x.sentence)
        for x in audit.checks
    ]
    text = f"The log shows whether the recorded state is all that matters. {audit.sentence}"
    checks = Listing(("Check", "Result", "Finding"), rows)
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
