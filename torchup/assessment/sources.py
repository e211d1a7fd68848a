"""The forms of data that an assessment takes."""

from dataclasses import replace
from typing import Any

from torchup.data.statistics import Statistics
from torchup.data.transitions import Transitions
from torchup.errors import InputError
from torchup.models.estimation import estimate, fit_model
from torchup.models.model import Model

Data = Transitions | Statistics | Model


def as_model(data: Data, options: dict[str, Any]) -> Model:
    """The model itself, or the one that `estimate` makes of a log with these options."""
    if not isinstance(data, Model):
        return estimate(data, **options)
    if options:
        raise InputError(f"A model is already estimated, so it takes no {', '.join(options)}.")
    return data


def model_of_part(part: Statistics, whole: Model, options: dict[str, Any]) -> Model:
    """The model of a part of a log, with the terminal states of the whole log.

    A state that only the rest of the log acts in is unknown, and no dead end.
    """
    options = dict(options, dead_ends="unknown")
    model = estimate(part, **options)
    table = model.table
    if table is None or table.layout.n_outcomes == model.n_states or not whole.terminal.any():
        return model
    ending = replace(table, live=~whole.terminal)
    labels = model.states, model.actions
    model = fit_model(ending, model.estimator, *labels, options.get("available"), None)
    return replace(model, statistics=part, dead_ends=whole.dead_ends)
