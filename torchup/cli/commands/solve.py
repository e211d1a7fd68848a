"""torchup solve"""

from dataclasses import replace
from typing import Annotated, Any

import typer

import torchup as tu
from torchup.cli import output
from torchup.cli.commands import compare
from torchup.cli.solutions import Outputs, delivers_solution, fit_json
from torchup.cli.study import Study, asks
from torchup.errors import InputError, TorchupError


@asks("limits", "inputs")
@delivers_solution
def command(
    study: Study,
    outputs: Outputs,
    xi: Annotated[
        float | None,
        typer.Option(
            "--xi",
            help="The weight of σ: positive is cautious, negative explores. It is 0, but 1.5 with "
            "--features, --depth or --limit.",
        ),
    ] = None,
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
    """Find a policy, with its held-out return, Q and σQ."""
    study, limits = replace(study, seed=outputs.seed), study.limits
    search = {"scheme": scheme, "method": study.goal.method, "max_iterations": max_iterations}
    if study.has_features:
        study.check_no_table_flags(**search)
    if study.has_features or limits.depth is not None or limits.limit:
        if scheme or max_iterations:
            raise InputError("--depth and --limit search in their own way, without --scheme.")
        return _learn(study, outputs, {} if xi is None else {"xi": xi})
    study.check_outputs((), outputs.out, outputs.report)
    asked: dict[str, Any] = {"xi": xi or 0.0, "min_count": limits.min_count}
    asked["forbid"] = limits.options()["forbid"]
    with study.noting_warnings(), output.progress_bar("Solving") as progress:
        table: Any = study.evaluator(progress)
        solution = table.solve(progress=progress, **asked, **search)
        audit = study.audited(table, solution)
        held_out = _held_out(study, table, {"search": search, "progress": progress, **asked})
    outputs.deliver(study, solution, audit, f"ξ = {asked['xi']:g}", {}, {}, held_out)


def _learn(study: Study, outputs: Outputs, options: dict[str, Any]) -> None:
    """It is compare --new learn, whose JSON here has a policy's own keys too."""
    result = compare.run(study, "learn", "logged", outputs.out, outputs.report, **options)
    own = fit_json(result.new, result.audit) if isinstance(result.new, tu.Fit) else {}
    own["return"] = own["held_out_return"] = compare.as_json(result)["new"]["return"]
    compare.deliver(study, result, "learn", "logged", own if outputs.json else None)


def _held_out(study: Study, table: Any, wishes: dict[str, Any]) -> "tuple[Any, tu.Audit] | None":
    """The same search on four folds, judged on the fifth. That takes rows, and all in memory."""
    from torchup.inference.learning import learn
    from torchup.inference.measuring import measure
    from torchup.inference.wishes import Wishes

    if table.log is None or len(rows := table.log.sample()) < len(table.log):
        return None
    table = replace(table, log=rows, problem=table.problem | {"method": "full"})
    try:
        learning, judging = learn(
            table, Wishes(**wishes), seed=study.seed, standards=study.standards
        )
        found = judging.evaluate(learning)
    except TorchupError:  # A part of the log may be too short to solve.
        return None
    return found, measure(judging.log, [found], study.standards).audit
