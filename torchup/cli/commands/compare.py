"""torchup compare"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from torchup.cli import options
from torchup.cli.asking import asks

if TYPE_CHECKING:
    from torchup.cli.study import Study


@asks()
def command(
    study: "Study",
    new: Annotated[
        str,
        typer.Option(
            metavar="FILE|always=ACTION|learn",
            help="A file of a policy or of rules, one action for all, or one to learn here.",
        ),
    ],
    old: Annotated[
        str,
        typer.Option(
            metavar="FILE|always=ACTION|logged", help="The same, or the policy that made the log."
        ),
    ] = "logged",
    level: Annotated[float, typer.Option(help="The probability that an interval holds.")] = 0.95,
    xi: options.LearningXi = 1.5,
    out: Annotated[Path | None, typer.Option(help="Write the new policy to a file.")] = None,
) -> None:
    """Is the new policy better than the old one?"""
    from torchup.cli import comparisons

    result = comparisons.compare_and_write(study, new, old, out, xi=xi, level=level)
    comparisons.deliver(study, result, new, old)
