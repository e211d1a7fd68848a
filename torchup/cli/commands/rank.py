"""torchup rank"""

from dataclasses import replace
from typing import Annotated, Any

import typer

import torchup as tu
from torchup.cli import auditing, describing, options, output
from torchup.cli.study import Study, asks
from torchup.errors import InputError

_FORMULAS = {"bound": "J − {xi:g} σJ", "quantile": "Σ μ (V − {xi:g} σV)", "return": "J"}


@asks("stated", "inputs")
def command(
    study: Study,
    policy: Annotated[
        list[str],
        typer.Option(
            "--policy", metavar="FILE|always=ACTION|logged", help="A policy; repeat it for each."
        ),
    ],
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
    seed: options.Seed = 0,
    json: options.Json = False,
    out: options.Out = None,
    report: options.Report = None,
) -> None:
    """Rank policies. With --minimum, exit with 0 if one passes and with 1 if none does."""
    study = replace(study, seed=seed)
    study.check_outputs(policy, out, report)
    if "learn" in policy:
        raise InputError(
            "rank takes policy files and logged. To learn one, use compare --new learn."
        )
    studies = [study] * len(policy)
    if own_logs:
        studies = [
            replace(study, source=replace(study.source, paths=[x])) for x in study.source.paths
        ]
    with study.noting_warnings(), output.progress_bar("Ranking") as progress:
        policies = _policies(policy, studies)
        logs = [each.data for each in studies] if own_logs else study.data
        asked: dict[str, Any] = {
            "score": score,
            "xi": xi,
            "minimum": minimum,
            "all_states": all_states,
        }
        asked |= studies[0].setting | study.checking.options()
        ranking = tu.rank(logs, policies, progress=progress, **asked)
    study, rows = studies[0], _rows(ranking)
    if out is not None:
        from torchup.io import write_table

        write_table(out, _columns(rows))
    study.write_report(ranking, report, f"{len(policy)} policies")
    reliance = describing.warn_of_reliance(ranking.solutions[ranking.leaders()[0]])
    cautions = describing.reuse_notes(study, *policy)
    if json:
        settings = {"score": score, "xi": xi, "minimum": minimum} | describing.question_json(
            study, ranking.solutions[0]
        )
        notes = reliance + cautions
        ends = None if ranking.best is None else [*map(float, ranking.best_interval())]
        best = {"best": ranking.best, "best_interval": ends}
        output.print_json({**best, **settings, "notes": notes, "policies": rows})
    else:
        _show(study, ranking, rows)
        for caution in cautions:
            output.say(caution)
    if ranking.best is None and minimum is not None:
        raise typer.Exit(1)


def _policies(given: list[str], studies: list[Study]) -> dict[str, Any]:
    """By name. A policy that is assessed on several logs is named after each."""
    from torchup.inference.questions import check_one_log_each

    check_one_log_each(len(studies), len(given))
    candidates = {}
    for policy, study in zip(given, studies, strict=True):
        alone = given.count(policy) == 1 or studies[0] is studies[-1]
        name = policy if alone else f"{policy} on {study.source.paths[0]}"
        if name in candidates:
            raise InputError(f"--policy {policy} is given twice for one log. Name each once.")
        candidates[name] = study.policy(policy)
    return candidates


def _rows(ranking: "tu.Ranking") -> list[dict[str, Any]]:
    returns, thin = ranking.returns, ranking.thin
    return [
        {
            "policy": ranking.names[i],
            "score": float(ranking.scores[i]),
            "return": auditing.estimate_json(returns.member(i)),
            **auditing.audit_json(ranking.audits[i]),
            "thin": describing.thin_json(tu.ThinData(thin.never[i], thin.once[i])),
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
        return "passed" if audit.is_thorough else "few checks" if audit.passed else "not checked"
    return "allowed for" if audit.supported else "failed"


def _show(study: Study, ranking: "tu.Ranking", rows: list[dict[str, Any]]) -> None:
    from torchup.data.estimate import rounded
    from torchup.inference.wording import figure

    order, returns, exact = ranking.order.tolist(), ranking.returns, study.is_exact
    scores = [rounded(ranking.scores[i].item(), returns.std[i].item()) for i in order]
    columns = {"policy": [row["policy"] for row in rows]}
    columns |= {} if exact else {_FORMULAS[ranking.score].format(xi=ranking.xi): scores}
    columns["return"] = [figure(returns.member(i), exact) for i in order]
    if not exact:
        columns["on thin data"] = [f"{row['thin']['share']:.1%}" for row in rows]
        columns["audit"] = [_audit_word(ranking.audits[i]) for i in order]
    if ranking.minimum is not None or not ranking.passes.all():
        columns["passes"] = [_gate(ranking, i) for i in order]
    numbers = columns.keys() - {"policy", "audit", "passes"}
    output.print_table([*columns], zip(*columns.values(), strict=True), right=numbers)
    output.say()
    if ranking.best is None and ranking.minimum is None:
        output.say("No policy can be judged on this log.", bold=True)
    elif ranking.best is None:
        output.say(f"No policy is shown to reach {ranking.minimum:g}.", bold=True)
    else:
        is_conditional = ranking.audits[ranking.leaders()[0]].assumes_markov
        condition = ", if the state is Markov" if is_conditional else ""
        output.say(f"Best: {ranking.best}{condition}", bold=True)
        if not exact and len(order) > 1:
            std = returns.std[ranking.leaders()[0]].item()
            low, high = (rounded(end.item(), std) for end in ranking.best_interval())
            output.say(f"As the pick of {len(order)}, its return lies from {low} to {high} (95%).")
    if not exact:
        shown = next((i for i in order if ranking.audits[i].failures), order[0])
        auditing.show_audit(ranking.audits[shown], of=f" of {ranking.names[shown]}")
    output.say(describing.describe_outcome(study, ranking.solutions[0]))
    units = describing.describe_units(study, *ranking.audits)
    output.say(f"{describing.describe_setting(*ranking.solutions)} {units}")
    if not exact:
        output.say(describing.describe_learner(*ranking.solutions))
