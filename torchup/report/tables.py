"""The page's tables. Each shows the rows that matter most, so its size is bounded."""

from dataclasses import dataclass

import torch
from matplotlib.figure import Figure
from torch import Tensor

from torchup.assessment.allocation import Budget
from torchup.assessment.comparison import Comparison
from torchup.assessment.ranking import Ranking
from torchup.data.estimate import rounded
from torchup.figures.focus import NOTABLE_PROBABILITY, Focus
from torchup.figures.style import percent, shorten
from torchup.planning.solution import Solution
from torchup.report.assumptions import score_text
from torchup.report.findings import counted

MOST_ROWS = 10
MOST_RANKED = 50
_LABEL_WIDTH = 60
_MOST_NAMED_ACTIONS = 3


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


def ranks(ranking: Ranking) -> Listing:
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
        name, thin = shorten(ranking.names[i], _LABEL_WIDTH), percent(ranking.thin.share[i])
        rows.append((str(place), name, score, str(estimate), thin, ", ".join(remarks)))
    header = ("Rank", "Policy", "Score", "Return ± σ", "Thin data", "Minimum" if gated else "")
    caption = f"The score is {score_text(ranking)}."
    if len(rows) < len(ranking.names):
        caption += f" These are the first {len(rows)} of {len(ranking.names):,}."
    return Listing(header, rows, (0, 2, 3, 4), caption)


def choices(focus: Focus) -> Listing:
    """What the policy does where it spends most time, or where it departs from the old one."""
    solution, time = focus.lead.table, focus.lead.time.sum(-1)
    solutions, weight = [solution], time
    header: tuple[str, ...] = ("Action",)
    caption = "Its busiest states. Together they take {shown} of its time."
    if isinstance(focus.subject, Comparison):
        old = focus.subject.old
        change = (solution.policy - old.policy).detach().abs().sum(-1) / 2
        solutions, weight = [old, solution], time * change * (change > 1e-6)
        header = ("Old policy", "New policy")
        caption = "The largest changes. In all, {total} of the new policy's decisions differ."
    states = _largest(weight)
    rows = [
        (
            shorten(solution.model.states[state], _LABEL_WIDTH),
            percent(time[state]),
            *(_actions(each, state) for each in solutions),
        )
        for state in states
    ]
    caption = caption.format(shown=percent(weight[states].sum()), total=percent(weight.sum()))
    return Listing(("State", "Time", *header), rows, (1,), caption)


def advice(plan: Budget) -> Listing:
    model, extra = plan.model, plan.extra.flatten()
    pairs = _largest(extra)
    rows: list[tuple[str, ...]] = [
        (
            shorten(model.states[pair // model.n_actions], _LABEL_WIDTH),
            shorten(model.actions[pair % model.n_actions], _LABEL_WIDTH),
            f"{plan.visits.flatten()[pair].item():,.0f}",
            f"{extra[pair].item():,}",
        )
        for pair in pairs
    ]
    if others := int((extra > 0).sum()) - len(pairs):
        rest = int(extra.sum() - extra[pairs].sum())
        rows.append((counted(others, "other pair"), "", "", f"{rest:,}"))
    caption = "The advice assumes that any action can be tried in any state at will."
    return Listing(("State", "Action", "Seen so far", "Observe more"), rows, (2, 3), caption)


def _largest(weight: Tensor) -> list[int]:
    order = torch.argsort(weight, descending=True, stable=True)[:MOST_ROWS]
    return order[weight[order] > 0].tolist()


def _actions(solution: Solution, state: int) -> str:
    shares, actions = solution.policy[state].detach(), solution.model.actions
    first, *others = _largest(shares)[:_MOST_NAMED_ACTIONS]
    if shares[first] > 0.995:
        return shorten(actions[first])
    named = [first, *(action for action in others if shares[action] >= NOTABLE_PROBABILITY)]
    parts = [f"{shorten(actions[action])} ({percent(shares[action])})" for action in named]
    return ", ".join(parts) + ", …" * (int((shares > 0.005).sum()) > len(named))
