"""Say how a log was understood."""

from typing import Any

from torchup.data.labels import label_text
from torchup.data.statistics import Statistics
from torchup.io.roles import ColumnRoles

_EXAMPLES = 5


def summarize(statistics: Statistics) -> dict[str, Any]:
    """The sizes of a log, and how thin it is, as JSON values."""
    visits, count = statistics.visits, statistics.count
    n_seen, n_states = int((visits > 0).sum()), len(statistics.states)
    dead_ends = statistics.dead_ends.nonzero().flatten().tolist()

    def listed(labels: Any, indices: Any) -> dict[str, Any]:
        examples = [label_text(labels[i]) for i in indices[:_EXAMPLES]]
        return {"count": len(indices), "examples": examples}

    return {
        "transitions": count.sum().item(),
        "states": listed(statistics.states, range(n_states)),
        "actions": listed(statistics.actions, range(len(statistics.actions))),
        "episodes": statistics.start_counts.sum().item() or None,
        "terminal_transitions": count[statistics.outcome == n_states].sum().item(),
        "dead_ends": listed(statistics.states, dead_ends),
        "pairs": {
            "possible": visits.numel(),
            "seen": n_seen,
            "seen_once": int((visits == 1).sum()),
            "share_seen_once": int((visits == 1).sum()) / max(n_seen, 1),
        },
        "mean_reward": ((count * statistics.reward_mean).sum() / count.sum()).item(),
    }


def describe(roles: ColumnRoles) -> dict[str, Any]:
    """A file's format, and the part that each of its columns plays, as JSON values."""
    table, titles = roles.table, {"reward": "cost" if roles.is_cost else "reward"}
    columns = {
        titles.get(role, role): roles.names(role) for role in roles.columns if role != "stage"
    }
    return {
        "file": table.name,
        "format": table.form
        + (", decimal commas" if (table.decimal or "").startswith(",") else ""),
        "columns": columns,
        "unused": [table.columns[column] for column in roles.unused],
    }
