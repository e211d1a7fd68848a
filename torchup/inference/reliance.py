"""Warn where a table's result hangs on a small part of the log: one pair, or a range's edge."""

from collections.abc import Iterator

import torch
from torch import Tensor

from torchup.data.evaluated import Evaluated
from torchup.data.formula import columns_of
from torchup.data.labels import Labels, bin_edges, label_text
from torchup.inference.wording import action_text, state_text
from torchup.planning.solution import Solution

# A pair carries a result if it has this share of the variance or of the steps, and few rows.
_MOST, _FEW_ROWS = 0.5, 30
# A range has this many values, and its edge at most this share of the log's rows.
_LEAST_VALUES, _EDGE_ROWS = 8, 0.02
# A policy rests on the edge if it takes this share of its steps there.
_EDGE_STEPS = 0.1


def time_shares(solution: Solution) -> Tensor:
    """(S, A) each pair's share of the policy's discounted steps."""
    acts = ~solution.model.terminal[:, None]
    occupancy = solution.occupancy().detach().clamp(min=0) * acts
    return occupancy / occupancy.sum().clamp(min=torch.finfo(occupancy.dtype).tiny)


@torch.no_grad()
def reliance(*policies: Evaluated) -> list[str]:
    """The warnings about one policy's return, or about the gain of a new one over an old."""
    tables = [each for each in policies if isinstance(each, Solution)]
    if not tables or tables[0].model.visits is None or tables[0].model.batch_shape:
        return []
    names = ("The policy",) if len(tables) == 1 else ("The new policy", "The old policy")
    edges = [
        sentence
        for name, solution in zip(names, tables, strict=True)
        for sentence in _edges(name, solution, tables[0].model.visits)
    ]
    return edges[:2] or [*_one_pair(tables, tables[0].model.visits)]


def _one_pair(policies: list[Solution], visits: Tensor) -> Iterator[str]:
    lead, model = policies[0], policies[0].model
    shares = {"the policy's steps": time_shares(lead)} if len(policies) == 1 else {}
    if lead.method != "duipi":
        breakdown = lead.breakdown(*policies[1:])
        pairs, logged = breakdown.terms
        if (total := pairs.sum() + logged) > breakdown.rounding**2:
            shares = {"the variance": pairs / total} | shares
    # In a log of a few rows, every pair is rare.
    rare = (visits < _FEW_ROWS) & (visits < visits.sum() / 10)
    for what, share in shares.items():
        if (carries := rare & (share > _MOST)).any():
            state, action = carries.nonzero()[0].tolist()
            seen = round(visits[state, action].item())
            times = {0: "never shows", 1: "shows once"}.get(seen, f"shows {seen} times")
            yield (
                f"One state and action carries the result: {action_text(model.actions, action)} at "
                f"{state_text(model.states, state)}, which the log {times}, makes up "
                f"{share[state, action]:.0%} of {what}. Check those rows, or gather more of them."
            )
            return


def _edges(name: str, solution: Solution, visits: Tensor) -> Iterator[str]:
    time, rows = time_shares(solution).sum(-1).cpu(), visits.sum(-1).cpu()
    for column, (labels, place) in _ranges(solution.model.states, rows > 0).items():
        rows_at, time_at = (x.new_zeros(len(labels)).index_add(0, place, x) for x in (rows, time))
        for side, outward in (("above", labels), ("below", labels[::-1])):
            order = torch.arange(len(labels), device="cpu")
            inward = order.flip(0) if side == "above" else order
            logged = rows_at[inward].cumsum(0) / rows.sum()
            width = int((logged <= _EDGE_ROWS).sum())
            if (spent := float(time_at[inward[:width]].sum())) >= _EDGE_STEPS:
                yield (
                    f"{name} rests on the edge of the data: it takes {spent:.0%} of its steps at "
                    f"{column} {outward[-width]} or {side}, where the log has "
                    f"{logged[width - 1]:.1%} of its rows. The log goes no further than "
                    f"{outward[-1]}, so the model assumes that things get no more extreme."
                )


def _ranges(states: Labels, acted_in: Tensor) -> dict[str, tuple[list[str], Tensor]]:
    """For each column of numbers or bins: its values in order, and each state's place there."""
    columns, found = columns_of(states), {}
    if len(columns) > 1:
        del columns["state" if "state" in columns else next(iter(columns))]
    for name, column in columns.items():
        labels = [*map(label_text, column.labels or ())]
        numbers = torch.tensor([*map(_number, labels)], dtype=torch.float64, device="cpu")
        values = numbers[column.values]
        if not values.isnan().any() and len(values[acted_in].unique()) >= _LEAST_VALUES:
            order = numbers.argsort()
            found[name] = [labels[i] for i in order.tolist()], order.argsort()[column.values]
    return found


def _number(text: str) -> float:
    try:
        return (bin_edges(text) or (float(text),))[0]
    except ValueError:
        return torch.nan
