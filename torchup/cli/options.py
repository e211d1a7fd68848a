"""The flags that commands share, declared once."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import torchup as tu
from torchup.cli.flag_groups import flag_group
from torchup.errors import InputError, check_choice

if TYPE_CHECKING:
    from torchup.cli.reading import LogSource
    from torchup.models.table import Estimator

LearningXi = Annotated[float, typer.Option("--xi", help="For learn: the caution, in σ.")]
Seed = Annotated[
    int, typer.Option("--seed", min=0, max=2**31 - 1, help="Seed of the random numbers.")
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Out = Annotated[
    Path | None, typer.Option("--out", help="Write the table to a .csv, .csv.gz or .parquet file.")
]
SolutionOut = Annotated[
    Path | None, typer.Option(help="Write the policy, or the table of its Q and σQ, to a file.")
]
Probes = Annotated[
    int | None,
    typer.Option(
        min=2, help="Where a model is too large for exact σQ, estimate it for --out and --json."
    ),
]


def _model_flag(explanation: str, metavar: str | None = None) -> Any:
    return typer.Option(help=explanation, metavar=metavar, rich_help_panel="Model")


@dataclass(frozen=True)
class ModelFlags:
    """How a log becomes a model. A saved model keeps its own choices unless a flag is given."""

    alpha: Annotated[
        float | None, _model_flag("Use the Dirichlet estimator, with this prior count an outcome.")
    ] = None
    reward_max: Annotated[
        float | None,
        _model_flag(
            "With --alpha: σ of a reward seen at most once. By default the largest absolute one."
        ),
    ] = None
    dead_ends: Annotated[
        str | None,
        _model_flag(
            "States seen only as successors are unknown (the default) or terminal.",
            "unknown|terminal",
        ),
    ] = None
    available: Annotated[
        str | None,
        _model_flag(
            "The actions that a learned policy may choose: those tried in the state (the "
            "default), or all (the default with --alpha).",
            "tried|all",
        ),
    ] = None
    device: Annotated[str, _model_flag("cpu, cuda or cuda:N.", "NAME")] = "cpu"
    dtype: Annotated[str, _model_flag("The precision.", "float64|float32")] = "float64"

    def estimator(self, source: "LogSource | None" = None) -> "Estimator | None":
        if self.alpha is not None:
            return tu.Dirichlet(self.alpha, self.reward_max)
        if self.reward_max is not None:
            raise InputError("--reward-max belongs to the Dirichlet estimator. Add --alpha.")
        return source.estimator if source else None

    def options(self, source: "LogSource | None" = None) -> dict[str, Any]:
        """The keyword arguments of `estimate`."""
        import torch

        from torchup.models.arguments import as_device

        check_choice("dtype", self.dtype, ("float64", "float32"))
        return {
            "estimator": self.estimator(source),
            "dead_ends": self.dead_ends or (source.dead_ends if source else None),
            "available": self.available or (source.available if source else None),
            "device": as_device(self.device),
            "dtype": getattr(torch, self.dtype),
        }

    def model(self, source: "LogSource") -> "tu.Model":
        options = self.options(source)
        return tu.estimate(source.statistics(), **options)


fits_model = flag_group("flags", ModelFlags)
