"""The audit's flags, and how the commands show its outcome."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

import torchup as tu
from torchup.cli import output

if TYPE_CHECKING:
    from torchup.inference.measuring import AuditOptions

_PANEL = "The audit"


@dataclass(frozen=True)
class AuditFlags:
    no_audit: Annotated[
        bool,
        typer.Option(
            "--no-audit",
            help="Do not check the model against the episodes.",
            rich_help_panel=_PANEL,
        ),
    ] = False
    ignore: Annotated[
        str | None,
        typer.Option(
            "--ignore",
            metavar="COLUMNS",
            help="Unused columns that the audit passes over, such as results of the action.",
            rich_help_panel=_PANEL,
        ),
    ] = None

    def options(self) -> "AuditOptions":
        from torchup.inference.measuring import AuditOptions

        names = [name.strip() for name in (self.ignore or "").split(",")]
        return AuditOptions(not self.no_audit, [*filter(None, names)])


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
