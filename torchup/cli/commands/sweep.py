"""torchup sweep"""

import re
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

import torchup as tu
from torchup.cli import output
from torchup.cli.exploring import (
    AGENT_NAMES,
    INTERRUPTED,
    SETTINGS,
    Device,
    RewardBounds,
    flag,
    setting,
    setting_flags,
)
from torchup.cli.flag_groups import flag_group
from torchup.cli.options import Json, Out
from torchup.errors import InputError

_ALL_FAILED = 1
_KINDS = {float: "numbers", int: "whole numbers"}


@flag_group("settings", setting_flags(lists=True))
def command(
    settings: dict[str, list[str]],
    domains: Annotated[
        list[str],
        typer.Argument(metavar="DOMAIN...", help="Such as river-swim trap deep-sea:size=30."),
    ],
    agent: Annotated[list[str] | None, setting("agent", f"Of {AGENT_NAMES}.", "LIST")] = None,
    seed: Annotated[
        list[str] | None, setting("seed", "Such as 0,1,2 or 0-9; 0 by default.", "LIST")
    ] = None,
    reward_bounds: RewardBounds = None,
    logdir: Annotated[
        Path, typer.Option(help="For the finished cells, table.csv and TensorBoard's view.")
    ] = Path("runs/sweep"),
    out: Out = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler.")
    ] = None,
    device: Device = "cpu",
    as_json: Json = False,
) -> None:
    """Explore with every combination of domains, agents, settings and seeds.

    A LIST is values with commas between, as in --xi -1,-2,default.
    It applies to the agents that take it, or to one: --xi duipi-qm=-0.02,-0.049.
    A rerun skips the cells that have finished.
    """
    from torchup import io
    from torchup.sweeps.result import DONE, FAILED, count

    io.check_output(out)
    grid = {name: _values(name, texts) for name, texts in settings.items()}
    grid |= {"reward_bounds": reward_bounds} if reward_bounds else {}
    interruption = None
    try:
        with output.progress_bar("Sweeping") as progress:
            result = tu.sweep(
                domains,
                _items(agent or ["auto"]),
                seed=_seeds(seed or ["0"]),
                logdir=logdir,
                scheduler=scheduler,
                device=device,
                progress=progress,
                **grid,
            )
    except tu.SweepInterrupted as stopped:
        result, interruption = stopped.sweep, stopped
    if not as_json:
        _show(result, logdir, set(grid))
    if out is not None:
        result.write(out)
    if failed := count(result, FAILED):
        output.warn(f"{failed:,} of {len(result.rows):,} cells failed.")
    if interruption:
        output.warn(f"{interruption} Run the same command again to go on.")
    if as_json:
        output.print_json(_summary(result) | {"interrupted": interruption is not None})
    if interruption:
        raise typer.Exit(INTERRUPTED)
    if not count(result, DONE):
        raise typer.Exit(_ALL_FAILED)


def _items(texts: list[str]) -> list[str]:
    return [item.strip() for text in texts for item in text.split(",")]


def _values(name: str, texts: list[str]) -> Any:
    """A list for all agents, or a list for each agent that is named."""
    kind, _ = SETTINGS[name]
    by_agent: dict[str, list[Any]] = {}
    for text in texts:
        agent, _, listed = text.rpartition("=")
        try:
            values = [None if item == "default" else kind(item) for item in _items([listed])]
        except ValueError as error:
            raise InputError(
                f"{flag(name)} takes {_KINDS[kind]} with commas between, not {listed!r}."
            ) from error
        by_agent.setdefault(agent.strip(), []).extend(values)
    if "" in by_agent and len(by_agent) > 1:
        raise InputError(f"Name the agent in every {flag(name)}, or in none.")
    return by_agent.get("", by_agent)


def _seeds(texts: list[str]) -> list[int]:
    from torchup.sweeps.axes import check_cells

    seeds: list[int] = []
    for item in _items(texts):
        ends = re.fullmatch(r"(\d{1,19})(?:-(\d{1,19}))?", item)
        if not ends or (last := int(ends[2] or ends[1])) < (first := int(ends[1])):
            raise InputError(f"--seed takes seeds such as 0,1,2 or 0-9, not {item!r}.")
        check_cells(len(seeds) + last - first + 1)
        seeds += range(first, last + 1)
    return seeds


def _summary(result: "tu.Sweep") -> dict[str, Any]:
    return {
        "rows": [dict(row) for row in result.rows],
        "pooled": [dict(row) for row in result.pooled],
        "reused": result.reused,
        "logdir": str(result.logdir),
    }


def _show(result: "tu.Sweep", logdir: Path, given: set[str]) -> None:
    from torchup.data.estimate import plus_minus
    from torchup.sweeps.result import DONE, count
    from torchup.sweeps.running import TABLE_FILE

    rows = result.pooled
    names = [n for n in rows[0] if n in given and len({row[n] for row in rows}) > 1]
    errors = list(dict.fromkeys(row["error"] for row in rows if row["error"]))

    def measured(row: Any, column: str) -> str:
        value, sem = row[column], row["total_reward_sem"]
        if value is None:
            return ""
        return f"{value:.7g}" if sem is None else plus_minus(value, sem)

    def line(row: Any) -> dict[str, Any]:
        note = f" [{errors.index(row['error']) + 1}]" if row["error"] else ""
        settings = {name: row[name] for name in ("domain", "agent", *names)}
        return {name: "" if value is None else value for name, value in settings.items()} | {
            "total reward": measured(row, "total_reward") or row["status"] + note,
            "regret": measured(row, "regret"),
            "episode return": "" if (mean := row["episode_return"]) is None else f"{mean:.4g}",
        }

    lines = list(map(line, rows))
    header = [name for name in lines[0] if name != "episode return" or any(x[name] for x in lines)]
    output.print_table(header, ([x[name] for name in header] for x in lines), right=header[2:])
    output.say()
    for number, error in enumerate(errors, 1):
        output.say(f"[{number}] {error}")
    if any(row["total_reward_sem"] is not None for row in rows):
        output.say("Mean ± standard error over the trials of all seeds.")
    output.say(f"Cells: {len(result.rows):,}, of which {result.reused:,} were saved already.")
    output.say(f"Every cell: {logdir / TABLE_FILE}")
    if count(result, DONE):
        output.say(f"Compare:    tensorboard --logdir {shlex.quote(str(logdir))}")
