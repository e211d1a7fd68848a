"""How solve and evaluate show, write and report a solution."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import torchup as tu
from torchup.cli import auditing, describing, options, output
from torchup.cli.side_results import Results, show_side_results, side_json
from torchup.cli.study import Study

if TYPE_CHECKING:
    from torch import Tensor

_MOST_ROWS = 60
# Past the size limit of exact σQ, every row that is shown costs a solve.
_MOST_SOLVED_ROWS = 12

OPTIMISTIC = (
    "The same data chose this policy, so its return on them and its Q are optimistic. To learn "
    "whether a policy is better, run: torchup compare LOG --new learn --old logged"
)
_MODIFIED_Q = "DUIPI-QM's Q includes −ξσ, so it is not an expected return. The return is one."


@dataclass(frozen=True)
class Outputs:
    """The flags that say where a solution goes."""

    json: options.Json = False
    out: Annotated[
        Path | None,
        typer.Option("--out", help="Write the policy, or the table of its Q and σQ, to a file."),
    ] = None
    report: options.Report = None
    probes: Annotated[
        int | None,
        typer.Option(
            "--probes",
            min=2,
            help="Where a model is too large for exact σQ, estimate it for --out and --json.",
        ),
    ] = None
    seed: options.Seed = 0

    def deliver(
        self,
        study: Study,
        solution: "tu.Solution | tu.Fit",
        audit: "tu.Audit",
        about: str,
        also: Results,
        by: Results,
        held_out: "tuple[tu.Solution, tu.Audit] | None" = None,
    ) -> None:
        """Write the files first, so that a failure there is the only thing printed.

        `held_out` is a policy that was found here, as rows that did not choose it assess it.
        """
        from torchup.data.fingerprint import fingerprint
        from torchup.io.writing import named_parts, with_record, write_table

        if isinstance(solution, tu.Fit):
            return self._deliver_fit(study, solution, audit, about, also, by)
        table, probe_error = self._table(solution) if self.json or self.out else ({}, None)
        if self.out is not None:
            data = study.data.statistics if isinstance(study.data, tu.Model) else study.data
            record = fingerprint(data) if solution.optimistic and data is not None else None
            named = named_parts(table["state"], solution.model.states.columns)
            step = {name: table[name] for name in table.keys() & {"step"}}
            write_table(self.out, with_record(step | named | table, record))
        shown, checked = held_out or (solution, audit)
        study.write_report(shown, self.report, about, audit=checked, also=also, by=by)
        reliance, notes = describing.warn_of_reliance(solution), _notes(study, solution)
        if self.json:
            found = _as_json(solution, audit, table) | describing.question_json(study, solution)
            found |= {"q_std_error": probe_error, "notes": notes + reliance}
            if solution.optimistic:
                found["return"]["interval"] = None
                found["held_out_return"] = held_out and auditing.estimate_json(checked.estimate)
            output.print_json(found | side_json(also, by))
            return
        if held_out:
            output.say(describing.describe_audited(study, "Held-out return", checked), bold=True)
        _show(study, solution, audit)
        show_side_results(also, by, study.extras.by, paired=False)
        output.say()
        if audit.failures:
            output.say("Q and σQ are the model's own. The audit does not correct them.")
        print_q_table(solution)
        for note in notes:
            output.say(f"\n{note}")
        if probe_error is not None:
            output.say(f"The σQ in {self.out} is from probes, with an error of {probe_error:.0%}.")

    def _deliver_fit(
        self, study: Study, fit: "tu.Fit", audit: "tu.Audit", about: str, also: Results, by: Results
    ) -> None:
        study.write_report(fit, self.report, about, audit=audit, also=also, by=by)
        notes = _notes(study, fit)
        if self.json:
            found = (
                fit_json(fit, audit) | describing.question_json(study, fit) | side_json(also, by)
            )
            output.print_json(found | {"notes": notes})
            return
        if any(caution.blocks for caution in fit.cautions):
            audit = replace(audit, supported=False)
        output.say(describing.describe_audited(study, "Return", audit), bold=True)
        auditing.show_audit(audit)
        output.say(describing.describe_outcome(study, fit))
        output.say(f"{describing.describe_setting(fit)} {describing.describe_units(study, audit)}")
        output.say(
            f"{describing.describe_learner(fit)} The log corrects its return by "
            f"{fit.correction:+.3g}, with the weight of {fit.effective_rows:,.0f} rows."
        )
        show_side_results(also, by, study.extras.by, paired=False)
        for note in notes:
            output.say(f"\n{note}")

    def _table(self, solution: "tu.Solution") -> tuple[dict[str, Any], float | None]:
        """The columns for all pairs of interest, and the relative error of a probed σQ."""
        model, pairs = solution.model, _pairs_of_interest(solution)
        q_std, error = (None, None) if model.visits is None else self._q_std(solution)
        *step, state, action = pairs.nonzero().T.tolist()
        figures = {"probability": solution.policy, "q": solution.q, "q_std": q_std}
        table = dict(zip(["step"], step, strict=False)) | {
            "state": [model.states[i] for i in state],
            "action": [model.actions[i] for i in action],
        }
        return table | {k: v[pairs].tolist() for k, v in figures.items() if v is not None}, error

    def _q_std(self, solution: "tu.Solution") -> tuple["Tensor | None", float | None]:
        if solution.has_exact_std:
            return solution.q_std, None
        if self.probes is not None:
            probed = solution.probe_std(probes=self.probes, seed=self.seed)
            return probed.q_std, float(probed.q_error)
        if solution.horizon is None:
            output.warn("The model is too large for exact σQ in every state. Add --probes 16.")
        else:
            output.warn("The model is too large for σQ at every step, so the table has none.")
        return None, None


delivers_solution = options.flag_group("outputs", Outputs)


def _pairs_of_interest(solution: "tu.Solution") -> "Tensor":
    """What the policy takes or could take in the states that were acted in, shaped like Q."""
    from torchup.planning.mappings import never_acted_in

    acted_in = ~never_acted_in(solution.model)[:, None]
    return acted_in & (solution.model.available | (solution.policy > 0))


def _notes(study: Study, solution: "tu.Solution | tu.Fit") -> list[str]:
    notes = {
        OPTIMISTIC: solution.optimistic,
        describing.IF_LEARNED_HERE: not (solution.optimistic or solution.logged or study.is_exact),
        _MODIFIED_Q: isinstance(solution, tu.Solution) and not solution.q_is_return,
    }
    return [note for note, applies in notes.items() if applies]


def _as_json(solution: "tu.Solution", audit: "tu.Audit", table: dict[str, Any]) -> dict[str, Any]:
    return {
        "return": auditing.estimate_json(audit.estimate),
        **auditing.audit_json(audit),
        "start_std": solution.start_std,
        "thin": describing.thin_json(tu.thin_data(solution)),
        "gamma": solution.gamma,
        "method": solution.method,
        "xi": solution.xi,
        "scheme": solution.scheme,
        "optimistic": solution.optimistic,
        "q_is_return": solution.q_is_return,
        "pairs": [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)],
    }


def fit_json(fit: "tu.Fit", audit: "tu.Audit") -> dict[str, Any]:
    return {
        "return": auditing.estimate_json(audit.estimate),
        **auditing.audit_json(audit),
        "thin": describing.thin_json(fit.thin),
        "gamma": fit.gamma,
        "optimistic": fit.optimistic,
        "features": [*fit.log.features],
        "correction": fit.correction,
        "effective_rows": fit.effective_rows,
        "cautions": [caution._asdict() for caution in fit.cautions],
    }


def _show(study: Study, solution: "tu.Solution", audit: "tu.Audit") -> None:
    visits, thin = solution.model.visits, solution.thin
    if solution.optimistic:
        output.say(f"Return on the log that chose it: {audit.estimate} (optimistic)")
    else:
        output.say(describing.describe_audited(study, "Return", audit), bold=True)
    if visits is not None:
        auditing.show_audit(audit)
    output.say(describing.describe_outcome(study, solution))
    chosen = f"ξ = {solution.xi:g} by {solution.scheme}. " if solution.scheme else ""
    how = "" if visits is None else f"{chosen}Learner: a table. Method: {solution.method}."
    output.say(f"{describing.describe_setting(solution)} {how}".strip())
    if visits is not None:
        output.say(
            f"Data: {visits.sum():,.0f} transitions. Of the policy's steps, "
            f"{thin.never:.1%} are on pairs never seen and {thin.once:.1%} on pairs seen once."
        )
    output.say(describing.describe_units(study, audit))


def print_q_table(whole: "tu.Solution") -> None:
    """Q ± σQ by label: all of it if it is short, else the states that the policy visits most."""
    from torchup.data.estimate import rounded
    from torchup.inference.wording import heading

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
            row = [
                model.states.text(state),
                model.actions.text(action),
                f"{share:.3f}" if share else "",
            ]
            row.append(rounded(float(q[state, action]), std))
            if visits is not None:
                row += [rounded(std, std), f"{int(visits[state, action]):,}"]
            rows.append(row)
    header = [heading(model.states, "state"), heading(model.actions, "action"), "probability", "Q"]
    header += ["σQ", "seen"] * (visits is not None)
    output.print_table(header, rows, right=header[2:])
    if len(states) < total:
        output.say(f"The {len(states)} most visited of {total:,} states. --out writes them all.")
    if whole.horizon is not None and whole.horizon > 1:
        changes = ", and the policy changes with the step" if whole.depends_on_step else ""
        output.say(f"This is the first step of {whole.horizon:,}{changes}. --out writes each.")
    if whole.average:
        output.say("Q is relative: how much more than the average a pair earns over time.")
