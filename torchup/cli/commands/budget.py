"""torchup budget"""

from typing import TYPE_CHECKING, Annotated

import typer

import torchup as tu
from torchup.cli import options
from torchup.cli.asking import OF_FEATURES, OF_SIDE_RESULTS, asks
from torchup.errors import InputError

if TYPE_CHECKING:
    from torchup.cli.study import Study


@asks(without=OF_SIDE_RESULTS + OF_FEATURES)
def command(
    study: "Study",
    policy: Annotated[
        str,
        typer.Option(
            "--policy",
            "--new",
            metavar="FILE|logged|learn",
            help="The policy whose return, or gain over --old, is to become more certain.",
        ),
    ],
    old: Annotated[
        str | None, typer.Option(metavar="FILE|logged", help="Plan for the gain over this policy.")
    ] = None,
    observations: Annotated[
        int, typer.Option(min=0, help="How many more observations to plan.")
    ] = 0,
    top: Annotated[
        int, typer.Option(min=1, help="How many pairs to print; --out has them all.")
    ] = 10,
    xi: options.LearningXi = 1.5,
    out: options.Out = None,
) -> None:
    """Which state-action pairs make a return or a gain uncertain, and what to observe next."""
    from torchup.cli import budgets
    from torchup.inference.single import assess

    stated = [policy] if old is None else [policy, old]
    study.check_outputs(stated, out)
    if policy != "learn":
        study.check_without_learning()
    elif old is None:
        raise InputError("learn is assessed against another policy. Add --old logged.")
    if study.is_exact:
        raise InputError("This model is given, so it has no uncertainty to budget. Give a log.")
    if old is None:
        evaluator = study.evaluator()
        subject = evaluator.evaluate(study.policy(policy))
        audit = assess(evaluator, subject, study.standards)
    else:
        subject = study.compare(policy, old, xi=xi)
        audit = subject.audit
    budgets.deliver(study, tu.budget(subject, observations=observations), audit, stated, top, out)
