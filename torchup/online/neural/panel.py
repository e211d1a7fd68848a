"""What TensorBoard shows of the neural agent's first trial."""

import numpy as np
from PIL.Image import Image

from torchup.online import pictures
from torchup.online.neural.agent import Neural

_MOST_ROWS, _MOST_ACTIONS = 512, 8
_MAP_COLUMNS, _MAP_ROWS = 92, 77


def scalars(agent: Neural) -> dict[str, float]:
    trial, memory = agent.trial(0), agent.trial(0).memory
    scalars = {
        "visits/pairs_tried": float(np.count_nonzero(trial.visits)),
        "cells/count": float(len(trial.cells)),
        "cells/radius": trial.cells.radius,
    }
    rows = memory.rows()
    rows = rows[pictures.evenly(len(rows), _MOST_ROWS)]
    tables = trial.estimate(memory["observation"][rows])
    for group, table in zip(("q", "q_std"), tables, strict=True):
        scalars[f"{group}/mean"] = table[np.arange(len(rows)), memory["action"][rows]].mean()
        for action in pictures.evenly(table.shape[1], _MOST_ACTIONS):
            scalars[f"{group}/start_a{action}"] = table[0, action]
    return scalars


def images(agent: Neural, simulator: object) -> dict[str, Image]:
    """Maps over the range seen so far, where an observation has two coordinates."""
    trial, cells = agent.trial(0), agent.trial(0).cells
    if len(cells.low) != 2 or not len(cells):
        return {}
    across = np.linspace(cells.low[0], cells.high[0], _MAP_COLUMNS)
    down = np.linspace(cells.high[1], cells.low[1], _MAP_ROWS)
    points = np.stack(np.meshgrid(across, down, indexing="ij"), -1).reshape(-1, 2)
    cell, best = cells.find(points), trial.preferences(points).argmax(1)
    q, std = (x[np.arange(len(best)), best] for x in trial.estimate(points))
    # The value of an untried pair is the prior's, and would drown the others' scale.
    unknown = trial.plan.at(cell).tried.max(1) == 0
    maps = {"q": q, "q_std": std, "action": best}
    maps = {name: np.where(unknown, np.nan, table) for name, table in maps.items()}
    maps["visits"] = trial.visits[cell].sum(1)
    labels = [[f"{x:.2g}" for x in axis] for axis in (across, down)]
    return {
        f"maps/{name}": pictures.heat_map(
            table.reshape(_MAP_COLUMNS, _MAP_ROWS),
            labels[0],
            labels[1],
            log_scale=name == "visits",
            caption="coordinate 0 across, 1 upward",
        )
        for name, table in maps.items()
    }
