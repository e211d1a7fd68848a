"""torchup compare"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

import torchup as tu
from torchup.cli import assessing, auditing, options, output
from torchup.cli.reading import LogSource, reads_log


@reads_log
@options.fits_model
@auditing.audits
def command(
    source: LogSource,
    flags: options.ModelFlags,
    checking: auditing.AuditFlags,
    new: Annotated[
        str,
        typer.Option(
            "--new",
            metavar="FILE|learn",
            help="A policy file, or learn: learn on half of the log and assess on the rest.",
        ),
    ],
    old: Annotated[
        str,
        typer.Option(
            "--old", metavar="FILE|logged", help="A policy file, or the policy that made the log."
        ),
    ],
    gamma: options.Gamma,
    level: assessing.Level = 0.95,
    xi: assessing.LearningXi = 1.5,
    seed: options.Seed = 0,
    method: options.Method = None,
    start: options.Start = None,
    json: options.Json = False,
    out: Annotated[
        Path | None, typer.Option("--out", help="Write the new policy, as it was assessed.")
    ] = None,
    report: options.Report = None,
) -> None:
    """Is the new policy better than the old one?"""
    assessing.check_outputs(source, (new, old), out, report)
    with assessing.noting_warnings() as notes:
        result = assessing.run_comparison(
            *(source, flags, new, old),
            gamma=gamma,
            start=options.start_distribution(start),
            method=method or "full",
            level=level,
            xi=xi,
            seed=seed,
            **checking.options(),
        )
    if out is not None:
        tu.write_policy(out, result.policy_by_label())
    assessing.write_report(result, report, source, f"new: {new} · old: {old}", notes)
    cautions = assessing.reuse_notes(new, old)
    if json:
        output.print_json(_as_json(result) | {"notes": cautions})
        return
    _show(result, new, old)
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
            "thin": assessing.thin_json(thin),
        }
        for side, (value, thin) in sides.items()
    }


def _show(result: "tu.Comparison", new: str, old: str) -> None:
    output.say(f"Verdict: {result.verdict}", bold=True)
    output.say(result.reason)
    output.say(assessing.describe_audited("Gain", result.audit, result.level))
    auditing.show_audit(result.audit, said=result.reason)
    output.say()
    header = ("", "policy", "return", "on pairs never seen", "seen once")
    rows = [
        (side, name, value, f"{thin.never:.1%}", f"{thin.once:.1%}")
        for side, name, value, thin in (
            ("new", new, result.new_return, result.new_thin),
            ("old", old, result.old_return, result.old_thin),
        )
    ]
    output.print_table(header, rows, right=header[2:])
    output.say(f"\n{assessing.describe_setting(result.new)} {result.units.sentence}")
    if result.split is not None:
        output.say(assessing.describe_split(result.split))
