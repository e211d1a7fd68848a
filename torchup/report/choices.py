"""What a policy does, and where it differs from the old one or from today's."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchup import figures
from torchup.data.estimate import rounded
from torchup.data.labels import Labels
from torchup.errors import InputError, TorchupError
from torchup.figures.focus import NOTABLE_PROBABILITY, Focus
from torchup.figures.style import percent, shorten
from torchup.inference.groups import groups
from torchup.inference.wording import action_text, learned_text, span
from torchup.planning.evaluation import evaluate
from torchup.planning.solution import Solution
from torchup.report.tables import LABEL_WIDTH, MOST_RANKED, MOST_ROWS, Listing, Section, largest

_MOST_NAMED_ACTIONS, _LEAST_SHARE = 3, 0.001


class _Stretch(NamedTuple):
    """The steps in which a state keeps its likeliest actions; without a horizon, all of them."""

    state: int
    steps: slice


def choice_sections(focus: Focus, whose: str) -> Iterator[Section]:
    new = focus.lead.table
    if focus.comparison is not None:
        old = focus.comparison.old
    else:
        yield Section(f"What {whose} does", "", table=_Choices(new).busiest())
        if (old := _todays(new)) is None:
            return
    table = _Choices(new, old).changes(old)
    text = (
        "The effect is what a change adds to the gain, before any correction. Single effects are "
        "much less certain than their sum."
    )
    if focus.comparison is not None and focus.comparison.learning:
        text += " They come from the rows that chose the policy, so they look too good."
    if focus.is_exact:
        text = "The effect is what a change adds to the gain."
    if not table.rows:
        text = f"Nothing: the policies agree wherever {whose} goes."
    yield Section("What changes from today" if old.logged else "What changes", text, table=table)


def group_sections(focus: Focus) -> Iterator[Section]:
    """The rule, who would be treated differently, and the gain against the share treated."""
    if (result := focus.comparison) is None or result.new.logged:
        return
    text = learned_text(result.learning) if result.learning else ""
    if found := groups(result):
        rows = [
            (x.who, x.action, percent(x.share), percent(x.differs))
            + ((str(x.gain), span(x.gain, focus.level)) if x.gain else ("", ""))
            for x in found[:MOST_RANKED]
        ]
        gain = "Saving each" if focus.outcome.is_cost else "Gain each"
        header = ("Who", "New action", "Of all decisions", "Would change", gain, "Interval")
        width = 6 if any(x.gain for x in found) else 4
        caption = f"In all, {percent(sum(x.share * x.differs for x in found))} of the logged "
        caption += "decisions would change."
        if width > 4 and result.new.horizon not in (None, 1):
            caption += " A gain is that of the episodes which begin in the group."
        table = Listing(header[:width], [row[:width] for row in rows], (2, 3, 4, 5), caption)
        yield Section("What the new policy does", text, table=table)
    elif text:
        yield Section("What the new policy does", text)
    with suppress(InputError):
        text = "Choosing who gets what pays where the whole band lies above the dashes."
        caption = "The band is the interval at each share. The line's highest point may be luck."
        yield Section("How many to treat", text, figures.gain_by_share(result), caption)


def _todays(solution: Solution) -> Solution | None:
    """The logged policy, if there is one to differ from, and it has a return."""
    if solution.model.visits is not None and not solution.logged:
        criterion: dict[str, Any] = {
            "gamma": solution.gamma,
            "horizon": solution.horizon,
            "average": solution.average,
        }
        with suppress(TorchupError):
            return evaluate(solution.model, "logged", start=solution.start, **criterion)
    return None


class _Choices:
    """Its tensors have the step in front, of size 1 without a horizon."""

    def __init__(self, solution: Solution, *others: Solution) -> None:
        self._model = solution.model
        self._shows_steps = any(each.depends_on_step for each in (solution, *others))
        self._policy = self._by_step(solution.policy)
        visits = solution.breakdown().state_occupancies[0].reshape(self._policy.shape[:2])
        self._visits = visits.detach().clamp(min=0) * ~self._model.terminal
        self._time = self._visits / self._visits.sum().clamp(min=torch.finfo(visits.dtype).tiny)

    def busiest(self) -> Listing:
        found = self._stretches(self._time, [self._policy])
        rows = [self._row(each, [self._policy]) for each in found]
        shown = percent(sum(self._time[each.steps, each.state].sum() for each in found))
        caption = f"Its busiest states. Together they take {shown} of its time."
        return self._listing(rows, ("Action",), caption)

    def changes(self, old: Solution) -> Listing:
        """A state's effect is d(s) Σₐ (π − π_old) Q_old, by the performance difference lemma."""
        before, after = self._by_step(old.policy), self._policy
        change = (after - before).abs().sum(-1) / 2
        q = self._by_step(old.q).nan_to_num(neginf=0)
        gained = ((after - before) * (q - (before * q).sum(-1, keepdim=True))).sum(-1)
        differs = self._time * change * (change > 1e-6)
        effect = self._visits * gained * (differs > 0)
        # A change without any effect is still listed, after the others.
        found = self._stretches(effect, [before, after], differs > 0)
        effects = [effect[each.steps, each.state].sum().item() for each in found]
        scale = max(map(abs, effects), default=0) / 10
        rows = [
            (*self._row(each, [before, after]), _signed(rounded(size, scale)))
            for each, size in zip(found, effects, strict=True)
        ]
        caption = (
            f"The largest effects first. In all, {percent(differs.sum())} of the decisions differ."
        )
        header = ("Today" if old.logged else "Old policy", "New policy", "Effect")
        return self._listing(rows, header, caption)

    def _by_step(self, values: Tensor) -> Tensor:
        return values.detach().reshape(-1, self._model.n_states, self._model.n_actions)

    def _stretches(
        self, weight: Tensor, policies: list[Tensor], counts: Tensor | None = None
    ) -> list[_Stretch]:
        """Those with the largest total weight, up or down, among those with a step that counts."""
        counts = weight > 0 if counts is None else counts
        least, found = torch.finfo(weight.dtype).tiny, {}
        for state in largest((weight.abs() + least * counts).sum(0)):
            likeliest = torch.stack([each[:, state].argmax(-1) for each in policies], -1)
            lengths = likeliest.unique_consecutive(dim=0, return_counts=True)[1].tolist()
            for end, length in zip(accumulate(lengths), lengths, strict=True):
                if counts[end - length : end, state].any():
                    found[state, end - length, end] = weight[end - length : end, state].sum().abs()
        first = sorted(found, key=lambda key: -found[key])[:MOST_ROWS]
        return [_Stretch(state, slice(begin, end)) for state, begin, end in first]

    def _row(self, stretch: _Stretch, policies: list[Tensor]) -> tuple[str, ...]:
        state, steps = stretch
        label, time = self._model.states[state], self._time[steps, state]
        parts = label if len(self._model.states.columns) > 1 else (label,)
        when = f"{steps.start}" + (f"–{steps.stop - 1}" if steps.stop > steps.start + 1 else "")
        actions = (time @ each[steps, state] / time.sum() for each in policies)
        return (
            *(shorten(part, LABEL_WIDTH) for part in parts),
            *[when] * self._shows_steps,
            percent(time.sum()),
            *(_actions(self._model.actions, shares) for shares in actions),
        )

    def _listing(self, rows: list[tuple[str, ...]], last: tuple[str, ...], caption: str) -> Listing:
        first = (*(self._model.states.columns or ["State"]), *["Steps"] * self._shows_steps)
        header = (*first, "Time", *last)
        numeric = (len(first), *[len(header) - 1] * (last[-1] == "Effect"))
        return Listing(header, rows, numeric, caption)


def _actions(actions: Labels, shares: Tensor) -> str:
    first, *others = largest(shares)
    named = [first, *(action for action in others if shares[action] >= _LEAST_SHARE)]
    if len(named) == 1:
        return shorten(action_text(actions, first))
    notable = [a for a in named if len(named) == 2 or shares[a] >= NOTABLE_PROBABILITY]
    shown = notable[:_MOST_NAMED_ACTIONS] or [first]
    parts = [f"{shorten(action_text(actions, a))} ({percent(shares[a])})" for a in shown]
    return ", ".join(parts) + (", …" if len(shown) < len(named) else "")


def _signed(number: str) -> str:
    return f"+{number}" if float(number) > 0 else number
