"""How solve and evaluate write and show one policy."""

from pathlib import Path
from typing import Any

from torch import Tensor

import torchup as tu
from torchup.cli import describing, output
from torchup.cli.describing import describe_audited, estimate_json
from torchup.cli.study import Study
from torchup.data.estimate import rounded
from torchup.data.streamed import StreamedLog
from torchup.inference.wording import heading
from torchup.io.writing import named_parts, with_record, write_table
from torchup.planning.mappings import never_acted_in
from torchup.report.listings import Results

_MOST_ROWS = 60
# Past the size limit of exact σQ, every row that is shown costs a solve.
_MOST_SOLVED_ROWS = 12

_OPTIMISTIC = (
    "The same data chose this policy, so its return on them and its Q are optimistic. To learn "
    "whether a policy is better, run: torchup compare LOG --new learn --old logged"
)
_MODIFIED_Q = "DUIPI-QM's Q includes −ξσ, so it is not an expected return. The return is one."


def deliver(
    study: Study,
    policy: tu.Solution | tu.Fit,
    audit: tu.Audit,
    about: str,
    *,
    out: Path | None,
    probes: int | None,
    sides: tuple[Results, Results] = ({}, {}),
    held_out: tuple[Any, tu.Audit] | None = None,
) -> None:
    """Write the files first, so that a failure there is the only thing printed.

    `held_out` is a policy that was found here, as rows that did not choose it assess it.
    """
    keys, probe_error = policy_json(policy, audit) | describing.side_json(*sides), None
    if isinstance(policy, tu.Solution) and (study.json or out):
        table, probe_error = _table(policy, probes, study.seed)
        keys |= {"pairs": describing.records(table), "q_std_error": probe_error}
        if out is not None:
            record = policy.record(study.data if isinstance(study.data, StreamedLog) else None)
            named = named_parts(table["state"], policy.model.states.columns)
            step = {name: table[name] for name in table.keys() & {"step"}}
            write_table(out, with_record(step | named | table, record))
    shown, checked = held_out or (policy, audit)
    study.write_report(shown, about, audit=checked, also=sides[0], by=sides[1])
    if policy.optimistic:
        keys["return"]["interval"] = None
        keys["held_out_return"] = held_out and estimate_json(checked.estimate)
    remarks = {
        _OPTIMISTIC: policy.optimistic,
        describing.IF_LEARNED_HERE: not (policy.optimistic or policy.logged or study.is_exact),
        _MODIFIED_Q: isinstance(policy, tu.Solution) and not policy.q_is_return,
    }
    notes = [note for note, applies in remarks.items() if applies]

    def show() -> None:
        if held_out:
            output.say(describe_audited(study, "Held-out return", checked), bold=True)
        _show(study, policy, audit, sides)
        if probe_error is not None:
            output.say(f"The σQ in {out} is from probes, with an error of {probe_error:.0%}.")
        if notes:
            output.say()

    describing.deliver(study, [policy], keys, show, notes)


def policy_json(policy: tu.Solution | tu.Fit, audit: tu.Audit) -> dict[str, Any]:
    keys = {"return": estimate_json(audit.estimate), **describing.audit_json(audit)}
    keys |= describing.thin_json(policy)
    if isinstance(policy, tu.Solution):
        names = ["start_std", "method", "xi", "scheme", "q_is_return"]
    else:
        names = ["correction", "effective_rows"]
        keys["features"] = [*policy.log.features]
        keys["cautions"] = [caution._asdict() for caution in policy.cautions]
    return keys | {name: getattr(policy, name) for name in ("gamma", "optimistic", *names)}


def _show(
    study: Study, policy: tu.Solution | tu.Fit, audit: tu.Audit, sides: tuple[Results, Results]
) -> None:
    if policy.optimistic:
        output.say(f"Return on the log that chose it: {audit.estimate} (optimistic)")
    else:
        output.say(describe_audited(study, "Return", audit), bold=True)
    describing.show_audit(study, audit)
    if isinstance(policy, tu.Fit):
        corrects = f" The log corrects its return by {policy.correction:+.3g}, with the weight of"
        corrects += f" {policy.effective_rows:,.0f} rows."
        describing.show_setting(study, [policy], [audit], corrects)
        return describing.show_side_results(*sides, paired=False)
    visits, thin = policy.model.visits, policy.thin
    chosen = f"ξ = {policy.xi:g} by {policy.scheme}. " if policy.scheme else ""
    how = "" if visits is None else f"{chosen}Learner: a table. Method: {policy.method}."
    describing.show_criterion(study, [policy], how)
    if visits is not None:
        output.say(
            f"Data: {visits.sum():,.0f} transitions. Of the policy's steps, "
            f"{thin.never:.1%} are on pairs never seen and {thin.once:.1%} on pairs seen once."
        )
    output.say(describing.describe_units(study, [audit]))
    describing.show_side_results(*sides, paired=False)
    output.say()
    if audit.failures:
        output.say("Q and σQ are the model's own. The audit does not correct them.")
    _show_q(policy)


