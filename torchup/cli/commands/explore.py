"""torchup explore"""

import math
import shlex
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import torchup as tu
from torchup.cli import output
from torchup.cli.exploring import (
    AGENT_NAMES,
    INTERRUPTED,
    Device,
    RewardBounds,
    flag,
    setting,
    setting_flags,
)
from torchup.cli.flag_groups import flag_group
from torchup.cli.options import Json
from torchup.errors import InputError, check_choice, counted

if TYPE_CHECKING:
    from torchup.online import Run

_LOGDIR = Path("runs")


@flag_group("settings", setting_flags(lists=False))
def command(
    settings: dict[str, Any],
    domain: Annotated[
        str | None,
        typer.Argument(
            metavar="DOMAIN",
            help="Such as river-swim, trap, deep-sea:size=30, or a Gymnasium id like Taxi-v4.",
        ),
    ] = None,
    agent: Annotated[
        str | None,
        setting("agent", f"{AGENT_NAMES}. For vectors as observations, auto means neural.", "NAME"),
    ] = None,
    seed: Annotated[int | None, setting("seed", "Of the random numbers; 0 by default.")] = None,
    reward_bounds: RewardBounds = None,
    logdir: Annotated[Path, typer.Option(help="Each run makes a new folder in here.")] = _LOGDIR,
    log_every: Annotated[
        int | None, typer.Option(help="The steps between logged points; by default 2% of the run.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(help="Also write the first trial's log to a .csv, .csv.gz or .parquet file."),
    ] = None,
    resume: Annotated[
        Path | None,
        typer.Option(
            help="Continue the run in this folder, in place of DOMAIN. --steps is its whole length."
        ),
    ] = None,
    device: Device = "cpu",
    as_json: Json = False,
) -> None:
    """Let an agent learn a domain online, and log Q, σQ and rewards for TensorBoard."""
    import torch

    from torchup import io

    io.check_output(out, [] if resume is None else [resume])
    if "dtype" in settings:
        check_choice("dtype", settings["dtype"], ("float64", "float32"))
        settings["dtype"] = getattr(torch, settings["dtype"])
    task = {"domain": domain, "agent": agent, "seed": seed, "reward_bounds": reward_bounds}
    settings |= {name: value for name, value in task.items() if value is not None}
    if resume is None and domain is None:
        raise InputError("Name a domain, such as river-swim, or a run to --resume.")
    if resume is not None and (fixed := [name for name in settings if name != "steps"]):
        raise InputError(f"A resumed run keeps its settings. Leave out: {', '.join(fixed)}.")
    place: dict[str, Any] = {"logdir": logdir, "device": device, "log_every": log_every}
    start = tu.online.explore if resume is None else partial(tu.online.resume, resume)
    try:
        with output.progress_bar("Exploring") as progress:
            run, interrupted = start(**settings, **place, progress=progress), False
    except tu.online.Interrupted as interruption:
        run, interrupted = interruption.run, True
    if out is not None and run.steps:
        io.write_log(out, run.transitions())
    if not as_json:
        _show(run, logdir)
    if interrupted:
        again = ["torchup", "explore", "--resume", str(run.logdir)]
        for name, value in (place | {"out": out}).items():
            if value not in (None, _LOGDIR, "cpu"):
                again += [flag(name), str(value)]
        output.warn(f"Stopped after step {run.steps:,}. To go on: {shlex.join(again)}")
    if as_json:
        output.print_json(_summary(run) | {"interrupted": interrupted})
    if interrupted:
        raise typer.Exit(INTERRUPTED)


def _summary(run: "Run") -> dict[str, Any]:
    def mean_and_sem(estimate: "tu.Estimate | None") -> dict[str, float | None] | None:
        if estimate is None:
            return None
        sem = float(estimate.std)
        return {"mean": float(estimate.value), "sem": None if math.isnan(sem) else sem}

    return {
        "domain": run.domain,
        "agent": run.agent_name,
        "steps": run.steps,
        "trials": run.agent.trials,
        "settings": run.agent.settings,
        "total_reward": mean_and_sem(run.total_reward),
        "regret": mean_and_sem(run.regret),
        "episodes": None if run.episodes is None else float(run.episodes.double().mean()),
        "episode_return": mean_and_sem(run.episode_return),
        "logdir": str(run.logdir),
    }


def _show(run: "Run", logdir: Path) -> None:
    from torchup.online.formats import OBSERVATIONS_FILE

    trials, length = run.agent.trials, counted(run.steps, "step")
    size = f"{trials:,} trials of {length}" if trials > 1 else length
    output.say(f"{run.agent_name} on {run.domain}: {size}")
    figures = {"Total reward": run.total_reward, "Regret": run.regret}
    if run.episode_return is not None and run.episodes is not None:
        episodes = round(float(run.episodes.double().mean()))
        figures[f"Mean return of {counted(episodes, 'episode')}"] = run.episode_return
    for name, estimate in figures.items():
        if estimate is not None:
            shown = f"{estimate} (mean ± standard error)" if trials > 1 else f"{estimate.value:.7g}"
            output.say(f"{name}: {shown}", bold=name == "Total reward")
    if run.logdir is not None and run.steps:
        log = shlex.quote(str(run.logdir / OBSERVATIONS_FILE))
        output.say(f"\nSee the curves:    tensorboard --logdir {shlex.quote(str(logdir))}")
        if run.agent.settings.get("shape") is None:
            gamma = run.agent.gamma
            output.say(f"A cautious policy: torchup solve {log} --gamma {gamma:g} --xi 3")
        else:
            output.say(f"The observations:  {log}")
