"""torchup sweep"""

import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import torchup as tu
from torchup.cli import output
from torchup.cli.options import Json, Out
from torchup.errors import InputError

_ALL_FAILED, _INTERRUPTED = 1, 130
_KINDS: dict[Callable[[str], Any], str] = {float: "numbers", int: "whole numbers"}


def _axis(flag: str, explanation: str) -> Any:
    return typer.Option(
        flag, help=explanation, metavar="LIST", show_default=False, rich_help_panel="Grid"
    )


def command(
    domains: Annotated[
        list[str],
        typer.Argument(metavar="DOMAIN...", help="Such as river-swim trap deep-sea:size=30."),
    ],
    agent: Annotated[
        list[str] | None,
        _axis(
            "--agent",
            "Of auto (the default), full, duipi, duipi-qm, r-max, mbie-eb, psrl, ube, neural.",
        ),
    ] = None,
    xi: Annotated[
        list[str] | None, _axis("--xi", "For full, duipi, duipi-qm and neural: the weight of σQ.")
    ] = None,
    alpha: Annotated[
        list[str] | None, _axis("--alpha", "For the first three: the prior count.")
    ] = None,
    method: Annotated[list[str] | None, _axis("--method", "For full: full or autodiff.")] = None,
    beta: Annotated[list[str] | None, _axis("--beta", "For mbie-eb and ube: the bonus.")] = None,
    known_after: Annotated[
        list[str] | None, _axis("--known-after", "For r-max: the visits that make a pair known.")
    ] = None,
    learning_rate: Annotated[
        list[str] | None, _axis("--learning-rate", "For neural: that of its network.")
    ] = None,
    cells: Annotated[
        list[str] | None, _axis("--cells", "For neural: more cells search more finely.")
    ] = None,
    gamma: Annotated[
        list[str] | None, _axis("--gamma", "The discount. By default the domain's.")
    ] = None,
    replan_every: Annotated[
        list[str] | None, _axis("--replan-every", "The steps between two plans.")
    ] = None,
    sweeps: Annotated[
        list[str] | None, _axis("--sweeps", "The Bellman sweeps of one plan.")
    ] = None,
    dtype: Annotated[
        list[str] | None, _axis("--dtype", "float64 (the default for tables) or float32.")
    ] = None,
    steps: Annotated[
        list[str] | None, _axis("--steps", "The length of each trial; 5,000 by default.")
    ] = None,
    trials: Annotated[
        list[str] | None, _axis("--trials", "The trials of one cell; 1 by default.")
    ] = None,
    seed: Annotated[
        list[str] | None, _axis("--seed", "Such as 0,1,2 or 0-9; 0 by default.")
    ] = None,
    reward_bounds: Annotated[
        tuple[float, float] | None,
        typer.Option(
            "--reward-bounds",
            metavar="LOW HIGH",
            help="The range of one step's reward. By default the domain's.",
        ),
    ] = None,
    logdir: Annotated[
        Path,
        typer.Option("--logdir", help="For the finished cells, table.csv and TensorBoard's view."),
    ] = Path("runs/sweep"),
    out: Out = None,
    scheduler: Annotated[
        str | None,
        typer.Option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler."),
    ] = None,
    device: Annotated[
        str, typer.Option("--device", metavar="NAME", help="cpu, cuda or cuda:N.")
    ] = "cpu",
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
    lists: dict[str, tuple[list[str] | None, Callable[[str], Any]]] = {
        "xi": (xi, float),
        "alpha": (alpha, float),
        "method": (method, str),
        "beta": (beta, float),
        "known_after": (known_after, int),
        "learning_rate": (learning_rate, float),
        "cells": (cells, int),
        "gamma": (gamma, float),
        "replan_every": (replan_every, int),
        "sweeps": (sweeps, int),
        "dtype": (dtype, str),
        "steps": (steps, int),
        "trials": (trials, int),
    }
    grid = {name: _values(name, texts, kind) for name, (texts, kind) in lists.items() if texts}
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
        raise typer.Exit(_INTERRUPTED)
    if not count(result, DONE):
        raise typer.Exit(_ALL_FAILED)


def _items(texts: list[str]) -> list[str]:
    return [item.strip() for text in texts for item in text.split(",")]


def _values(name: str, texts: list[str], kind: Callable[[str], Any]) -> Any:
    """A list for all agents, or a list for each agent that is named."""
    flag = f"--{name.replace('_', '-')}"
    by_agent: dict[str, list[Any]] = {}
    for text in texts:
        agent, _, listed = text.rpartition("=")
        try:
            values = [None if item == "default" else kind(item) for item in _items([listed])]
        except ValueError as error:
            raise InputError(
                f"{flag} takes {_KINDS[kind]} with commas between, not {listed!r}."
            ) from error
        by_agent.setdefault(agent.strip(), []).extend(values)
    if "" in by_agent and len(by_agent) > 1:
        raise InputError(f"Name the agent in every {flag}, or in none.")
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
    has_episodes = any(row["episode_return"] is not None for row in rows)
    errors = list(dict.fromkeys(row["error"] for row in rows if row["error"]))

    def measured(row: Any, column: str) -> str:
        value, sem = row[column], row["total_reward_sem"]
        if value is None:
            return ""
        return f"{value:.7g}" if sem is None else plus_minus(value, sem)

    def line(row: Any) -> list[Any]:
        note = f" [{errors.index(row['error']) + 1}]" if row["error"] else ""
        return [
            *("" if row[name] is None else row[name] for name in ("domain", "agent", *names)),
            measured(row, "total_reward") or row["status"] + note,
            measured(row, "regret"),
            *["" if (mean := row["episode_return"]) is None else f"{mean:.4g}"] * has_episodes,
        ]

    numbers = [*names, "total reward", "regret", *["episode return"] * has_episodes]
    output.print_table(["domain", "agent", *numbers], map(line, rows), right=numbers)
    output.say()
    for number, error in enumerate(errors, 1):
        output.say(f"[{number}] {error}")
    if any(row["total_reward_sem"] is not None for row in rows):
        output.say("Mean ± standard error over the trials of all seeds.")
    output.say(f"Cells: {len(result.rows):,}, of which {result.reused:,} were saved already.")
    output.say(f"Every cell: {logdir / TABLE_FILE}")
    if count(result, DONE):
        output.say(f"Compare:    tensorboard --logdir {shlex.quote(str(logdir))}")
