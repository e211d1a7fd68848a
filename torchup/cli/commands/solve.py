"""torchup solve"""

from dataclasses import replace
from typing import Annotated, Any

import typer

from torchup.cli import output
from torchup.cli.solutions import Outputs, delivers_solution
from torchup.cli.study import Study, asks


@asks("limits", "inputs")
@delivers_solution
def command(
    study: Study,
    outputs: Outputs,
    xi: Annotated[
        float,
        typer.Option("--xi", help="The weight of σ: positive is cautious, negative explores."),
    ] = 0.0,
    scheme: Annotated[
        str | None,
        typer.Option(
            "--scheme",
            metavar="NAME",
            help="How to search: policy-iteration, mirror-ascent, safe, damped, deterministic or "
            "duipi-qm. By default it follows from --xi and --method.",
        ),
    ] = None,
    max_iterations: Annotated[
        int | None, typer.Option("--max-iterations", help="The limit of the search's steps.")
    ] = None,
) -> None:
    """Find a policy, with its Q and σQ."""
    study.check_outputs((), outputs.out, outputs.report)
    search = {"scheme": scheme, "method": study.goal.method, "max_iterations": max_iterations}
    from torchup.learners.table import Table

    study = replace(study, seed=outputs.seed)
    if study.has_features:
        study.check_no_table_flags(**search)
    with study.noting_warnings(), output.progress_bar("Solving") as progress:
        evaluator = study.evaluator(progress)
        if isinstance(evaluator, Table):
            solution: Any = evaluator.solve(
                xi=xi, progress=progress, **search, **study.limits.options()
            )
        else:
            solution = evaluator.greedy()
        audit = study.audited(evaluator, solution)
    outputs.deliver(study, solution, audit, f"ξ = {xi:g}", {}, {})
