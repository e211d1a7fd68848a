"""Warn where a table can be read, but its author may have meant something else."""

import re
import warnings

from torchup.errors import TorchupWarning
from torchup.io import cells
from torchup.io.columns import flag_of, simplify
from torchup.io.layout import Layout
from torchup.io.options import ReadOptions

# Names too vague to be taken for a part, though the results are wrong if one is overlooked.
_LOOKS_LIKE = {
    "count": r"n|nobs|size|len|weights?|visits|occurrences|times|repeats",
    "terminated": r"d|term|(is|episode|game)?(end|ended|over|finished|final|last|absorbing)",
    "next_state": r"next.*|.*next|.+state|state(1|after|before|new|old|prev)",
    "episode": r".*id|(run|trial|env|seed|user|patient|subject|customer|unit|machine)(no|number)?",
}
_OTHERWISE = {
    "count": "each row counts once",
    "terminated": "no step ends its episode",
    "next_state": "the state in the following row is taken as the next state",
    "episode": "the rows are taken to follow one another",
}


def warn_of_doubts(layout: Layout, options: ReadOptions) -> None:
    for doubt in (*_overlooked(layout, options), *_thousands(layout), *_absent_texts(layout)):
        warnings.warn(f"In {layout.table.name}, {doubt}", TorchupWarning, stacklevel=2)


def _overlooked(layout: Layout, options: ReadOptions) -> list[str]:
    roles, doubts = layout.roles.keys(), []
    settled = {role for role in _LOOKS_LIKE if role in roles or getattr(options, role) is not None}
    if "next_state" in roles:
        settled.add("episode")
    else:
        settled.add("count")
    if options.episode_end is not None:
        settled.add("terminated")
    if options.state is not None and simplify(layout.names("state")[0]) != "state":
        # Other columns of states are what a choice of the state leaves over.
        settled.add("next_state")
    for role, pattern in _LOOKS_LIKE.items():
        alike = [name for name in layout.unused if re.fullmatch(pattern, simplify(name))]
        if alike and role not in settled:
            doubts.append(
                f"{alike[0]!r} is not used, and {_OTHERWISE[role]}. If that is wrong, name the "
                f"column with {flag_of(role)}; if it is right, pass {flag_of(role)} none."
            )
    if options.count is None and {"count", "episode", "time"} <= roles:
        doubts.append(
            f"{layout.names('count')[0]!r} is taken as how often each row was observed, though "
            "the rows are steps of episodes. Pass --count none, or name it to confirm."
        )
    return doubts


def _thousands(layout: Layout) -> list[str]:
    """Semicolons usually come with decimal commas, and then 1.234 is a whole number."""
    table = layout.table
    if table.decimal is not None or table.delimiter != ";":
        return []
    return [
        f"{table.columns[column]!r} has numbers like {example}. If the point sets off thousands, "
        "pass --decimal ','; if decimals, --decimal '.'."
        for column in sorted(layout.reward.numbers) + layout.roles.get("count", [])
        if (example := cells.may_be_thousands(table, column))
    ]


def _absent_texts(layout: Layout) -> list[str]:
    """A misspelt label in a formula would count as 0 in every row."""
    table = layout.table
    return [
        f"{table.columns[column]!r} is never {text!r}, which the formula compares it with."
        for (column, text), equal in layout.reward.tests.items()
        if not table.first(f"SELECT 1 FROM {table.view} WHERE {equal}")
    ]
