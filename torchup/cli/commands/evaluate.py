"""torchup evaluate"""

from typing import Annotated

import typer

import torchup as tu
from torchup.cli import assessing, auditing, options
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
    policy: Annotated[
        str,
        typer.Option(
            "--policy",
            metavar="FILE|logged",
            help="A policy file, or the policy that made the log.",
        ),
    ],
    gamma: options.Gamma,
    method: options.Method = None,
    start: options.Start = None,
) -> None:
    """The return, Q and σQ of a given policy."""
    assessing.check_outputs(source, [policy], outputs.out, outputs.report)
    with assessing.noting_warnings() as warnings:
        given = assessing.read_policy(source, policy)
        data = assessing.model_with_rows(source, flags)
        solution = tu.evaluate(
            data.model,
            given,
            gamma=gamma,
            method=method or "full",
            start=options.start_distribution(start),
        )
        audit = checking.run(data.log, solution)
    outputs.deliver(solution, audit, source, f"policy: {policy}", warnings)
