"""torchup solve"""

from typing import Annotated

import typer

import torchup as tu
from torchup.cli import assessing, auditing, options, output
from torchup.cli.reading import LogSource, reads_log
from torchup.cli.solutions import Outputs, delivers_solution


@reads_log
@options.fits_model
@auditing.audits
@delivers_solution
def command(
    source: LogSource,
    flags: options.ModelFlags,
    checking: auditing.AuditFlags,
    outputs: Outputs,
    gamma: options.Gamma,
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
    method: options.Method = None,
    start: options.Start = None,
    max_iterations: Annotated[
        int | None, typer.Option("--max-iterations", help="The limit of the search's steps.")
    ] = None,
) -> None:
    """Find a policy, with its Q and σQ."""
    assessing.check_outputs(source, (), outputs.out, outputs.report)
    with assessing.noting_warnings() as warnings:
        data = assessing.model_with_rows(source, flags)
        with output.progress_bar("Solving") as progress:
            solution = tu.solve(
                data.model,
                gamma=gamma,
                xi=xi,
                method=method,
                scheme=scheme,
                start=options.start_distribution(start),
                max_iterations=max_iterations,
                progress=progress,
            )
        audit = checking.run(data.log, solution)
    outputs.deliver(solution, audit, source, f"ξ = {xi:g}", warnings)
