"""Put the findings, figures and tables of a result on one page."""

import io
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import jinja2
import matplotlib
import torch
from markupsafe import Markup
from matplotlib.figure import Figure

import torchup
from torchup import figures
from torchup.data.estimate import normal_quantile
from torchup.errors import counted
from torchup.figures.focus import Focus, Result
from torchup.inference.allocation import Budget
from torchup.inference.auditing.result import Audit
from torchup.inference.comparison import Comparison
from torchup.inference.ranking import Ranking
from torchup.inference.side_results import SideResult
from torchup.inference.wording import Outcome, split_text
from torchup.io.files import PathLike, atomic_write, check_output
from torchup.report import tables
from torchup.report.assumptions import assumptions, method
from torchup.report.choices import choice_sections, group_sections
from torchup.report.findings import cautions, concentration, finding, level_text, measured, sigma
from torchup.report.side_results import audit_sections, side_sections
from torchup.report.tables import Section

_BUDGET = "Where the uncertainty comes from"


def write_report(
    result: Result,
    path: PathLike,
    *,
    title: str | None = None,
    source: str | None = None,
    level: float | None = None,
    notes: Iterable[str] = (),
    audit: Audit | None = None,
    reward: str = "reward",
    cost: str | None = None,
    unit: str | None = None,
    also: Mapping[str, SideResult] | None = None,
    by: Mapping[Any, SideResult] | None = None,
) -> None:
    """Write one HTML file, which needs no network, about a result.

    Args:
        result: what `evaluate`, `solve`, `compare`, `rank` or `budget` returned, on a table or
            on features; not a batch.
        title: the page's heading; by default the kind of result.
        source: a line under the heading, such as the names of the log and the policies.
        level: the probability that the intervals hold: 0.95, or a comparison's own.
        notes: further cautions to show under the verdict.
        audit: what `audit` found of a single policy. A comparison or a ranking has its own.
        reward, cost: the name of the outcome. The rewards are the negatives of a `cost`.
        unit: what tells the independent units or episodes apart, such as "patient".
        also, by: further outcomes and subgroups; by default a comparison's own.
    """
    check_output(path)
    outcome = Outcome(reward) if cost is None else Outcome(cost, is_cost=True)
    focus = replace(Focus.of(result, level, audit), outcome=outcome, unit=unit)
    normal_quantile(focus.level)
    with torch.no_grad():
        found = finding(focus)
        given = [*cautions(focus), *([notes] if isinstance(notes, str) else notes)]
        page = _template().render(
            title=title or found.title,
            source=source,
            finding=found,
            measured=measured(focus),
            cautions=_once(given, f"{found.detail} {found.reason}"),
            sections=[*_answer(focus), *side_sections(focus, also, by)],
            doubts=focus.comparison.doubts if focus.comparison else [],
            assumptions=assumptions(focus),
            details=[*_details(focus)],
            method=method(focus),
            version=torchup.__version__,
        )
    with atomic_write(path) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="replace")


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("torchup.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["svg"] = _svg
    return environment.get_template("report.html")


def _svg(figure: Figure, salt: str) -> Markup:
    """Inline SVG. Matplotlib escapes the labels, and the browser draws them in its own fonts."""
    drawing = io.StringIO()
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    settings: dict[Any, Any] = {"svg.fonttype": "none", "svg.hashsalt": salt}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(drawing, format="svg", metadata=no_metadata, transparent=True)
    svg = drawing.getvalue()
    # Group ids would repeat from figure to figure, and nothing refers to them.
    return Markup(re.sub(r'(?<=<g) id="\w[\w.]*"|(?<=\n) +', "", svg[svg.index("<svg") :]))


def _once(sentences: list[str], said: str) -> list[str]:
    """Without those that the verdict or another gives, perhaps after a policy's name."""
    kept: list[str] = []
    for sentence in sentences:
        if not any(sentence.split("policy: ", 1)[-1] in x for x in (said, *kept)):
            kept.append(sentence)
    return kept


def _answer(focus: Focus) -> Iterator[Section]:
    if isinstance(focus.result, Budget):
        yield _budget(focus)
    yield from group_sections(focus)
    yield from _intervals(focus)
    if focus.lead.is_table:
        yield from choice_sections(focus, _whose(focus))


def _details(focus: Focus) -> Iterator[Section]:
    if focus.comparison and (learning := focus.comparison.learning):
        rows: list[tuple[str, ...]] = [
            (kind.capitalize(), str(gain), "chosen" if kind == learning.kind else "")
            for kind, gain in learning.candidates.items()
        ]
        table = tables.Listing(("Kind", "Gain over the logged policy", ""), rows, (1,), "")
        yield Section("The policies that were tried", split_text(learning.split), table=table)
    yield from audit_sections(focus)
    if not focus.lead.is_table:
        return
    yield _q_values(focus)
    if focus.lead.table.model.visits is not None:
        yield _coverage(focus)
        if focus.lead.table.method == "duipi":
            yield Section(_BUDGET, "A budget needs the method full, not DUIPI.")
        elif not isinstance(focus.result, Budget):
            yield _budget(focus)


def _whose(focus: Focus) -> str:
    if isinstance(focus.result, Ranking):
        held_back = focus.lead.solution is not focus.result.solutions[int(focus.result.order[0])]
        return "the best passing policy" if held_back else "the first policy"
    return "the new policy" if focus.comparison else "the policy"


def _intervals(focus: Focus) -> list[Section]:
    text, result = "", focus.result
    table = tables.ranks(result, focus.is_exact) if isinstance(result, Ranking) else None
    if focus.is_exact:
        return [] if table is None else [Section("Returns", text, table=table)]
    if focus.comparison and getattr(focus.lead.solution, "method", "") != "duipi":
        text = "Both figures share errors, so go by the gain, not by whether their bars overlap."
    caption = (
        "The dot is the estimate, the thick bar one standard error (σ) each way, and the thin bar "
        f"the {level_text(focus.level)} range."
    )
    if (compared := focus.comparison) and any(guard.applies for guard in compared.guards):
        caption += " Why it gives no verdict stands at the top."
    return [Section("Return and its uncertainty", text, figures.returns(focus), caption, table)]


def _q_values(focus: Focus) -> Section:
    text = f"Q is the return from taking an action once and then following {_whose(focus)}."
    if (horizon := focus.lead.table.horizon) is not None:
        text += f" This is the first step, with all {horizon:,} ahead."
    if focus.lead.table.average:
        text = "Q is how much more than the average an action earns over time, if it is taken once."
    if not focus.lead.table.q_is_return:
        text = "This Q is DUIPI-QM's, which has ξσ built in. It is not an expected return."
    if hasattr(focus.lead.solution, "crossing"):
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


def _coverage(focus: Focus) -> Section:
    model = focus.lead.table.model
    assert model.visits is not None
    visits = model.visits[~model.terminal]
    data = "The data"
    if any(policy.table.model is not model for policy in focus.policies):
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
    what = "the gain" if isinstance(plan.subject, Comparison) else f"{_whose(focus)}'s return"
    text = f"The variance of {what} is a sum with one term for each state and action."
    if not asked:
        text = (
            f"{concentration(plan)} Twice the data would bring the σ of {what} from "
            f"{sigma(plan.estimate.std.item())} to about {sigma(plan.std_after_logging.item())}."
        )
        if sigma(plan.std_after.item()) != sigma(plan.std_after_logging.item()):
            text += (
                " Gathered pair by pair as torchup budget advises, it would give about "
                f"{sigma(plan.std_after.item())}."
            )
    if focus.audit is not None:
        text = f"{text} {plan.limit(focus.audit.estimate)}"
    table = tables.advice(plan) if asked else None
    return Section(_BUDGET, text, figures.budget(focus), table=table)