def _table(
    solution: tu.Solution, probes: int | None, seed: int
) -> tuple[dict[str, Any], float | None]:
    """The columns for all pairs of interest, and the relative error of a probed σQ."""
    model, pairs = solution.model, _pairs_of_interest(solution)
    q_std, error = (None, None) if model.visits is None else _q_std(solution, probes, seed)
    *step, state, action = pairs.nonzero().T.tolist()
    figures = {"probability": solution.policy, "q": solution.q, "q_std": q_std}
    table = dict(zip(["step"], step, strict=False)) | {
        "state": [model.states[i] for i in state],
        "action": [model.actions[i] for i in action],
    }
    return table | {k: v[pairs].tolist() for k, v in figures.items() if v is not None}, error


def _q_std(
    solution: tu.Solution, probes: int | None, seed: int
) -> tuple[Tensor | None, float | None]:
    if solution.has_exact_std:
        return solution.q_std, None
    if probes is not None:
        probed = solution.probe_std(probes=probes, seed=seed)
        return probed.q_std, float(probed.q_error)
    if solution.horizon is None:
        output.warn("The model is too large for exact σQ in every state. Add --probes 16.")
    else:
        output.warn("The model is too large for σQ at every step, so the table has none.")
    return None, None


def _pairs_of_interest(solution: tu.Solution) -> Tensor:
    """What the policy takes or could take in the states that were acted in, shaped like Q."""
    acted_in = ~never_acted_in(solution.model)[:, None]
    return acted_in & (solution.model.available | (solution.policy > 0))


def _show_q(whole: tu.Solution) -> None:
    """Q ± σQ by label: all of it if it is short, else the states that the policy visits most."""
    solution = whole.at_step(0)
    model, pairs, visits = solution.model, _pairs_of_interest(solution), solution.model.visits
    sizes = pairs.sum(-1)
    states, cheap = sizes.nonzero()[:, 0], visits is None or solution.has_exact_std
    total, most = len(states), _MOST_ROWS if cheap else _MOST_SOLVED_ROWS
    if sizes.sum() > most:
        states = states[solution.occupancy().sum(-1)[states].argsort(descending=True, stable=True)]
        states = states[: max(1, int((sizes[states].cumsum(0) <= most).sum()))]
    if visits is None:
        q_std = 0 * solution.q[states]
    elif len(states) == total and cheap:
        q_std = solution.q_std[states]
    else:
        q_std = solution.q_at([model.states[i] for i in states.tolist()]).std
    # A relative value of 0 comes out as a rounding error.
    q, rows = solution.q * (solution.q.abs() > 1e-13 * solution.v.abs().max()), []
    for state, stds in zip(states.tolist(), q_std.tolist(), strict=True):
        for action in pairs[state].nonzero()[:, 0].tolist():
            share, std = float(solution.policy[state, action]), stds[action]
            row = [model.states.text(state), model.actions.text(action)]
            row += [f"{share:.3f}" if share else "", rounded(float(q[state, action]), std)]
            if visits is not None:
                row += [rounded(std, std), f"{int(visits[state, action]):,}"]
            rows.append(row)
    header = [heading(model.states, "state"), heading(model.actions, "action"), "probability", "Q"]
    header += [] if visits is None else ["σQ", "seen"]
    output.print_table(header, rows, right=header[2:])
    if len(states) < total:
        output.say(f"The {len(states)} most visited of {total:,} states. --out writes them all.")
    if whole.horizon is not None and whole.horizon > 1:
        changes = ", and the policy changes with the step" if whole.depends_on_step else ""
        output.say(f"This is the first step of {whole.horizon:,}{changes}. --out writes each.")
    if whole.average:
        output.say("Q is relative: how much more than the average a pair earns over time.")
