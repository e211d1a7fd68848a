"""The audit's flags, and how the commands show its outcome."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any

import typer

import torchup as tu
from torchup.cli import output
from torchup.errors import InputError


def _flag(name: str, explanation: str, metavar: str | None = None) -> Any:
    return typer.Option(name, help=explanation, metavar=metavar, rich_help_panel="The audit")


@dataclass(frozen=True)
class AuditFlags:
    memory: Annotated[
        str,
        _flag(
            "--memory",
            "How many past steps may matter beside the state: 0 if it is Markov, a number, all, "
            "or auto for what the log cannot rule out.",
            "STEPS",
        ),
    ] = "auto"
    randomised: Annotated[
        bool, _flag("--randomised", "The actions were drawn with chances that depend on nothing.")
    ] = False
    reward_range: Annotated[
        str | None,
        _flag("--reward-range", "The lowest and highest possible reward, seen or not.", "LOW,HIGH"),
    ] = None
    no_audit: Annotated[bool, _flag("--no-audit", "Do not check the model against the log.")] = (
        False
    )
    ignore: Annotated[
        str | None,
        _flag("--ignore", "Unused columns to pass over, such as results of the action.", "COLUMNS"),
    ] = None

    def options(self) -> dict[str, Any]:
        """The keyword arguments of `compare` that say what an interval allows for."""
        names, memory = (self.ignore or "").split(","), self.memory.strip().lower()
        try:
            ends = self.reward_range and tuple(map(float, self.reward_range.split(",")))
        except ValueError as error:
            raise InputError(
                f"--reward-range takes LOW,HIGH; got {self.reward_range!r}."
            ) from error
        return {
            "audit": not self.no_audit,
            "ignore": [*filter(None, map(str.strip, names))],
            "memory": int(memory) if memory.isdecimal() else memory,
            "reward_range": ends,
        }


def estimate_json(estimate: "tu.Estimate", level: float = 0.95) -> dict[str, Any]:
    return {"value": estimate.value, "std": estimate.std, "interval": estimate.interval(level)}


def audit_json(audit: "tu.Audit", level: float = 0.95) -> dict[str, Any]:
    """The keys `units` and `audit`."""
    ladder = [
        {
            "memory": rung.memory,
            "estimate": estimate_json(rung.estimate, level),
            "effective_rows": rung.effective_rows,
            "supported": rung.supported,
            "chosen": rung is audit.rung,
        }
        for rung in audit.ladder
    ]
    return {
        "units": {"kind": audit.units.kind, "count": audit.units.count},
        "audit": {
            "passed": audit.passed,
            "supported": audit.supported,
            "sentence": audit.sentence,
            "assumes_markov": audit.assumes_markov,
            "model_estimate": estimate_json(audit.model_estimate, level),
            "checks": [asdict(check) for check in audit.checks],
            "ladder": ladder,
        },
    }


def show_audit(audit: "tu.Audit", *, of: str = "", said: str = "") -> None:
    """The outcome and the gravest failure, unless that has been `said`."""
    output.say(f"Audit{of}: {audit.sentence}")
    if audit.advice and audit.advice not in said:
        output.say(audit.advice)
