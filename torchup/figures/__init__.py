"""Matplotlib figures for notebooks, the report and TensorBoard. None needs a display."""

from torchup.figures.evidence import budget, coverage
from torchup.figures.online import reward_against_xi, reward_traces
from torchup.figures.results import (
    gain_by_share,
    ladder,
    observed_returns,
    q_values,
    returns,
    subgroups,
)
from torchup.figures.tables import heat_map, q_bands

__all__ = [
    "budget",
    "coverage",
    "gain_by_share",
    "heat_map",
    "ladder",
    "observed_returns",
    "q_bands",
    "q_values",
    "returns",
    "reward_against_xi",
    "reward_traces",
    "subgroups",
]
