"""The forms of data that an assessment takes."""

from typing import Any

from torchup.data.statistics import Statistics
from torchup.data.transitions import Transitions
from torchup.errors import InputError
from torchup.models.estimation import estimate
from torchup.models.model import Model

Data = Transitions | Statistics | Model


def as_model(data: Data, options: dict[str, Any]) -> Model:
    """The model itself, or the one that `estimate` makes of a log with these options."""
    if not isinstance(data, Model):
        return estimate(data, **options)
    if options:
        raise InputError(f"A model is already estimated, so it takes no {', '.join(options)}.")
    return data
