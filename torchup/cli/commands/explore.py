"""torchup explore"""

import math
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import torchup as tu
from torchup.cli import output
from torchup.errors import InputError, check_choice

if TYPE_CHECKING:
    from torchup.online import Run

_INTERRUPTED = 130
_LOGDIR = Path("runs")


def _run_flag(flag: str, explanation: str, **more: Any) -> Any:
    return typer.Option(flag, help=explanation, show_default=False, **more)


def _agent_flag(flag: str, explanation: str, **more: Any) -> Any:
    return _run_flag(flag, explanation, rich_help_panel="Agent", **more)


def command(
    domain: Annotated[
        str | None,
        typer.Argument(
            metavar="DOMAIN",
            help="Such as river-swim, trap, deep-sea:size=30, or a Gymnasium id like Taxi-v4.",
        ),
    ] = None,
    agent: Annotated[
        str | None,
        _agent_flag(
            "--agent",
            "auto (the default), full, duipi, duipi-qm, r-max, mbie-eb, psrl, ube or neural. "
            "For observations that are vectors, auto stands for neural.",
            metavar="NAME",
        ),
    ] = None,
    method: Annotated[
        str | None,
        _agent_flag("--method", "For full: how σQ is computed.", metavar="full|autodiff"),
    ] = None,
    xi: Annotated[
        float | None,
        _agent_flag(
            "--xi", "For full, duipi, duipi-qm, neural: the weight of σQ. Negative explores."
        ),
    ] = None,
    alpha: Annotated[
        float | None,
        _agent_flag(
            "--alpha", "For the first three: the paper's estimator, with this prior count."
        ),
    ] = None,
    beta: Annotated[float | None, _agent_flag("--beta", "For mbie-eb and ube: the bonus.")] = None,
    known_after: Annotated[
        int | None, _agent_flag("--known-after", "For r-max: the visits that make a pair known.")
    ] = None,
    learning_rate: Annotated[
        float | None, _agent_flag("--learning-rate", "For neural: that of its network.")
    ] = None,
    cells: Annotated[
        int | None, _agent_flag("--cells", "For neural: more cells search more finely.")
    ] = None,
    gamma: Annotated[
        float | None, _agent_flag("--gamma", "The discount, below 1. By default the domain's.")
    ] = None,
    reward_bounds: Annotated[
        tuple[float, float] | None,
        _agent_flag(
            "--reward-bounds",
            "The range of one step's reward. By default the domain's.",
            metavar="LOW HIGH",
        ),
    ] = None,
    replan_every: Annotated[
        int | None, _agent_flag("--replan-every", "The steps between two plans.")
    ] = None,
    sweeps: Annotated[int | None, _agent_flag("--sweeps", "The sweeps of one plan.")] = None,
    steps: Annotated[
        int | None, _run_flag("--steps", "The length of each trial; 5,000 by default.")
    ] = None,
    trials: Annotated[
        int | None, _run_flag("--trials", "Independent trials to run together; 1 by default.")
    ] = None,
    seed: Annotated[
        int | None, _run_flag("--seed", "Seed of the random numbers; 0 by default.")
    ] = None,
    logdir: Annotated[
        Path, typer.Option("--logdir", help="Each run makes a new folder in here.")
    ] = _LOGDIR,
    log_every: Annotated[
        int | None,
        _run_flag("--log-every", "The steps between logged points; by default 2% of the run."),
    ] = None,
    out: Annotated[
        Path | None,
        _run_flag("--out", "Also write the first trial's log to a .csv, .csv.gz or .parquet file."),
    ] = None,
    resume: Annotated[
        Path | None,
        _run_flag(
            "--resume",
            "Continue the run in this folder, in place of DOMAIN. --steps is its whole length.",
        ),
    ] = None,
    device: Annotated[
        str, typer.Option("--device", metavar="NAME", help="cpu, cuda or cuda:N.")
    ] = "cpu",
    dtype: Annotated[
        str | None, _run_flag("--dtype", "The precision.", metavar="float64|float32")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Let an agent learn a domain online, and log Q, σQ and rewards for TensorBoard."""
    import torch

    from torchup import io

    io.check_output(out, [] if resume is None else [resume])
    if dtype is not None:
        check_choice("dtype", dtype, ("float64", "float32"))
    chosen: dict[str, Any] = {
        "domain": domain,
        "agent": agent,
        "method": method,
        "xi": xi,
        "alpha": alpha,
        "beta": beta,
        "known_after": known_after,
        "learning_rate": learning_rate,
        "cells": cells,
        "gamma": gamma,
        "reward_bounds": reward_bounds,
        "replan_every": replan_every,
        "sweeps": sweeps,
        "trials": trials,
        "seed": seed,
        "dtype": dtype and getattr(torch, dtype),
    }
    chosen = {name: value for name, value in chosen.items() if value is not None}
    if resume is None and domain is None:
        raise InputError("Name a domain, such as river-swim, or a run to --resume.")
    if resume is not None and chosen:
        raise InputError(f"A resumed run keeps its settings. Leave out: {', '.join(chosen)}.")
    chosen |= {"device": device, "logdir": logdir, "log_every": log_every}
    chosen |= {} if steps is None else {"steps": steps}
    interrupted = False
    try:
        with output.progress_bar("Exploring") as progress:
            if resume is None:
                run = tu.online.explore(**chosen, progress=progress)
            else:
                run = tu.online.resume(resume, **chosen, progress=progress)
    except tu.online.Interrupted as interruption:
        run, interrupted = interruption.run, True
    if out is not None and run.steps:
        io.write_log(out, run.transitions())
    if not as_json:
        _show(run, logdir)
    if interrupted:
        again = ["torchup", "explore", "--resume", str(run.logdir)]
        for flag in ("logdir", "device", "log_every", "out"):
            if (value := (chosen | {"out": out})[flag]) not in (None, _LOGDIR, "cpu"):
                again += [f"--{flag.replace('_', '-')}", str(value)]
        output.warn(f"Stopped after step {run.steps:,}. To go on: {shlex.join(again)}")
    if as_json:
        output.print_json(_summary(run) | {"interrupted": interrupted})
    if interrupted:
        raise typer.Exit(_INTERRUPTED)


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

    trials = run.agent.trials
    length = "1 step" if run.steps == 1 else f"{run.steps:,} steps"
    size = f"{trials:,} trials of {length}" if trials > 1 else length
    output.say(f"{run.agent_name} on {run.domain}: {size}")
    figures = {"Total reward": run.total_reward, "Regret": run.regret}
    if run.episode_return is not None and run.episodes is not None:
        episodes = round(float(run.episodes.double().mean()))
        count = "1 episode" if episodes == 1 else f"{episodes:,} episodes"
        figures[f"Mean return of {count}"] = run.episode_return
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
