"""Figures of exploration runs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from torchup.data.estimate import Estimate
from torchup.figures.style import BLUE, RED, as_array, new_figure, tidy


def reward_against_xi(curves: Mapping[str, Mapping[float, Estimate]]) -> Figure:
    """A panel for each agent: its total reward, with one standard error, at each ξ."""
    figure = new_figure(2.8)
    panels = figure.subplots(1, len(curves), sharey=True, squeeze=False)[0]
    for axes, (agent, curve) in zip(panels, curves.items(), strict=True):
        tidy(axes, title=agent, grid="y").set_xlabel("ξ")
        mean, sem = np.array([(float(each.value), float(each.std)) for each in curve.values()]).T
        axes.errorbar(list(curve), mean, sem, color=BLUE, lw=1.4, marker="o", ms=3.5)
    panels[0].set_ylabel("total reward")
    panels[0].yaxis.set_major_formatter("{x:,.0f}")
    return figure


def reward_traces(traces: Mapping[str, Any]) -> Figure:
    """A panel for each (steps,) series of rewards, with gains in blue and losses in red."""
    figure = new_figure(0.5 + 1.2 * len(traces))
    panels = figure.subplots(len(traces), sharex=True, sharey=True, squeeze=False)[:, 0]
    for axes, (title, trace) in zip(panels, traces.items(), strict=True):
        rewards = as_array(trace)
        paid = rewards.nonzero()[0]
        tidy(axes, title=title, grid="y").set_ylabel("reward")
        axes.vlines(paid + 1, 0, rewards[paid], colors=np.where(rewards[paid] > 0, BLUE, RED), lw=1)
    panels[-1].set_xlabel("step")
    return figure
