"""The page's tables. Each shows the rows that matter most, so its size is bounded."""

from dataclasses import dataclass

import torch
from matplotlib.figure import Figure
from torch import Tensor

from torchup.data.estimate import rounded
from torchup.errors import counted
from torchup.figures.style import percent, shorten
from torchup.inference.allocation import Budget
from torchup.inference.ranking import Ranking
from torchup.inference.wording import action_text, figure, heading
from torchup.report.assumptions import score_text

MOST_ROWS = 10
MOST_RANKED = 50
LABEL_WIDTH = 60


@dataclass(frozen=True)
class Listing:
    """`numeric` lists the columns to align on the right."""

    header: tuple[str, ...]
    rows: list[tuple[str, ...]]
    numeric: tuple[int, ...]
    caption: str


@dataclass(frozen=True)
class Section:
    heading: str
    text: str
    figure: Figure | None = None
    caption: str = ""
    table: Listing | None = None
    notes: tuple[str, ...] = ()


def ranks(ranking: Ranking, exact: bool) -> Listing:
    gated = ranking.minimum is not None
    rows: list[tuple[str, ...]] = []
    for place, i in enumerate(ranking.order[:MOST_RANKED].tolist(), 1):
        estimate = ranking.returns.member(i)
        if guard := ranking.held_back_by(i):
            remarks = [f"cannot tell: {guard.name}"]
        else:
            remarks = ["passes" if ranking.passes[i] else "fails"] * gated
            remarks += ["corrected"] * (ranking.audits[i].rung is not None)
            remarks += ["not supported"] * (not ranking.audits[i].supported)
            remarks += ["optimistic"] * bool(ranking.optimistic[i])
        score = rounded(ranking.scores[i].item(), estimate.std.item())
        name, thin = shorten(ranking.names[i], LABEL_WIDTH), percent(ranking.thin.share[i])
        rows.append((str(place), name, score, figure(estimate, exact), thin, ", ".join(remarks)))
    header = ("Rank", "Policy", "Score", "Return ± σ", "Thin data", "Minimum" if gated else "")
    if exact:
        kept: list[tuple[str, ...]] = [(row[0], row[1], row[3], row[5]) for row in rows]
        return Listing(("Rank", "Policy", "Return", header[-1]), kept, (0, 2), "")
    caption = f"The score is {score_text(ranking)}."
    if len(rows) < len(ranking.names):
        caption += f" These are the first {len(rows)} of {len(ranking.names):,}."
    return Listing(header, rows, (0, 2, 3, 4), caption)


def advice(plan: Budget) -> Listing:
    model, extra = plan.model, plan.extra.flatten()
    pairs = largest(extra)
    rows: list[tuple[str, ...]] = [
        (
            shorten(model.states[pair // model.n_actions], LABEL_WIDTH),
            shorten(action_text(model.actions, pair % model.n_actions), LABEL_WIDTH),
            f"{plan.visits.flatten()[pair].item():,.0f}",
            f"{extra[pair].item():,}",
        )
        for pair in pairs
    ]
    if others := int((extra > 0).sum()) - len(pairs):
        rest = int(extra.sum() - extra[pairs].sum())
        rows.append((counted(others, "other pair"), "", "", f"{rest:,}"))
    caption = "The advice assumes that any action can be tried in any state at will."
    return Listing(
        (heading(model.states, "State"), "Action", "Seen so far", "Observe more"),
        rows,
        (2, 3),
        caption,
    )


def largest(weight: Tensor) -> list[int]:
    """The indices of the few largest positive weights."""
    order = torch.argsort(weight, descending=True, stable=True)[:MOST_ROWS]
    return order[weight[order] > 0].tolist()
