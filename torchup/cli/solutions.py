"""How solve and evaluate show, write and report a solution."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import torchup as tu
from torchup.cli import assessing, auditing, options, output
from torchup.cli.reading import LogSource

if TYPE_CHECKING:
    from torch import Tensor

_NOTICEABLE = 1.02
_MOST_ROWS = 60
# Past the size limit of exact σQ, every row that is shown costs a solve.
_MOST_SOLVED_ROWS = 12

_OPTIMISTIC = (
    "The same data chose this policy and assess it, so the return and its interval are "
    "optimistic. For an honest one, run: torchup compare LOG --new learn --old logged"
)
_MODIFIED_Q = "DUIPI-QM's Q includes −ξσ, so it is not an expected return. The return is one."


@dataclass(frozen=True)
class Outputs:
    """The flags that say where a solution goes."""

    json: options.Json = False
    out: Annotated[
        Path | None,
        typer.Option(
            "--out", help="Write the policy with Q and σQ to a .csv, .csv.gz or .parquet file."
        ),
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
        solution: "tu.Solution",
        audit: "tu.Audit",
        source: LogSource,
        about: str,
        warnings: list[str],
    ) -> None:
        """Write the files first, so that a failure there is the only thing printed."""
        from torchup.io import write_table

        table, probe_error = self._table(solution) if self.json or self.out else ({}, None)
        if self.out is not None:
            write_table(self.out, table)
        assessing.write_report(
            solution,
            self.report,
            source,
            about,
            warnings + _start_note(solution, audit.estimate),
            audit,
        )
        if self.json:
            output.print_json(_as_json(solution, audit, table, probe_error))
            return
        _show(solution, audit)
        if probe_error is not None:
            output.say(f"The σQ in {self.out} is from probes, with an error of {probe_error:.0%}.")

    def _table(self, solution: "tu.Solution") -> tuple[dict[str, Any], float | None]:
        """The columns for all pairs of interest, and the relative error of a probed σQ."""
        q_std, error = None, None
        if solution.has_exact_std:
            q_std = solution.q_std
        elif self.probes is not None:
            probed = solution.probe_std(probes=self.probes, seed=self.seed)
            q_std, error = probed.q_std, float(probed.q_error)
        else:
            output.warn("The model is too large for exact σQ in every state. Add --probes 16.")
        model, pairs = solution.model, _pairs_of_interest(solution)
        state, action = pairs.nonzero().T.tolist()
        figures = {"probability": solution.policy, "q": solution.q, "q_std": q_std}
        table = {
            "state": [model.states[i] for i in state],
            "action": [model.actions[i] for i in action],
        }
        return table | {k: v[pairs].tolist() for k, v in figures.items() if v is not None}, error


delivers_solution = options.flag_group("outputs", Outputs)


def _visits(solution: "tu.Solution") -> "Tensor":
    assert solution.model.visits is not None
    return solution.model.visits


def _pairs_of_interest(solution: "tu.Solution") -> "Tensor":
    """(S, A) what the policy takes or could take, in the states that were acted in."""
    acted_in = _visits(solution).sum(-1, keepdim=True) > 0
    return acted_in & (solution.model.available | (solution.policy > 0))


def _start_note(solution: "tu.Solution", j: "tu.Estimate") -> list[str]:
    whole = tu.Estimate(j.value, j.std.hypot(solution.start_std))
    if not whole.std > _NOTICEABLE * j.std:
        return []
    return [
        f"That is for the log's own mix of start states. The mix is an estimate too, and with its "
        f"error the return is {whole}."
    ]


def _notes(solution: "tu.Solution") -> list[str]:
    notes = {
        _OPTIMISTIC: solution.optimistic,
        assessing.IF_LEARNED_HERE: not solution.optimistic and not solution.logged,
        _MODIFIED_Q: not solution.q_is_return,
    }
    return [note for note, applies in notes.items() if applies]


def _as_json(
    solution: "tu.Solution", audit: "tu.Audit", table: dict[str, Any], probe_error: float | None
) -> dict[str, Any]:
    return {
        "return": auditing.estimate_json(audit.estimate),
        **auditing.audit_json(audit),
        "start_std": solution.start_std,
        "thin": assessing.thin_json(tu.thin_data(solution)),
        "gamma": solution.gamma,
        "method": solution.method,
        "xi": solution.xi,
        "scheme": solution.scheme,
        "optimistic": solution.optimistic,
        "q_is_return": solution.q_is_return,
        "q_std_error": probe_error,
        "notes": _notes(solution) + _start_note(solution, audit.estimate),
        "pairs": [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)],
    }


def _show(solution: "tu.Solution", audit: "tu.Audit") -> None:
    j = audit.estimate
    start, thin = assessing.describe_start(solution), tu.thin_data(solution)
    chosen = f", ξ = {solution.xi:g} by {solution.scheme}" if solution.scheme else ""
    output.say(assessing.describe_audited("Return", audit), bold=True)
    auditing.show_audit(audit)
    for note in _start_note(solution, j):
        output.say(note)
    output.say(f"Start: {start}. γ = {solution.gamma:g}{chosen}, method {solution.method}.")
    output.say(
        f"Data: {int(_visits(solution).sum()):,} transitions. Of the policy's steps, "
        f"{thin.never:.1%} are on pairs never seen and {thin.once:.1%} on pairs seen once."
    )
    output.say(f"{audit.units.sentence}\n")
    if audit.failures:
        output.say("Q and σQ are the model's own. The audit does not correct them.")
    print_q_table(solution)
    for note in _notes(solution):
        output.say(f"\n{note}")


def print_q_table(solution: "tu.Solution") -> None:
    """Q ± σQ by label: all of it if it is short, else the states that the policy visits most."""
    from torchup.data.estimate import rounded
    from torchup.data.labels import label_text

    model, pairs = solution.model, _pairs_of_interest(solution)
    sizes = pairs.sum(-1)
    states = sizes.nonzero()[:, 0]
    total, most = len(states), _MOST_ROWS if solution.has_exact_std else _MOST_SOLVED_ROWS
    if sizes.sum() > most:
        states = states[solution.occupancy().sum(-1)[states].argsort(descending=True, stable=True)]
        states = states[: max(1, int((sizes[states].cumsum(0) <= most).sum()))]
    labels = [model.states[i] for i in states.tolist()]
    q_std = (
        solution.q_std[states]
        if len(states) == total and solution.has_exact_std
        else solution.q_at(labels).std
    )
    rows = []
    for state, label, stds in zip(states.tolist(), labels, q_std.tolist(), strict=True):
        for action in pairs[state].nonzero()[:, 0].tolist():
            share, std = float(solution.policy[state, action]), stds[action]
            rows.append(
                (
                    *(label_text(label), label_text(model.actions[action])),
                    f"{share:.3f}" if share else "",
                    *(rounded(float(solution.q[state, action]), std), rounded(std, std)),
                    f"{int(_visits(solution)[state, action]):,}",
                )
            )
    header = ("state", "action", "probability", "Q", "σQ", "seen")
    output.print_table(header, rows, right=header[2:])
    if len(states) < total:
        output.say(f"The {len(states)} most visited of {total:,} states. --out writes them all.")
