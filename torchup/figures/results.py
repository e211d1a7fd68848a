"""Returns, gains, Q-values and an audit's estimates, with their error bars."""

from collections.abc import Mapping
from typing import Any

import torch
from matplotlib.figure import Figure

from torchup.errors import InputError
from torchup.figures.focus import NOTABLE_PROBABILITY, Focus, Result, as_table
from torchup.figures.style import (
    AMBER,
    BLUE,
    FAINT,
    FONT_SIZE,
    GREEN,
    INK,
    MUTED,
    RED,
    ROW_HEIGHT,
    interval_rows,
    new_figure,
    tidy,
)
from torchup.inference.auditing.result import Audit
from torchup.inference.comparison import Comparison
from torchup.inference.groups import gain_curve
from torchup.inference.ranking import Ranking
from torchup.inference.reliance import time_shares
from torchup.inference.side_results import SideResult
from torchup.inference.wording import action_text, percent, shorten, state_text
from torchup.planning.solution import Solution

MOST_PANELS = 6
MOST_ACTIONS = 5
_MOST_BINS = 40
# The characters of a state and an action that fit beside a second panel.
_HALF_ROW = 30
_VERDICT_COLOURS = {"better": GREEN, "worse": RED, "cannot tell": AMBER}


def returns(result: Result | Focus, *, level: float | None = None) -> Figure:
    """Each policy's expected return, and a comparison's gain.

    Thick bars are ± σ, and thin ones the interval at `level` (0.95, or a comparison's own).
    """
    focus = Focus.of(result, level)
    count = len(focus.policies)
    height = 0.7 + ROW_HEIGHT * count
    if compared := focus.comparison:
        figure = new_figure(height + 0.9 + ROW_HEIGHT, gap=0.2)
        top, axes = figure.subplots(2, height_ratios=(1, count))
        top.axvline(0, color=INK, lw=1)
        gain = "New − old", compared.gain, _VERDICT_COLOURS[compared.verdict]
        title = "Gain of the new policy over the old"
        interval_rows(top, title, [gain], focus.level, notes=[focus.text(compared.gain)])
    else:
        figure = new_figure(height)
        axes = figure.subplots()
    title = "Expected return"
    if isinstance(ranking := focus.result, Ranking):
        scores = [ranking.scores[ranking.names.index(name)].item() for name in focus.policies]
        axes.plot(scores, range(count), "D", color=INK, ms=4.5, zorder=3)
        title += ", and the score (◆)"
        if ranking.minimum is not None:
            axes.axvline(ranking.minimum, color=INK, lw=1, ls="--")
            title += " against its minimum (dashed)"
    rows = [(shorten(k), x, BLUE if k is focus.name else MUTED) for k, x in focus.returns.items()]
    interval_rows(axes, title, rows, focus.level, notes=map(focus.text, focus.returns.values()))
    return figure


def gain_by_share(result: Comparison[Any]) -> Figure:
    """For one decision on features: the gain as more and more cases get another action.

    The cases come in the order of their expected gain, by fits that did not see them.
    """
    if (curve := gain_curve(result)) is None:
        raise InputError("This needs one decision on features, with every action possible for all.")
    figure, share = new_figure(2.9), curve.share
    axes = figure.subplots()
    axes.set_xlabel(f"Share of the cases that get {shorten(curve.other)}")
    tidy(axes, title=f"Gain over giving everyone {shorten(curve.baseline)}", grid="y")
    axes.fill_between(share, *curve.gain.interval(result.level), color=BLUE, alpha=0.15, lw=0)
    axes.plot(share, curve.gain.value, color=BLUE, label="those who gain most first")
    axes.plot(
        [0, 1], [0, float(curve.gain.value[-1])], color=MUTED, ls="--", lw=1, label="at random"
    )
    axes.axvline(curve.own_share, color=INK, lw=1, ls=":", label="the new policy's share")
    axes.axhline(0, color=INK, lw=0.6)
    axes.margins(x=0.02)
    axes.xaxis.set_major_formatter(lambda x, _: f"{x:.0%}")
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=FONT_SIZE)
    return figure


def subgroups(results: Mapping[Any, SideResult], *, title: str = "") -> Figure:
    """The estimate in each subgroup that has one, as in `Comparison.by`, with its own interval."""
    paired = any(len(each.returns) > 1 for each in results.values())
    rows = [
        (shorten(label), each.estimate, _VERDICT_COLOURS[each.verdict] if paired else BLUE)
        for label, each in results.items()
        if each.estimate is not None
    ]
    if not rows:
        raise InputError("No subgroup has an estimate to show.")
    figure = new_figure(0.7 + ROW_HEIGHT * len(rows))
    axes = figure.subplots()
    if paired:
        axes.axvline(0, color=INK, lw=1)
    interval_rows(axes, title, rows, next(iter(results.values())).level)
    return figure


