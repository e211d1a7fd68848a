"""torchup solve"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from torchup.cli import options, output
from torchup.cli.asking import OF_POLICY_FILES, OF_SIDE_RESULTS, asks
from torchup.errors import InputError

if TYPE_CHECKING:
    from torchup.cli.study import Study


@asks(without=OF_POLICY_FILES + OF_SIDE_RESULTS)
def command(
    study: "Study",
    xi: Annotated[
        float | None,
        typer.Option(
            help="The weight of σ: positive is cautious, negative explores. It is 0, but 1.5 with "
            "--features, --depth or --limit."
        ),
    ] = None,
    scheme: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="How to search: policy-iteration, mirror-ascent, safe, damped, deterministic or "
            "duipi-qm. By default it follows from --xi and --method.",
        ),
    ] = None,
    max_iterations: Annotated[
        int | None, typer.Option(help="The limit of the search's steps.")
    ] = None,
    out: options.SolutionOut = None,
    probes: options.Probes = None,
) -> None:
    """Find a policy, with its held-out return, Q and σQ."""
    from torchup.cli import solutions
    from torchup.inference.single import assess, held_out
    from torchup.inference.wishes import Wishes

    if study.has_features or study.depth is not None or study.limit:
        if scheme or max_iterations is not None:
            raise InputError(
                "--features, --depth and --limit search in their own way, without --scheme or "
                "--max-iterations."
            )
        return _learn(study, out, {} if xi is None else {"xi": xi})
    study.check_outputs((), out)
    search = {"scheme": scheme, "method": study.method, "max_iterations": max_iterations}
    with output.progress_bar("Solving") as progress:
        table = study.evaluator(progress)
        wishes = Wishes(xi or 0.0, progress=progress, search=search, **study.wishes)
        solution = table.solve(progress=progress, **wishes.of_solve, **search)
        audit = assess(table, solution, study.standards)
        fair = held_out(table, wishes, study.seed, study.standards)
    about = f"ξ = {wishes.xi:g}"
    solutions.deliver(study, solution, audit, about, out=out, probes=probes, held_out=fair)


def _learn(study: "Study", out: Path | None, options: dict[str, Any]) -> None:
    """It is compare --new learn, whose JSON here has a policy's own keys too."""
    from torchup.cli import comparisons, describing, solutions

    result = comparisons.compare_and_write(study, "learn", "logged", out, **options)
    own = solutions.policy_json(result.new, result.audit) if study.has_features else {}
    own["return"] = own["held_out_return"] = describing.estimate_json(result.new_return)
    comparisons.deliver(study, result, "learn", "logged", **own)
