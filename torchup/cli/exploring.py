"""The flags that explore and sweep share. A new setting of an agent needs one line here."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

INTERRUPTED = 130
AGENT_NAMES = "auto (the default), full, duipi, duipi-qm, r-max, mbie-eb, psrl, ube or neural"
# The type of each setting, and what it does.
SETTINGS: dict[str, tuple[type, str]] = {
    "xi": (float, "For full, duipi, duipi-qm, neural: the weight of σQ. Negative explores."),
    "alpha": (float, "For the first three: the paper's estimator, with this prior count."),
    "method": (str, "For full: how σQ is computed, full or autodiff."),
    "beta": (float, "For mbie-eb and ube: the bonus."),
    "known_after": (int, "For r-max: the visits that make a pair known."),
    "learning_rate": (float, "For neural: that of its network."),
    "cells": (int, "For neural: more cells search more finely."),
    "gamma": (float, "The discount, below 1. By default the domain's."),
    "replan_every": (int, "The steps between two plans."),
    "sweeps": (int, "The Bellman sweeps of one plan."),
    "dtype": (str, "float64 (the default for tables) or float32."),
    "steps": (int, "The length of each trial; 5,000 by default."),
    "trials": (int, "Independent trials to run together; 1 by default."),
}

Device = Annotated[str, typer.Option("--device", metavar="NAME", help="cpu, cuda or cuda:N.")]
RewardBounds = Annotated[
    tuple[float, float] | None,
    typer.Option(
        metavar="LOW HIGH", help="The range of one step's reward. By default the domain's."
    ),
]


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def setting(name: str, explanation: str, metavar: str | None = None) -> Any:
    return typer.Option(flag(name), help=explanation, metavar=metavar, rich_help_panel="Settings")


def setting_flags(*, lists: bool) -> Callable[..., dict[str, Any]]:
    """A group for `flag_group`: the `SETTINGS` that are given, as values or as texts of `lists`."""

    def given(**values: Any) -> dict[str, Any]:
        return {name: value for name, value in values.items() if value is not None}

    parameters = []
    for name, (kind, explanation) in SETTINGS.items():
        taken: Any = list[str] if lists else kind
        option = Annotated[taken | None, setting(name, explanation, "LIST" if lists else None)]
        parameters.append(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option)
        )
    vars(given)["__signature__"] = inspect.Signature(parameters)
    return given
