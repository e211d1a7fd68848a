"""A Q-function's values, read at the rows of its log for the audit."""

import numpy as np
import torch
from torch import Tensor

from torchup.data.evaluated import Approximation, RowValues
from torchup.data.transitions import Transitions
from torchup.errors import InputError
from torchup.networks.cells import cells
from torchup.networks.folds import Folds
from torchup.networks.neighbours import row_bytes


def places_in(own: Transitions, log: Transitions) -> Tensor:
    """(N,) where each row of a log stands in the one that it was taken from."""

    def keys(rows: Transitions) -> np.ndarray:
        columns = rows.state, rows.next_state, rows.action, rows.reward, rows.episode
        given = [each for each in (*columns, rows.propensity, rows.terminated) if each is not None]
        return row_bytes(torch.cat([each.reshape(len(rows), -1).double() for each in given], 1))

    known, asked = keys(own), keys(log)
    if known.dtype == asked.dtype:
        order = known.argsort()
        place = order[np.searchsorted(known, asked, sorter=order).clip(max=len(own) - 1)]
        if (known[place] == asked).all():
            return torch.from_numpy(place)
    raise InputError("This needs the log that the network was fitted on.")


def row_values(
    folds: Folds, weights: Tensor, shift: float, starts: tuple[Tensor, Tensor], log: Transitions
) -> RowValues:
    """`weights` and `shift` are w and Σ w δ of the correction from these starts, on its own log."""
    own = folds.log
    cell, start_cell = cells(own, starts[0])
    size = cell.bincount()[cell]
    start = start_cell.bincount(starts[1].double().cpu(), int(cell.max()) + 1)[cell]
    q, v = folds.by_row(lambda each: each.q), folds.by_row(lambda each: each.v)
    logged = folds.by_row(lambda each: each.left_to_the_log)
    if own.propensity is not None and not own.continuous_actions:
        # The audit divides by the propensities itself.
        pair = cell * own.n_actions + own.action
        weights = weights.where(logged, weights * own.propensity * size / pair.bincount()[pair])
    columns = {
        "cell": cell,
        "td_error": folds.by_row(lambda each: each.targets) - q,
        "q": q,
        "v": v,
        "policy": folds.by_row(lambda each: each.chance),
        "logged": logged,
        "weight": weights,
        "occupancy": torch.where(logged, weights * size, cell.bincount(weights)[cell]),
        "start": start,
    }
    place = places_in(own, log)
    return RowValues(
        **{name: column[place] for name, column in columns.items()},
        ends=log.terminated,
        total=weights.sum(),
        discount=folds.corrections[0].gamma,
        approximation=Approximation(
            included=shift,
            surprise=folds.by_row(lambda each: each.surprise)[place].numpy(),
            tolerance=max(each.tolerance for each in folds.corrections),
        ),
    )
