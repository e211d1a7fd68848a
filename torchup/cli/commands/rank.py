"""torchup rank"""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

import torchup as tu
from torchup.cli import options, output
from torchup.cli.asking import OF_LEARNING, OF_SIDE_RESULTS, asks
from torchup.errors import InputError

if TYPE_CHECKING:
    from torchup.cli.study import Study


@asks(without=OF_LEARNING + OF_SIDE_RESULTS)
def command(
    study: "Study",
    policy: Annotated[
        list[str],
        typer.Option(metavar="FILE|always=ACTION|logged", help="A policy; repeat it for each."),
    ],
    score: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="bound is J − ξσJ, quantile is Σ μ(V − ξσV), and return is J."
        ),
    ] = "bound",
    xi: Annotated[float, typer.Option(help="The weight of σ in the score.")] = 2.0,
    minimum: Annotated[
        float | None, typer.Option(help="The score that a policy needs to pass.")
    ] = None,
    own_logs: Annotated[
        bool,
        typer.Option("--own-logs", help="Assess the first policy on the first LOG, and so on."),
    ] = False,
    all_states: Annotated[
        bool, typer.Option("--all-states", help="Score by the mean over all states.")
    ] = False,
    out: options.Out = None,
) -> None:
    """Rank policies. With --minimum, exit with 0 if one passes and with 1 if none does."""
    from torchup.cli import rankings

    study.check_outputs(policy, out)
    if "learn" in policy:
        raise InputError(
            "rank takes policy files and logged. To learn one, use compare --new learn."
        )
    studies = [study] * len(policy)
    if own_logs:
        studies = [
            replace(study, source=replace(study.source, paths=[x])) for x in study.source.paths
        ]
    policies = _policies(policy, studies)
    logs = [each.data for each in studies] if own_logs else study.data
    asked = studies[0].setting | study.auditing
    asked |= {"score": score, "xi": xi, "minimum": minimum, "all_states": all_states}
    with output.progress_bar("Ranking") as progress:
        ranking = tu.rank(logs, policies, progress=progress, **asked)
    rankings.deliver(studies[0], ranking, policy, out)
    if ranking.best is None and minimum is not None:
        raise typer.Exit(1)


def _policies(given: list[str], studies: list["Study"]) -> dict[str, Any]:
    """By name. A policy that is assessed on several logs is named after each."""
    from torchup.inference.ranking import check_one_log_each

    check_one_log_each(len(studies), len(given))
    candidates = {}
    for policy, study in zip(given, studies, strict=True):
        alone = given.count(policy) == 1 or studies[0] is studies[-1]
        name = policy if alone else f"{policy} on {study.source.paths[0]}"
        if name in candidates:
            raise InputError(f"--policy {policy} is given twice for one log. Name each once.")
        candidates[name] = study.policy(policy)
    return candidates
