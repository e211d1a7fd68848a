"""How budget writes and shows a plan."""

from pathlib import Path

import torchup as tu
from torchup.cli import describing, output
from torchup.cli.study import Study
from torchup.inference.wording import sigma, split_text
from torchup.io.writing import write_table
from torchup.report import listings

_KEEP_LOGGED = (
    "Observations gathered as advised would change what logged means. Keep that policy first: "
    "torchup evaluate LOG --policy logged --out FILE"
)


def deliver(
    study: Study, plan: tu.Budget, audit: tu.Audit, stated: list[str], top: int, out: Path | None
) -> None:
    if out is not None:
        write_table(out, plan.table())
    if isinstance(subject := plan.subject, tu.Comparison):
        quantity, about = "gain", f"new: {stated[0]} · old: {stated[1]}"
        policies = [subject.new, subject.old]
        notes = [split_text(subject.split)] if subject.split else []
    else:
        quantity, about, policies, notes = "return", f"policy: {stated[0]}", [subject], []
    study.write_report(plan, about, audit=audit)
    notes += [*filter(None, [plan.limit(audit.estimate)]), *describing.reuse_notes(study, *stated)]
    if plan.observations and "logged" in stated:
        notes.append(_KEEP_LOGGED)
    forecast = "observations", "std_after", "std_after_logging", "logged_variance"
    keys = {
        quantity: describing.estimate_json(audit.estimate),
        **describing.audit_json(audit),
        **describing.thin_json(policies[0]),
        "std_before": plan.estimate.std,
        **{name: getattr(plan, name) for name in forecast},
        "pairs": describing.records(plan.table(top=top)),
    }

    def show() -> None:
        thin = policies[0].thin
        output.say(describing.describe_audited(study, quantity.capitalize(), audit), bold=True)
        describing.show_audit(study, audit)
        describing.show_criterion(study, policies[:1], audit.units.sentence)
        output.say(
            f"On pairs never seen: {thin.never:.1%} of the occupancy; once: {thin.once:.1%}."
        )
        _show_advice(plan, top)

    describing.deliver(study, policies, keys, show, notes)


def _show_advice(plan: tu.Budget, top: int) -> None:
    if not (listing := listings.pairs(plan, top)).rows and not plan.logged_variance > 0:
        return output.say("\nNo pair adds any variance, so there is nothing to plan.")
    describing.show_listing(listing._replace(notes=["", *listing.notes]))
    if not plan.observations:
        return output.say("Add --observations N to plan where N more should go.")
    output.say(
        f"With {plan.observations:,} more, expect σ = {sigma(plan.std_after)} if the observations "
        f"are spread like this, and {sigma(plan.std_after_logging)} if they are spread like the "
        "log."
    )