@torch.no_grad()
def q_values(result: Result | Focus, *, level: float | None = None) -> Figure:
    """Q ± σQ in the six states where the policy spends most time. σ is exact at any model size.

    A panel shows up to five actions: the policy's own in blue, with their probabilities, and then
    the best of the others. The bars are those of `returns`. Under a horizon, it is the first step.
    """
    focus = Focus.of(result, level)
    solution, time = as_table(focus.lead).at_step(0), time_shares(as_table(focus.lead)).sum(-1)
    states = time.argsort(descending=True, stable=True)[: int((time > 0).sum())][:MOST_PANELS]
    panels = {state: _actions_to_show(solution, state) for state in states.tolist()}
    titles = {state: shorten(state_text(solution.model.states, state), 48) for state in panels}
    names = {
        state: [shorten(action_text(solution.model.actions, action), 20) for action in actions]
        for state, actions in panels.items()
    }
    fit = all(len(titles[state]) + max(map(len, names[state])) <= _HALF_ROW for state in panels)
    columns = 2 if fit and len(panels) > 1 else 1
    rows = -(-len(panels) // columns) or 1
    most = max(map(len, panels.values()), default=1)
    figure = new_figure(rows * (0.8 + 0.22 * most), gap=0.14)
    for place, (state, actions) in enumerate(panels.items(), 1):
        shares, bars, notes = solution.policy[state, actions].tolist(), [], []
        for action, name, share in zip(actions, names[state], shares, strict=True):
            is_taken = share >= min(NOTABLE_PROBABILITY, max(shares))
            bars.append((name, solution.pair_q(state, action), BLUE if is_taken else MUTED))
            notes.append(percent(share) if is_taken else "")
        axes = figure.add_subplot(rows, columns, place)
        title = f"{titles[state]} · {percent(time[state])} of the time"
        interval_rows(axes, title, bars, focus.level, notes=notes, room=most)
    return figure


def observed_returns(audit: Audit, *, level: float = 0.95) -> Figure:
    """The logged episodes' own returns, and their mean beside the model's for the logged policy."""
    if (found := audit.observed) is None:
        raise InputError("This audit has no returns of episodes: the log has too few, or none.")
    figure = new_figure(2.9, gap=0.12)
    top, bottom = figure.subplots(2, height_ratios=(2, 1))
    returns = found.returns.numpy()
    tidy(top, title=f"Returns of the {len(returns):,} logged episodes")
    distinct = len(set(returns[:10_000].round(9)))
    top.hist(returns, min(distinct, _MOST_BINS), color=FAINT, edgecolor=MUTED, lw=0.4)
    model_colour = BLUE if audit.check("return").passed else RED
    top.axvline(found.observed.value.item(), color=INK, lw=1.4, label="their mean")
    top.axvline(found.model.value.item(), color=model_colour, lw=1.4, ls="--", label="the model")
    top.legend(frameon=False, fontsize=FONT_SIZE)
    rows = [("Episodes", found.observed, INK), ("Model", found.model, model_colour)]
    interval_rows(bottom, "The mean, enlarged", rows, level)
    return figure


def ladder(audit: Audit, *, level: float = 0.95) -> Figure:
    """The model's estimate, each correction that the log supports, and the result."""
    if not audit.ladder:
        raise InputError("This audit has no ladder: nothing was checked, or it is of a batch.")
    rows = [("The model alone", audit.model_estimate, MUTED if audit.rung else BLUE)]
    rows += [
        (rung.name.removeprefix("a ").capitalize(), rung.estimate, MUTED)
        for rung in audit.ladder
        if rung.supported
    ]
    if audit.rung is not None:
        rows.append(("Result", audit.estimate, BLUE))
    figure = new_figure(0.7 + ROW_HEIGHT * len(rows))
    axes = figure.subplots()
    axes.axvline(audit.model_estimate.value.item(), color=INK, lw=0.8, ls=":")
    interval_rows(axes, "Estimates that rely less and less on the model", rows, level)
    return figure


def _actions_to_show(solution: Solution, state: int) -> list[int]:
    q, shares = solution.q[state].tolist(), solution.policy[state].tolist()
    offered = (solution.model.available[state] | (solution.policy[state] > 0)).nonzero()[:, 0]
    order = sorted(offered.tolist(), key=lambda a: (-round(shares[a], 2), -q[a]))
    return sorted(order[:MOST_ACTIONS])
