"""How other libraries lay out their logs, where the names of single columns do not tell.

The plain names of D4RL (`terminals`, `timeouts`), Minari and RLlib (`new_obs`, `terminateds`,
`eps_id`) are among the spellings in `columns.py`. docs/reference/logs.md has the sources.
"""

from collections.abc import Collection
from typing import NamedTuple


class Convention(NamedTuple):
    """`roles` holds in a table with all columns of `needs`, and none of `lacks`."""

    library: str
    needs: str
    roles: dict[str, str]
    lacks: str = ""


# Names are as `simplify` gives them. For each part, the first row that fits holds.
CONVENTIONS = (
    # What a step led to is under `next`. The flags beside the observation are those before it.
    Convention("TorchRL", "nextreward", {"reward": "nextreward"}, lacks="reward rewards r cost"),
    Convention("TorchRL", "nextreward nextterminated", {"terminated": "nextterminated"}, "reward"),
    Convention("TorchRL", "nextreward nextdone", {"terminated": "nextdone"}, "reward"),
    Convention("TorchRL", "nextreward nexttruncated", {"truncated": "nexttruncated"}, "reward"),
    Convention(
        "TorchRL",
        "nextreward nextterminated nextdone",
        {"truncated": "nextdone and not nextterminated"},
        "reward",
    ),
    Convention("TorchRL", "collectortrajids", {"episode": "collectortrajids"}),
    Convention("TorchRL", "collectormask", {"where": "collectormask"}),
    # `terminal` is the limit on steps, and `done` any end.
    Convention(
        "SCOPE-RL",
        "done terminal pscore",
        {"terminated": "done and not terminal", "truncated": "terminal"},
    ),
    # The last step of an episode holds its final observation alone.
    Convention("RLDS", "isfirst islast", {"closing": "islast"}),
    Convention("RLDS", "islast", {"last": "islast"}),
    Convention("d3rlpy 1", "episodeterminals", {"last": "episodeterminals"}),
    Convention("RLlib", "epsid agentindex", {"stream": "agentindex"}),
    Convention("RLlib", "episode agentindex", {"stream": "agentindex"}),
    # `dones` is set at a time limit too. In other logs with these names it is not.
    Convention(
        "Stable-Baselines3",
        "dones timeouts nextobservations",
        {"terminated": "dones and not timeouts"},
        "terminals terminated terminations",
    ),
    Convention("TD3", "notdone", {"terminated": "not notdone"}, "done terminal terminated"),
)


def conventional_roles(names: Collection[str]) -> dict[str, str]:
    """{part: column or formula} for a table with these simplified column names."""
    roles: dict[str, str] = {}
    for row in CONVENTIONS:
        if set(row.needs.split()) <= set(names) and set(row.lacks.split()).isdisjoint(names):
            roles = row.roles | roles
    return roles


def conventional_names() -> list[str]:
    return [name for row in CONVENTIONS for name in row.needs.split()]
