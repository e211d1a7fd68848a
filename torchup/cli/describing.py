"""The lines and JSON keys that evaluate, solve, compare, rank and budget share."""

from typing import TYPE_CHECKING, Any

import torchup as tu
from torchup.cli import output
from torchup.cli.study import Study, is_file
from torchup.errors import counted

if TYPE_CHECKING:
    from torchup.data.estimate import Estimate
    from torchup.data.evaluated import Evaluated

IF_LEARNED_HERE = (
    "If a policy was learned from the log that assesses it, its interval is optimistic. "
    "For an honest one, use a fresh log or: torchup compare --new learn"
)


def reuse_notes(study: Study, *policies: str) -> list[str]:
    """The caution that a policy file needs, unless it tells which log it came from."""
    files = [study.policy(each) for each in policies if is_file(each)]
    is_open = any(not getattr(each, "learned_on", None) for each in files)
    return [IF_LEARNED_HERE] if is_open and not study.is_exact else []


def warn_of_reliance(*policies: "Evaluated") -> list[str]:
    """Show, and give for the JSON, what a report's cautions say of one pair or an edge."""
    from torchup.inference.reliance import reliance

    for sentence in (found := reliance(*policies)):
        output.warn(sentence)
    return found


def thin_json(thin: "tu.ThinData") -> dict[str, Any]:
    return {"never": thin.never, "once": thin.once, "share": thin.share}


def question_json(study: Study, policy: "Evaluated") -> dict[str, Any]:
    from torchup.inference.wording import method_text

    outcome = {"name": study.outcome.name, "is_cost": study.outcome.is_cost}
    criterion = {"horizon": study.goal.horizon, "average": study.goal.average}
    return {
        "outcome": outcome,
        **criterion,
        "exact": study.is_exact,
        "learner": method_text(policy),
    }


def describe_start(solution: Any) -> str:
    if not isinstance(solution, tu.Solution):
        if solution.task.start_rows is None:
            return f"{counted(len(solution.task.starts), 'given state')}"
        if solution.log.first.all() or not solution.log.first.any():
            return "each row's own case"
        return f"as the log's {counted(len(solution.task.starts), 'episode')} begin"
    starts, model = solution.start > 0, solution.model
    if (count := int(starts.sum())) > 1 and model.statistics and solution.start is model.start:
        if model.statistics.start_counts.any():
            return f"as the log's episodes begin, in {count:,} states"
        return f"the log's {count:,} states, as often as they occur"
    return "all states equally" if count == len(starts) > 1 else model.states.first_few(starts)


def describe_setting(*solutions: Any) -> str:
    from torchup.inference.wording import RESTARTS

    lead, starts = solutions[0], dict.fromkeys(map(describe_start, solutions))
    counts = f"γ = {float(lead.gamma):g}."
    if lead.horizon == 1:
        counts = ""
    if getattr(lead, "average", False):
        counts = RESTARTS * any(each.model.episodic for each in solutions)
    return f"Start: {'; '.join(starts)}. {counts}".strip()


def describe_learner(*policies: "Evaluated") -> str:
    from torchup.inference.wording import method_text

    return f"Learner: {method_text(policies[0])}."


def describe_outcome(study: Study, policy: "Evaluated") -> str:
    sign = "minus " if study.outcome.is_cost else ""
    return f"A return is {sign}{study.outcome.text(policy)}."


def describe_units(study: Study, *audits: "tu.Audit") -> str:
    if study.is_exact:
        return "The model is given, not estimated, so the figures are exact."
    return " ".join(dict.fromkeys(audit.units.sentence for audit in audits))


def describe_range(estimate: "Estimate", level: float = 0.95) -> str:
    from torchup.inference.wording import span

    return f"{100 * level:g}% interval: {span(estimate, level)}"


def describe_audited(study: Study, quantity: str, audit: "tu.Audit", level: float = 0.95) -> str:
    """An estimate that the log cannot support is shown as the model's, and without an interval."""
    from torchup.inference.wording import figure

    if study.is_exact:
        return f"{quantity}: {figure(audit.estimate, exact=True)}"
    if audit.supported:
        found = f"{quantity}: {audit.estimate} ({describe_range(audit.estimate, level)})"
        return (
            f"{found}, if the state is Markov"
            if audit.assumes_markov and quantity != "Gain"
            else found
        )
    return f"{quantity}: cannot tell. The model alone says {audit.estimate}."
