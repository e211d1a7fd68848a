"""torchup rank"""

from dataclasses import replace
from typing import Annotated, Any

import typer

import torchup as tu
from torchup.cli import assessing, auditing, options, output
from torchup.cli.reading import LogSource, reads_log
from torchup.errors import InputError

_FORMULAS = {"bound": "J − {xi:g} σJ", "quantile": "Σ μ (V − {xi:g} σV)", "return": "J"}


@reads_log
@options.fits_model
@auditing.audits
def command(
    source: LogSource,
    flags: options.ModelFlags,
    checking: auditing.AuditFlags,
    policy: Annotated[
        list[str],
        typer.Option("--policy", metavar="FILE|logged", help="A policy; repeat it for each."),
    ],
    gamma: options.Gamma,
    score: Annotated[
        str,
        typer.Option(
            "--score",
            metavar="NAME",
            help="bound is J − ξσJ, quantile is Σ μ(V − ξσV), and return is J.",
        ),
    ] = "bound",
    xi: Annotated[float, typer.Option("--xi", help="The weight of σ in the score.")] = 2.0,
    minimum: Annotated[
        float | None, typer.Option("--minimum", help="The score that a policy needs to pass.")
    ] = None,
    own_logs: Annotated[
        bool,
        typer.Option("--own-logs", help="Assess the first policy on the first LOG, and so on."),
    ] = False,
    all_states: Annotated[
        bool, typer.Option("--all-states", help="Score by the mean over all states.")
    ] = False,
    method: options.Method = None,
    start: options.Start = None,
    json: options.Json = False,
    out: options.Out = None,
    report: options.Report = None,
) -> None:
    """Rank policies. With --minimum, exit with 0 if one passes and with 1 if none does."""
    assessing.check_outputs(source, policy, out, report)
    if "learn" in policy:
        raise InputError(
            "rank takes policy files and logged. To learn one, use compare --new learn."
        )
    if all_states and start:
        raise InputError("Give either --start or --all-states.")
    sources = [replace(source, paths=[path]) for path in source.paths] if own_logs else [source]
    with assessing.noting_warnings() as notes:
        policies = _policies(policy, sources if own_logs else sources * len(policy))
        models = [_model(each, flags, all_states) for each in sources]
        ranking = tu.rank(
            models if own_logs else models[0],
            policies,
            gamma=gamma,
            score=score,
            xi=xi,
            minimum=minimum,
            start=options.start_distribution(start),
            method=method or "full",
            **checking.options(),
        )
    rows = _rows(ranking)
    if out is not None:
        from torchup.io import write_table

        write_table(out, _columns(rows))
    assessing.write_report(ranking, report, source, f"{len(policy)} policies", notes)
    cautions = assessing.reuse_notes(*policy)
    if json:
        settings = {"score": score, "xi": xi, "minimum": minimum}
        output.print_json({"best": ranking.best, **settings, "notes": cautions, "policies": rows})
    else:
        _show(ranking, rows)
        for caution in cautions:
            output.say(caution)
    if ranking.best is None:
        raise typer.Exit(1)


def _policies(given: list[str], sources: list[LogSource]) -> dict[str, Any]:
    """The policies by name. One that is assessed on several logs is named after each."""
    from torchup.assessment.tables import check_one_log_each

    check_one_log_each(len(sources), len(given))
    policies = {}
    for policy, source in zip(given, sources, strict=True):
        name = policy if given.count(policy) == 1 else f"{policy} on {source.paths[0]}"
        if name in policies:
            raise InputError(f"--policy {policy} is given twice for one log. Name each once.")
        policies[name] = assessing.read_policy(source, policy)
    return policies


def _model(source: LogSource, flags: options.ModelFlags, all_states: bool) -> Any:
    data = assessing.model_with_rows(source, flags)
    if not all_states:
        return data
    statistics = source.statistics()
    without_starts = replace(statistics, start_counts=0 * statistics.start_counts)
    return replace(data, model=tu.estimate(without_starts, **flags.options(source)))


def _rows(ranking: "tu.Ranking") -> list[dict[str, Any]]:
    returns, thin = ranking.returns, ranking.thin
    return [
        {
            "policy": ranking.names[i],
            "score": float(ranking.scores[i]),
            "return": auditing.estimate_json(returns.member(i)),
            **auditing.audit_json(ranking.audits[i]),
            "thin": assessing.thin_json(tu.ThinData(thin.never[i], thin.once[i])),
            "passes": bool(ranking.passes[i]),
            "thin_decides": bool(ranking.thin_decides[i]),
            "optimistic": bool(ranking.optimistic[i]),
        }
        for i in ranking.order.tolist()
    ]


def _columns(rows: list[dict[str, Any]]) -> dict[str, list[Any]]:
    return {name: [row[name] for row in rows] for name in ("policy", "score", "passes")} | {
        "return": [float(row["return"]["value"]) for row in rows],
        "return_std": [float(row["return"]["std"]) for row in rows],
        "thin_share": [float(row["thin"]["share"]) for row in rows],
    }


def _gate(ranking: "tu.Ranking", index: int) -> str:
    if guard := ranking.held_back_by(index):
        return f"cannot tell: {guard.name}"
    return "yes" if ranking.passes[index] else "no"


def _audit_word(audit: "tu.Audit") -> str:
    if not audit.failures:
        return "passed" if audit.passed else "not checked"
    return "corrected" if audit.supported else "failed"


def _show(ranking: "tu.Ranking", rows: list[dict[str, Any]]) -> None:
    from torchup.data.estimate import plus_minus, rounded

    header = ["policy", _FORMULAS[ranking.score].format(xi=ranking.xi), "return", "on thin data"]
    table, order = [], ranking.order.tolist()
    for i, row in zip(order, rows, strict=True):
        value, std = float(row["return"]["value"]), float(row["return"]["std"])
        cells = [rounded(row["score"], std), plus_minus(value, std), f"{row['thin']['share']:.1%}"]
        gate = [] if ranking.minimum is None else [_gate(ranking, i)]
        table.append([row["policy"], *cells, _audit_word(ranking.audits[i]), *gate])
    output.print_table(
        [*header, "audit"] + ["passes"] * (ranking.minimum is not None), table, right=header[1:]
    )
    output.say()
    if ranking.best is None:
        output.say(f"No policy is shown to reach {ranking.minimum:g}.", bold=True)
    else:
        output.say(f"Best: {ranking.best}", bold=True)
    shown = next((i for i in order if ranking.audits[i].failures), order[0])
    auditing.show_audit(ranking.audits[shown], of=f" of {ranking.names[shown]}")
    units = dict.fromkeys(audit.units.sentence for audit in ranking.audits)
    output.say(" ".join([assessing.describe_setting(*ranking.solutions), *units]))
