"""torchup evaluate"""

from dataclasses import replace
from typing import Annotated

import typer

from torchup.cli import output
from torchup.cli.solutions import Outputs, delivers_solution
from torchup.cli.study import Study, asks


@asks("stated", "extras", "inputs")
@delivers_solution
def command(
    study: Study,
    outputs: Outputs,
    policy: Annotated[
        str,
        typer.Option(
            "--policy",
            metavar="FILE|always=ACTION|logged",
            help="A file of a policy or of rules, one action for all, or the log's own policy.",
        ),
    ] = "logged",
) -> None:
    """The return, Q and σQ of a given policy."""
    study.check_outputs([policy], outputs.out, outputs.report)
    study.check_policy_file(outputs.out, learns=False)
    study, further = replace(study, seed=outputs.seed), study.extras.further()
    with study.noting_warnings(), output.progress_bar("Evaluating") as progress:
        given, evaluator = study.policy(policy), study.evaluator(progress)
        further.check(evaluator.given)
        solution = evaluator.evaluate(given)
        audit = study.audited(evaluator, solution)
        sides = further.results(evaluator, [given], study.standards)
    outputs.deliver(study, solution, audit, f"policy: {policy}", *sides)
