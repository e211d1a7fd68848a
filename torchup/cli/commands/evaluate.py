"""torchup evaluate"""

from typing import TYPE_CHECKING, Annotated

import typer

from torchup.cli import options, output
from torchup.cli.asking import OF_LEARNING, asks

if TYPE_CHECKING:
    from torchup.cli.study import Study


@asks(without=OF_LEARNING)
def command(
    study: "Study",
    policy: Annotated[
        str,
        typer.Option(
            metavar="FILE|always=ACTION|logged",
            help="A file of a policy or of rules, one action for all, or the log's own policy.",
        ),
    ] = "logged",
    out: options.SolutionOut = None,
    probes: options.Probes = None,
) -> None:
    """The return, Q and σQ of a given policy."""
    from torchup.cli import solutions
    from torchup.inference.side_results import by_outcome, by_subgroup, check_side_questions
    from torchup.inference.single import assess

    study.check_outputs([policy], out)
    study.check_without_learning(out)
    with output.progress_bar("Evaluating") as progress:
        stated, evaluator = study.policy(policy), study.evaluator(progress)
        check_side_questions(evaluator.given, study.outcomes, study.by)
        found = evaluator.evaluate(stated)
        audit = assess(evaluator, found, study.standards)
        also = by_outcome(evaluator, [stated], study.standards, study.outcomes)
        by = by_subgroup(evaluator, [stated], study.standards, study.by)
    about = f"policy: {policy}"
    solutions.deliver(study, found, audit, about, out=out, probes=probes, sides=(also, by))
