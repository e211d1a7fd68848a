"""Put the findings and the sections of a result on one page."""

import io
import re
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import jinja2
import matplotlib
import torch
from markupsafe import Markup
from matplotlib.figure import Figure

import torchup
from torchup.data.estimate import normal_quantile
from torchup.figures.focus import Focus, Result
from torchup.inference.auditing.result import Audit
from torchup.inference.side_results import SideResult
from torchup.inference.wording import Outcome
from torchup.io.files import PathLike, atomic_write, check_output
from torchup.report import sections
from torchup.report.assumptions import assumptions, method
from torchup.report.findings import cautions, finding, measured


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
            sections=[*sections.answer(focus), *sections.side_results(focus, also, by)],
            doubts=focus.comparison.doubts if focus.comparison else [],
            assumptions=assumptions(focus),
            details=[*sections.details(focus)],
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
