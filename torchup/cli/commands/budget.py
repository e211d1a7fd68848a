"""torchup budget"""

from dataclasses import replace
from typing import Annotated, Any

import typer

import torchup as tu
from torchup.cli import auditing, describing, options, output
from torchup.cli.study import Study, asks
from torchup.errors import InputError

_KEEP_LOGGED = (
    "Observations gathered as advised would change what logged means. Keep that policy first: "
    "torchup evaluate LOG --policy logged --out FILE"
)


@asks("stated", "limits")
def command(
    study: Study,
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
        str | None,
        typer.Option("--old", metavar="FILE|logged", help="Plan for the gain over this policy."),
    ] = None,
    observations: Annotated[
        int, typer.Option("--observations", min=0, help="How many more observations to plan.")
    ] = 0,
    top: Annotated[
        int, typer.Option("--top", min=1, help="How many pairs to print; --out has them all.")
    ] = 10,
    xi: options.LearningXi = 1.5,
    seed: options.Seed = 0,
    json: options.Json = False,
    out: options.Out = None,
    report: options.Report = None,
) -> None:
    """Which state-action pairs make a return or a gain uncertain, and what to observe next."""
    study.check_outputs((policy, old or "logged"), out, report)
    if policy == "learn" and old is None:
        raise InputError("learn is assessed against another policy. Add --old logged.")
    study.check_limits(policy)
    subject: Any
    with study.noting_warnings():
        if study.is_exact:
            raise InputError("This model is given, so it has no uncertainty to budget. Give a log.")
        if old is None:
            evaluator = study.evaluator()
            subject = evaluator.evaluate(study.policy(policy))
            audit, policies, split = study.audited(evaluator, subject), [subject], None
        else:
            subject = replace(study, seed=seed).compare(policy, old, xi=xi)
            audit, policies, split = subject.audit, [subject.new, subject.old], subject.split
        plan = tu.budget(subject, observations=observations)
    if out is not None:
        from torchup.io import write_table

        write_table(out, plan.table())
    about = f"policy: {policy}" if old is None else f"new: {policy} · old: {old}"
    study.write_report(plan, report, about, audit=audit)
    lead, reliance = policies[0], describing.warn_of_reliance(*policies)
    quantity, table = "return" if old is None else "gain", plan.table(top=top)
    pairs = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
    cautions = describing.reuse_notes(study, policy, old or "logged")
    cautions += [_KEEP_LOGGED] * (observations > 0 and "logged" in (policy, old))
    if remark := plan.limit(audit.estimate):
        cautions.insert(0, remark)
    if split is not None:
        from torchup.inference.wording import split_text

        cautions.insert(0, split_text(split))
    if json:
        output.print_json(
            {
                quantity: auditing.estimate_json(audit.estimate),
                **auditing.audit_json(audit),
                "std_before": plan.estimate.std,
                "thin": describing.thin_json(lead.thin),
                "observations": observations,
                "std_after": plan.std_after,
                "std_after_logging": plan.std_after_logging,
                "logged_variance": plan.logged_variance,
                **describing.question_json(study, lead),
                "notes": reliance + cautions,
                "pairs": pairs,
            }
        )
        return
    output.say(describing.describe_audited(study, quantity.capitalize(), audit), bold=True)
    auditing.show_audit(audit)
    output.say(describing.describe_outcome(study, lead))
    thin = lead.thin
    output.say(f"{describing.describe_setting(lead)} {audit.units.sentence}")
    output.say(f"On pairs never seen: {thin.never:.1%} of the occupancy; once: {thin.once:.1%}.\n")
    _show(plan, pairs)
    for caution in cautions:
        output.say(caution)


def _show(plan: "tu.Budget", pairs: list[dict[str, Any]]) -> None:
    from torchup.data.estimate import rounded
    from torchup.data.labels import label_text
    from torchup.inference.wording import heading

    if not pairs and not plan.logged_variance > 0:
        output.say("No pair adds any variance, so there is nothing to plan.")
        return
    states, actions = plan.model.states, plan.model.actions
    header = [heading(states, "state"), heading(actions, "action"), "seen", "of the variance"]
    header += ["observe"] * (plan.observations > 0)
    rows = [
        [
            *(label_text(pair["state"]), actions.text(actions.index(pair["action"]))),
            *(f"{pair['visits']:,}", f"{pair['share']:.1%}", f"{pair['extra']:,}"),
        ][: len(header)]
        for pair in pairs
    ]
    output.print_table(header, rows, right=header[2:])
    output.say()
    if (others := int((plan.variance > 0).sum()) - len(pairs)) > 0:
        share = float(plan.share.sum()) - sum(pair["share"] for pair in pairs)
        extra = int(plan.extra.sum()) - sum(pair["extra"] for pair in pairs)
        advice = f" and {extra:,} of the observations" if plan.observations else ""
        output.say(
            f"Pairs not shown: {others:,}, with {share:.1%} of the variance{advice}. "
            "--out lists them."
        )
    if plan.logged_variance > 0:
        share = float(plan.logged_variance / plan.estimate.std**2)
        output.say(f"Not knowing the logged policy exactly makes up {share:.1%}.")
    if not plan.observations:
        output.say("Add --observations N to plan where N more should go.")
        return
    after, logging = (rounded(float(s), float(s)) for s in (plan.std_after, plan.std_after_logging))
    output.say(
        f"With {plan.observations:,} more, expect σ = {after} if the observations are spread "
        f"like this, and {logging} if they are spread like the log."
    )
