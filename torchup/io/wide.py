"""Tables with one row an episode, and numbered columns for its stages."""

import re
from dataclasses import replace

from torchup.errors import InputError
from torchup.io import cells
from torchup.io.columns import STAGE, ColumnFinder
from torchup.io.doubts import weigh
from torchup.io.fields import store_cells
from torchup.io.options import ReadOptions
from torchup.io.roles import ColumnRoles, find_roles
from torchup.io.table import SourceTable


def _stage_table(wide: SourceTable, stems: list[str]) -> SourceTable:
    """One row a stage. `dose` stands for dose_1, dose_2 and so on. All other cells repeat."""
    columns = [*stems, *wide.columns, "(last stage)", "(finished)", "(row)"]
    table = SourceTable(wide.database, wide.name, f"{wide.form}, one row an episode", columns, 0)
    table.is_text, table.delimiter, table.decimal = wide.is_text, wide.delimiter, wide.decimal
    table.types, table.sequence = ["VARCHAR"] * len(columns), len(columns) - 1
    row = f"SELECT c{table.sequence} WHERE place ="
    table.locate = lambda place: wide.locate(table.first(f"{row} {place}")[0])
    return table


def find_stages(wide: SourceTable, options: ReadOptions) -> ColumnRoles:
    """The stages are the numbers that the action's columns have."""
    families: dict[str, dict[int, int]] = {}
    for column, name in enumerate(wide.columns):
        if match := re.fullmatch(STAGE, name):
            families.setdefault(match[1], {})[int(match[2])] = column
    stems, table = list(families), _stage_table(wide, list(families))
    actions = ColumnFinder(table, {"action": options.action}).require("action")
    if not actions or max(actions) >= len(stems):
        raise InputError("--wide needs an action for each stage, as in dose_1, dose_2.")
    stages = sorted(families[stems[actions[0]]])
    families = {stem: each for stem, each in families.items() if not each.keys().isdisjoint(stages)}
    stems, table = list(families), _stage_table(wide, list(families))
    alone = replace(options, one_decision=False, next_state=options.next_state or "none")
    roles = find_roles(table, replace(alone, time="none", count=options.count or "none"))
    last, finished, row = (len(stems) + len(wide.columns) + i for i in range(3))
    for role in ("reward", "terminated", "truncated"):
        staged = {column < len(stems) for column in roles.inputs(role)}
        if len(staged) > 1:
            raise InputError(
                f"{roles.names(role)[0]!r} mixes columns of each stage with columns of the whole "
                "episode. Write it with one kind, as in y - dose_1 - dose_2."
            )
        roles.at_last_stage |= {role: last} if staged == {False} else {}

    store_cells(wide, range(len(wide.columns)))
    shown = [
        families[stems[c]] for c in roles.of("action") + roles.inputs("reward") if c < len(stems)
    ]
    reached = (
        f"CASE WHEN NOT {cells.absent(wide, column)} THEN {stage} END"
        for family in shown
        for stage, column in family.items()
    )
    episodes = f"(SELECT *, greatest({stages[0]}, {', '.join(reached)}) AS last FROM {wide.view})"
    if options.episode_end is None and "terminated" not in roles:
        query = f"SELECT count(*) FROM {episodes} WHERE last < {stages[-1]}"
        (short,) = wide.database.first(query)
        doubt = (
            f"{short:,} row(s) have no {roles.names('action')[0]!r} at the last stage. If those "
            "episodes finished, pass --episode-end terminated; if not, --episode-end truncated."
        )
        weigh(wide.name, doubt, short, wide.rows)
    cases = (
        " ".join(f"WHEN {stage} THEN {cells.label(wide, c)}" for stage, c in family.items())
        for family in families.values()
    )
    # pandas writes 1 as 1.0 at a stage that has gaps.
    select = [rf"regexp_replace(CASE stage {x} END, '^(-?\d+)\.0$', '\1')" for x in cases]
    select += [cells.label(wide, column) for column in range(len(wide.columns))]
    early = options.episode_end != "truncated"
    select += ["stage = last", f"stage = last AND ({early} OR last = {stages[-1]})", "place"]
    table.define(f"""SELECT {", ".join(f"{sql} AS c{i}" for i, sql in enumerate(select))}
        FROM {episodes}, (SELECT unnest({sorted({n for each in shown for n in each})}) AS stage)
        WHERE stage <= last ORDER BY place, stage""")

    # A column of one stage is the future of the stages before it, so it is no other column.
    numbered = {len(stems) + column for each in families.values() for column in each.values()}
    for column in numbered - set(roles.inputs(*roles.columns)):
        table.columns[column] = ""
    parts = {"unit": roles.of("unit") or roles.of("episode"), "episode": [row], "stream": []}
    parts |= {"terminated": roles.of("terminated") or [finished], "stage": [last, finished]}
    columns = {role: each for role, each in (roles.columns | parts).items() if each}
    return replace(roles, options=options, columns=columns)
