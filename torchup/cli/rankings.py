"""How rank writes and shows a ranking."""

from pathlib import Path

import torchup as tu
from torchup.cli import describing, output
from torchup.cli.study import Study
from torchup.data.estimate import rounded
from torchup.io.writing import write_table
from torchup.report import listings

_FORMULAS = {"bound": "J − {xi:g} σJ", "quantile": "Σ μ (V − {xi:g} σV)", "return": "J"}


def deliver(study: Study, ranking: tu.Ranking, stated: list[str], out: Path | None) -> None:
    order = ranking.order.tolist()
    table = {"policy": [ranking.names[i] for i in order]}
    table |= {"score": ranking.scores[order].tolist(), "passes": ranking.passes[order].tolist()}
    if out is not None:
        value, std = ranking.returns
        figures = {"return": value, "return_std": std, "thin_share": ranking.thin.share}
        write_table(out, table | {name: each[order].tolist() for name, each in figures.items()})
    study.write_report(ranking, f"{len(stated)} policies")
    rows = describing.records(table)
    for row, i in zip(rows, order, strict=True):
        row["return"] = describing.estimate_json(ranking.returns.member(i))
        row |= describing.audit_json(ranking.audits[i]) | describing.thin_json(ranking.solutions[i])
        row |= {"thin_decides": ranking.thin_decides[i], "optimistic": ranking.optimistic[i]}
    keys = {name: getattr(ranking, name) for name in ("best", "score", "xi", "minimum")}
    keys["best_interval"] = None if ranking.best is None else ranking.best_interval()
    keys["policies"] = rows
    leader, notes = ranking.solutions[ranking.leaders()[0]], describing.reuse_notes(study, *stated)
    describing.deliver(study, [leader], keys, lambda: _show(study, ranking), notes)


def _show(study: Study, ranking: tu.Ranking) -> None:
    order, leader = ranking.order.tolist(), ranking.leaders()[0]
    formula = _FORMULAS[ranking.score].format(xi=ranking.xi)
    listing = listings.ranks(ranking, study.is_exact, formula)
    output.print_table(listing.header, listing.rows, right=listing.numeric)
    output.say()
    if ranking.best is None and ranking.minimum is None:
        output.say("No policy can be judged on this log.", bold=True)
    elif ranking.best is None:
        output.say(f"No policy is shown to reach {ranking.minimum:g}.", bold=True)
    else:
        condition = describing.IF_MARKOV if ranking.audits[leader].assumes_markov else ""
        output.say(f"Best: {ranking.best}{condition}", bold=True)
        if not study.is_exact and len(order) > 1:
            std = ranking.returns.std[leader].item()
            low, high = (rounded(end.item(), std) for end in ranking.best_interval())
            output.say(f"As the pick of {len(order)}, its return lies from {low} to {high} (95%).")
    shown = next((i for i in order if ranking.audits[i].failures), order[0])
    describing.show_audit(study, ranking.audits[shown], of=f" of {ranking.names[shown]}")
    describing.show_setting(study, ranking.solutions, ranking.audits)
