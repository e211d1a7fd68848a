"""torchup evaluate"""

from typing import Annotated

import typer

from torchup.cli.features import FeatureStudy, with_features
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
            metavar="FILE|logged",
            help="A file of a policy or of rules, or the policy that made the log.",
        ),
    ] = "logged",
) -> None:
    """The return, Q and σQ of a given policy."""
    study.check_outputs([policy], outputs.out, outputs.report)
    if isinstance(study := with_features(study, outputs.seed), FeatureStudy):
        return study.run(policy, outputs, f"policy: {policy}")
    with study.noting_warnings():
        given, further = study.policy(policy), study.extras.further()
        further.check(study.learner.log)
        solution = study.learner.evaluate(given, "new")
        audit = study.audited(solution)
        sides = further.results(study.learner, [given], 0.95, study.audit)
    outputs.deliver(study, solution, audit, f"policy: {policy}", *sides)
