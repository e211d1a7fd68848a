"""Read a model that is given as probabilities, one row for each outcome."""

from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor

from torchup.data.labels import Labels
from torchup.data.names import quoted
from torchup.data.statistics import Statistics
from torchup.errors import InputError, first_few
from torchup.io.column_checks import ModelNotLogError
from torchup.io.options import ReadOptions
from torchup.io.reader import read_sources
from torchup.io.sources import list_sources
from torchup.models.arguments import as_device
from torchup.models.model import Model

# As a file with two or three decimals rounds them.
_TOLERANCE = 0.02


def read_model(
    source: Any,
    *,
    probability: str | None = None,
    device: str | torch.device = "cpu",
    **options: Any,
) -> Model:
    """Read an exact model from a table of state, action, next state, probability and reward.

    The source and the options are those of `read_log`. Probabilities may be percentages. A row
    that is terminated, or leads to one of `terminal_states`, ends the episode. An action without
    rows is not available in that state.
    """
    sources, settings = list_sources(source), ReadOptions(**options)
    settings = replace(settings, episode="none", time="none", autoreset="disabled", vector=False)
    if probability is None:
        try:
            read_sources(sources, settings)
        except ModelNotLogError as error:
            probability = error.column
        else:
            raise InputError("No column sums to 1 for each state and action. Name the probability.")
    settings = replace(settings, count="none", weight=quoted(probability))
    rows = read_sources(sources, settings, hold=True, others=False)[0].whole()
    p = cast(Tensor, rows.weight)

    acted = rows.state.unique()
    states = Labels([rows.states[i] for i in acted.tolist()], rows.states.columns)
    renumbered = acted.new_full((rows.n_states + 1,), -1)
    renumbered[acted], renumbered[-1] = acted.argsort(), len(acted)
    outcome = renumbered[rows.outcome]
    if unknown := [rows.states[i] for i in rows.outcome[(outcome < 0) & (p > 0)].unique().tolist()]:
        raise InputError(
            f"The model leads to {first_few(unknown)}, but has no rows that start there. If "
            "episodes end there, name those states with --terminal-states."
        )
    entries = Statistics.from_entries(
        state=renumbered[rows.state],
        action=rows.action,
        outcome=outcome,
        count=p,
        reward_mean=rows.reward,
        states=states,
        actions=rows.actions,
    )
    total = entries.visits
    share = total / (100 if total.max() > 50 else 1)
    if (wrong := (total > 0) & ((share - 1).abs() > _TOLERANCE)).any():
        state, action = wrong.nonzero()[0].tolist()
        raise InputError(
            f"{probability!r} sums to {total[state, action]:g} for state {states[state]!r} and "
            f"action {rows.actions[action]!r}."
        )
    return Model.from_entries(
        entries.state,
        entries.action,
        entries.outcome,
        (entries.count / total.flatten()[entries.pair]).to(as_device(device)),
        entries.reward_mean,
        n_states=len(states),
        n_actions=rows.n_actions,
        available=total > 0,
        states=states,
        actions=rows.actions,
    )
