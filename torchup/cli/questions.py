"""The flags of evaluate, solve, compare, rank and budget, which say what is asked of a log."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from torchup.cli.options import Json, Seed


def _flag(explanation: str, metavar: str | None = None, **more: Any) -> Any:
    more.setdefault("rich_help_panel", "The question")
    return typer.Option(help=explanation, metavar=metavar, **more)


def _audit_flag(explanation: str, metavar: str) -> Any:
    return _flag(explanation, metavar, rich_help_panel="The audit")


def _switch(name: str, explanation: str, panel: str = "The question") -> Any:
    return typer.Option(name, help=explanation, rich_help_panel=panel)


@dataclass(frozen=True, kw_only=True)
class Question:
    seed: Seed = 0
    json: Json = False
    report: Annotated[Path | None, typer.Option(help="Write an HTML report.")] = None

    gamma: Annotated[
        float | None,
        _flag("The discount, from 0 to 1. At 1, episodes must end, or have a horizon."),
    ] = None
    horizon: Annotated[
        int | None,
        _flag("Count this many steps; 1 is one decision a row. --gamma is 1 unless given.", "H"),
    ] = None
    average: Annotated[bool, _switch("--average", "Measure the long-run reward a step.")] = False
    start: Annotated[
        list[str] | None,
        _flag(
            "The start state; repeat it for several. By default the episodes' first states, or "
            "the states as often as they occur.",
            "LABEL",
        ),
    ] = None
    method: Annotated[
        str | None,
        _flag("How σ is propagated: full (the default), autodiff, or the diagonal duipi.", "NAME"),
    ] = None
    action_names: Annotated[
        str | None, _flag("Names for numbered actions: 0=keep,1=replace.", "NAMES")
    ] = None

    otherwise: Annotated[
        str | None, _flag("What to do where a policy file says nothing.", "logged|ACTION")
    ] = None
    skip_unknown_states: Annotated[
        bool,
        _switch(
            "--skip-unknown-states", "Ignore a policy file's states that the log does not have."
        ),
    ] = False

    forbid: Annotated[
        list[str] | None,
        _flag("Never choose this: \"action == 'keep' and miles >= 9\".", "FORMULA"),
    ] = None
    min_count: Annotated[
        int | None, _flag("Choose only actions seen so often in their state or rule.", "N", min=0)
    ] = None
    depth: Annotated[
        int | None, _flag("Learn a tree with up to so many conditions a rule.", "D", min=0)
    ] = None
    limit: Annotated[
        list[str] | None,
        _flag('Give an action to at most this share: "treat<=20%".', "ACTION<=SHARE"),
    ] = None

    also: Annotated[
        list[str] | None,
        _flag("A further outcome, a formula, or a ratio: 'cost per sale'.", "COLUMN"),
    ] = None
    by: Annotated[
        str | None, _flag("Report each subgroup of this column or formula.", "COLUMN")
    ] = None

    features: Annotated[
        str | None,
        _flag("Columns of numbers or categories to learn from, in place of --state.", "COLUMNS"),
    ] = None
    learner: Annotated[
        str,
        _flag(
            "With --features: auto, which mixes several by their held-out error; or linear, "
            "kernel, boosting, forest or network.",
            "NAME",
        ),
    ] = "auto"

    memory: Annotated[
        str,
        _audit_flag(
            "How many past steps may matter beside the state: 0 if it is Markov, a number, all, "
            "or auto for what the log cannot rule out.",
            "STEPS",
        ),
    ] = "auto"
    randomised: Annotated[
        bool,
        _switch(
            "--randomised",
            "The actions were drawn with chances that depend on nothing.",
            "The audit",
        ),
    ] = False
    reward_range: Annotated[
        str | None, _audit_flag("The lowest and highest possible reward, seen or not.", "LOW,HIGH")
    ] = None
    no_audit: Annotated[
        bool, _switch("--no-audit", "Do not check the model against the log.", "The audit")
    ] = False
    ignore: Annotated[
        str | None,
        _audit_flag("Unused columns to pass over, such as results of the action.", "COLUMNS"),
    ] = None
