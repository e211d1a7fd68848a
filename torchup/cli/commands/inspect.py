"""torchup inspect"""

from typing import Any

from torchup.cli import output
from torchup.cli.options import Json
from torchup.cli.reading import LogSource, reads_log

_TITLES = {"stream": "environment or agent", "last": "any end", "closing": "final state only"}


@reads_log
def command(source: LogSource, json: Json = False) -> None:
    """Show how a log was understood: its columns, states, actions, episodes and gaps."""
    from torchup.io.logs import read_with_roles
    from torchup.io.saved import estimator_to_json
    from torchup.io.summary import describe, summarize

    statistics, roles = read_with_roles(source.paths, source.options)
    files, summary = list(map(describe, roles)), summarize(statistics)
    if json:
        estimator = source.estimator and estimator_to_json(source.estimator)
        output.print_json({"files": files, "estimator": estimator} | summary)
        return
    _print_files(files)
    if source.saved:
        dead_ends = f", with dead ends {source.dead_ends}" if source.dead_ends else ""
        output.say(f"A saved model, estimated by {source.estimator}{dead_ends}\n", bold=True)
    output.print_table(["", "Count", ""], _rows(summary), right=["Count"])
    output.say(f"\nThe mean reward of a transition is {summary['mean_reward']:.6g}.")


def _print_files(files: list[dict[str, Any]]) -> None:
    """Files that were read alike are shown once."""
    alike: dict[str, list[dict[str, Any]]] = {}
    for file in files:
        alike.setdefault(repr(file | {"file": ""}), []).append(file)
    for file, *others in alike.values():
        more = f" and {len(others):,} more" if others else ""
        output.say(f"{file['file']}{more}: {file['format']}\n", bold=True)
        columns = file["columns"] | {"not used": file["unused"]}
        if "state" in columns:
            columns.setdefault("next_state", ["(the state in the episode's next row)"])
        rows = [
            (_TITLES.get(role, role.replace("_", " ")), ", ".join(names))
            for role, names in columns.items()
        ]
        rows.sort(key=lambda row: row[0] == "not used")
        output.print_table(["Part", "Column"], [row for row in rows if row[1]])
        output.say()


def _rows(summary: dict[str, Any]) -> list[tuple[str, str, str]]:
    def listed(key: str, note: str = "") -> tuple[str, str, str]:
        count, examples = summary[key]["count"], summary[key]["examples"]
        shown = ", ".join(examples + ["…"] * (count > len(examples)))
        return key.replace("_", " ").capitalize(), f"{count:,}", shown and note + shown

    pairs, episodes = summary["pairs"], summary["episodes"]
    return [
        (
            "Transitions",
            f"{summary['transitions']:,}",
            f"{summary['terminal_transitions']:,} terminal",
        ),
        (
            "Episodes",
            f"{episodes or 0:,}",
            "" if episodes else "none are marked, or the rows are shuffled",
        ),
        listed("states"),
        listed("actions"),
        listed("dead_ends", "reached, but never acted in: "),
        ("Pairs seen", f"{pairs['seen']:,}", f"of {pairs['possible']:,} state-action pairs"),
        ("Seen once", f"{pairs['seen_once']:,}", f"{pairs['share_seen_once']:.1%} of those seen"),
    ]
