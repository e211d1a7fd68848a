"""How other libraries lay out their logs, where the names of single columns do not tell.

The plain names of D4RL (`terminals`, `timeouts`), Minari and RLlib (`new_obs`, `terminateds`,
`eps_id`) are among the spellings in `columns.py`. docs/reference/logs.md has the sources.
"""

from collections.abc import Collection
from typing import TYPE_CHECKING, NamedTuple

from torchup.data.names import simplify
from torchup.io import cells
from torchup.io.doubts import refusal

if TYPE_CHECKING:
    from torchup.io.roles import ColumnRoles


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


def settle_step_limit(roles: "ColumnRoles", stored: str) -> None:
    """`terminal` beside `done` is termination in Gym's logs, and the limit on steps in SCOPE-RL's.

    SCOPE-RL sets both on each trajectory's last step, and steps on until then after an early end.
    """
    table = roles.table
    if [*map(simplify, roles.names("terminated") + roles.names("last"))] != ["terminal", "done"]:
        return
    terminal, done = (cells.flag(table, column) for column in roles.of("terminated", "last"))
    n_limits, length, nested, differ = table.database.first(
        f"""SELECT count_if({terminal}), min(place) FILTER ({terminal}) + 1,
        bool_and({done} OR NOT {terminal}), bool_or({done} <> {terminal}) FROM {table.view}"""
    )
    is_named = "pscore" in map(simplify, table.columns)
    regular = f"SELECT bool_and({terminal} = ((place + 1) % {length} = 0)) FROM {table.view}"
    if n_limits and nested and (is_named or n_limits > 1) and table.database.first(regular)[0]:
        table.database.run(
            f"""UPDATE {stored} SET wanted = false WHERE rowid IN (SELECT place FROM {table.view}
            QUALIFY place > min(place) FILTER ({done}) OVER (PARTITION BY place // {length}))"""
        )
        roles.columns["terminated"] = roles.columns.pop("last")
    elif is_named:
        roles.columns["truncated"] = roles.columns["terminated"]
        roles.columns["terminated"] = roles.columns.pop("last")
    elif differ and not (n_limits and nested):
        raise refusal(
            table.name,
            "either of 'terminal' and 'done' may be the limit on steps. Name the true ends with "
            "--terminated, and the limit with --truncated.",
        )
