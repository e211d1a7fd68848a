"""torchup compare"""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import typer

import torchup as tu
from torchup.cli import auditing, describing, options, output
from torchup.cli.learned import is_network_file, learned_json, show_learned, write_learned
from torchup.cli.side_results import show_side_results, side_json
from torchup.cli.study import Study, asks


@asks("stated", "limits", "extras", "inputs")
def command(
    study: Study,
    new: Annotated[
        str,
        typer.Option(
            "--new",
            metavar="FILE|always=ACTION|learn",
            help="A file of a policy or of rules, one action for all, or one to learn here.",
        ),
    ],
    old: Annotated[
        str,
        typer.Option(
            "--old",
            metavar="FILE|always=ACTION|logged",
            help="The same, or the policy that made the log.",
        ),
    ] = "logged",
    level: options.Level = 0.95,
    xi: options.LearningXi = 1.5,
    seed: options.Seed = 0,
    json: options.Json = False,
    out: Annotated[
        Path | None, typer.Option("--out", help="Write the new policy to a file.")
    ] = None,
    report: options.Report = None,
) -> None:
    """Is the new policy better than the old one?"""
    study = replace(study, seed=seed)
    result = run(study, new, old, out, report, xi=xi, level=level)
    deliver(study, result, new, old, {} if json else None)


def run(
    study: Study, new: str, old: str, out: Path | None, report: Path | None, **more: Any
) -> "tu.Comparison":
    """Compare, and write the files. `more` are further arguments of `tu.compare`."""
    from torchup.inference.wishes import USUAL_DEPTH

    study.check_outputs((new, old), out, report)
    study.check_policy_file(out, learns=new == "learn")
    if out is not None and study.has_features and not is_network_file(out):
        # Only a rule fits in a table.
        depth = USUAL_DEPTH if study.limits.depth is None else study.limits.depth
        study = replace(study, limits=replace(study.limits, depth=depth))
    with study.noting_warnings():
        result = study.compare(new, old, **more)
    if out is not None:
        write_learned(out, result, as_rule=study.limits.depth is not None)
    study.write_report(result, report, f"new: {new} · old: {old}")
    return result


def deliver(
    study: Study, result: "tu.Comparison", new: str, old: str, json: dict[str, Any] | None
) -> None:
    """As text; or as JSON, with these further keys."""
    reliance = describing.warn_of_reliance(result.new, result.old)
    cautions = [*result.doubts, *describing.reuse_notes(study, new, old)]
    if json is not None:
        asked = describing.question_json(study, result.new) | side_json(result.also, result.by)
        output.print_json(json | as_json(result) | asked | {"notes": reliance + cautions})
        return
    _show(study, result, new, old)
    for caution in cautions:
        output.say(caution)


def as_json(result: "tu.Comparison") -> dict[str, Any]:
    sides = {
        "new": (result.new_return, result.new_thin),
        "old": (result.old_return, result.old_thin),
    }
    return {
        "verdict": result.verdict,
        "reason": result.reason,
        "gain": auditing.estimate_json(result.gain, result.level),
        **auditing.audit_json(result.audit, result.level),
        "guards": [guard.name for guard in result.guards if guard.applies],
        "robustness": result.robustness and asdict(result.robustness),
        "level": result.level,
        "optimistic": result.optimistic,
        "split": result.split and asdict(result.split),
        "learned": learned_json(result),
    } | {
        side: {
            "return": auditing.estimate_json(value, result.level),
            "thin": describing.thin_json(thin),
        }
        for side, (value, thin) in sides.items()
    }


def _show(study: Study, result: "tu.Comparison", new: str, old: str) -> None:
    from torchup.inference.wording import figure

    exact, is_cost = study.is_exact, study.outcome.is_cost
    is_conditional = result.audit.assumes_markov and result.direction
    condition = ", if the state is Markov" if is_conditional else ""
    output.say(f"Verdict: {result.verdict}{condition}", bold=True)
    if not exact:
        output.say(result.reason)
    elif result.verdict == "cannot tell":
        output.say("The two policies are equally good.")
    output.say(describing.describe_audited(study, "Gain", result.audit, result.level))
    if not exact:
        auditing.show_audit(result.audit, said=result.reason)
    output.say()
    header = ["", "policy", "return"] + ["cost"] * is_cost
    thin_columns = ["on pairs never seen", "seen once"]
    thin_columns = [] if exact else ["outside the log"] if study.has_features else thin_columns
    header += thin_columns
    rows = [
        [side, name, figure(value, exact)]
        + [figure(study.outcome.amount(value), exact)] * is_cost
        + [f"{thin.never:.1%}", f"{thin.once:.1%}"][: len(thin_columns)]
        for side, name, value, thin in (
            ("new", new, result.new_return, result.new_thin),
            ("old", old, result.old_return, result.old_thin),
        )
    ]
    output.print_table(header, rows, right=header[2:])
    show_learned(result)
    show_side_results(result.also, result.by, study.extras.by, paired=True)
    output.say(f"\n{describing.describe_outcome(study, result.new)}")
    units = describing.describe_units(study, result.audit)
    output.say(f"{describing.describe_setting(result.new)} {units}")
    if not exact:
        output.say(describing.describe_learner(result.new))
