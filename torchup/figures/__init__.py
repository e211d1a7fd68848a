"""Matplotlib figures for notebooks, the report and TensorBoard. None needs a display."""

from torchup.figures.tables import heat_map, q_bands

__all__ = ["heat_map", "q_bands"]
