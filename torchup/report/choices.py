"""What a table's policy does, and where it differs from the old one or from today's."""

from contextlib import suppress
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from torchup.data.estimate import rounded
from torchup.data.labels import Labels
from torchup.errors import TorchupError
from torchup.figures.focus import NOTABLE_PROBABILITY
from torchup.inference.wording import action_text, percent, shorten
from torchup.planning.evaluation import evaluate
from torchup.planning.solution import Solution
from torchup.report.listings import Listing

LABEL_WIDTH = 60
_MOST_ROWS, _MOST_NAMED_ACTIONS, _LEAST_SHARE = 10, 3, 0.001
# A state, and the steps in which it keeps its likeliest actions; without a horizon, all of them.
Stretch = tuple[slice, int]


def todays(solution: Solution) -> Solution | None:
    """The logged policy, if there is one to differ from, and it has a return."""
    if solution.model.visits is not None and not solution.logged:
        criterion = {name: getattr(solution, name) for name in ("gamma", "horizon", "average")}
        with suppress(TorchupError):
            return evaluate(solution.model, "logged", start=solution.start, **criterion)
    return None


def busiest(solution: Solution) -> Listing:
    time = _visits(solution)[1]
    found = _stretches(time, time > 0, [solution])
    header, rows = _described(found, time, [solution])
    shown = percent(sum(time[each].sum() for each in found))
    note = f"Its busiest states. Together they take {shown} of its time."
    return Listing([*header, "Action"], rows, ["Time"], [note])


def changes(new: Solution, old: Solution) -> Listing:
    """A state's effect is d(s) Σₐ (π − π_old) Q_old, by the performance difference lemma."""
    (visits, time), before, after = _visits(new), _by_step(old.policy), _by_step(new.policy)
    change = (after - before).abs().sum(-1) / 2
    q = _by_step(old.q).nan_to_num(neginf=0)
    gained = ((after - before) * (q - (before * q).sum(-1, keepdim=True))).sum(-1)
    differs = time * change * (change > 1e-6)
    effect = visits * gained * (differs > 0)
    # A change without any effect is still listed, after the others.
    found = _stretches(effect, differs > 0, [old, new])
    header, rows = _described(found, time, [old, new])
    effects = [effect[each].sum().item() for each in found]
    scale = max(map(abs, effects), default=0) / 10
    for row, size in zip(rows, (rounded(each, scale) for each in effects), strict=True):
        row.append(f"+{size}" if float(size) > 0 else size)
    header += ["Today" if old.logged else "Old policy", "New policy", "Effect"]
    note = f"The largest effects first. In all, {percent(differs.sum())} of the decisions differ."
    return Listing(header, rows, ["Time", "Effect"], [note])


def _by_step(values: Tensor) -> Tensor:
    """(steps, S, A), with one step where there is no horizon."""
    return values.detach().reshape(-1, *values.shape[-2:])


def _visits(solution: Solution) -> tuple[Tensor, Tensor]:
    """(steps, S) the discounted visits to each state, and their shares."""
    visits = solution.breakdown().state_occupancies[0].reshape(_by_step(solution.policy).shape[:2])
    visits = visits.detach().clamp(min=0) * ~solution.model.terminal
    return visits, visits / visits.sum().clamp(min=torch.finfo(visits.dtype).tiny)


def _stretches(weight: Tensor, counts: Tensor, solutions: list[Solution]) -> list[Stretch]:
    """Those with the largest total weight, up or down, among those with a step that `counts`."""
    least, found = torch.finfo(weight.dtype).tiny, []
    for state in _largest((weight.abs() + least * counts).sum(0)):
        likeliest = torch.stack([_by_step(x.policy)[:, state].argmax(-1) for x in solutions], -1)
        lengths = likeliest.unique_consecutive(dim=0, return_counts=True)[1].tolist()
        found += [(slice(*ends), state) for ends in pairwise(accumulate(lengths, initial=0))]
    counting = (each for each in found if counts[each].any())
    return sorted(counting, key=lambda each: -weight[each].sum().abs())[:_MOST_ROWS]


def _described(
    stretches: list[Stretch], time: Tensor, solutions: list[Solution]
) -> tuple[list[str], list[list[str]]]:
    """A row for each, which ends in each policy's actions, and the headings before those."""
    model, shows_steps, rows = solutions[0].model, any(x.depends_on_step for x in solutions), []
    for steps, state in stretches:
        label, own = model.states[state], time[steps, state]
        parts = label if len(model.states.columns) > 1 else (label,)
        row = [shorten(part, LABEL_WIDTH) for part in parts]
        if shows_steps:
            row.append("–".join(map(str, sorted({steps.start, steps.stop - 1}))))
        shares = (own @ _by_step(each.policy)[steps, state] / own.sum() for each in solutions)
        rows.append([*row, percent(own.sum()), *(_actions(model.actions, x) for x in shares)])
    return [*(model.states.columns or ["State"]), *(["Steps"] if shows_steps else []), "Time"], rows


def _actions(actions: Labels, shares: Tensor) -> str:
    first, *others = _largest(shares)
    named = [first, *(action for action in others if shares[action] >= _LEAST_SHARE)]
    if len(named) == 1:
        return shorten(action_text(actions, first))
    notable = [a for a in named if len(named) == 2 or shares[a] >= NOTABLE_PROBABILITY]
    shown = notable[:_MOST_NAMED_ACTIONS] or [first]
    parts = [f"{shorten(action_text(actions, a))} ({percent(shares[a])})" for a in shown]
    return ", ".join(parts) + (", …" if len(shown) < len(named) else "")


def _largest(weight: Tensor) -> list[int]:
    """The indices of the few largest positive weights."""
    order = torch.argsort(weight, descending=True, stable=True)[:_MOST_ROWS]
    return order[weight[order] > 0].tolist()
