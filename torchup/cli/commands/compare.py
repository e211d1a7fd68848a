"""torchup compare"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

import torchup as tu
from torchup.cli import auditing, describing, options, output
from torchup.cli.features import with_features
from torchup.cli.side_results import show_side_results, side_json
from torchup.cli.study import Study, asks


@asks("stated", "limits", "extras", "inputs")
def command(
    study: Study,
    new: Annotated[
        str,
        typer.Option(
            "--new",
            metavar="FILE|learn",
            help="A file of a policy or of rules; or learn, on half of the log, for the rest to "
            "assess.",
        ),
    ],
    old: Annotated[
        str,
        typer.Option(
            "--old", metavar="FILE|logged", help="A policy file, or the policy that made the log."
        ),
    ] = "logged",
    level: options.Level = 0.95,
    xi: options.LearningXi = 1.5,
    seed: options.Seed = 0,
    json: options.Json = False,
    out: Annotated[
        Path | None, typer.Option("--out", help="Write the new policy, as it was assessed.")
    ] = None,
    report: options.Report = None,
) -> None:
    """Is the new policy better than the old one?"""
    study = with_features(study, seed)
    study.check_outputs((new, old), out, report)
    study.check_policy_file(out, learns=new == "learn")
    with study.noting_warnings():
        result = study.compare(new, old, xi=xi, seed=seed, level=level)
    if out is not None:
        study.write_policy(out, result)
    study.write_report(result, report, f"new: {new} · old: {old}")
    reliance = describing.warn_of_reliance(result.new, result.old)
    cautions = describing.reuse_notes(study, new, old)
    if json:
        asked = describing.question_json(study) | side_json(result.also, result.by)
        output.print_json(_as_json(result) | asked | {"notes": reliance + cautions})
        return
    _show(study, result, new, old)
    for caution in cautions:
        output.say(caution)


def _as_json(result: "tu.Comparison") -> dict[str, Any]:
    sides = {
        "new": (result.new_return, result.new_thin),
        "old": (result.old_return, result.old_thin),
    }
    return {
        "verdict": result.verdict,
        "reason": result.reason,
        "gain": auditing.estimate_json(result.gain, result.level),
        **auditing.audit_json(result.audit, result.level),
        "level": result.level,
        "optimistic": result.optimistic,
        "split": result.split and asdict(result.split),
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
    output.say(f"Verdict: {result.verdict}", bold=True)
    if not exact:
        output.say(result.reason)
    elif result.verdict == "cannot tell":
        output.say("The two policies are equally good.")
    output.say(describing.describe_audited(study, "Gain", result.audit, result.level))
    if not exact:
        auditing.show_audit(result.audit, said=result.reason)
    output.say()
    header = ["", "policy", "return"] + ["cost"] * is_cost
    header += ["on pairs never seen", "seen once"] * (not exact)
    rows = [
        [side, name, figure(value, exact)]
        + [figure(study.outcome.amount(value), exact)] * is_cost
        + [f"{thin.never:.1%}", f"{thin.once:.1%}"] * (not exact)
        for side, name, value, thin in (
            ("new", new, result.new_return, result.new_thin),
            ("old", old, result.old_return, result.old_thin),
        )
    ]
    output.print_table(header, rows, right=header[2:])
    show_side_results(result.also, result.by, study.extras.by, paired=True)
    output.say(f"\n{describing.describe_outcome(study, result.new)}")
    units = describing.describe_units(study, result.audit)
    output.say(f"{describing.describe_setting(result.new)} {units}")
    if result.split is not None:
        output.say(describing.describe_split(result.split))
