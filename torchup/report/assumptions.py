"""What a result takes for granted, in words."""

from torchup.data.evaluated import Evaluated
from torchup.errors import counted
from torchup.figures.focus import Focus
from torchup.figures.style import shorten
from torchup.inference.auditing.result import Audit
from torchup.inference.comparison import Comparison
from torchup.inference.ranking import Ranking
from torchup.inference.wording import RESTARTS, state_text
from torchup.models.empirical import Empirical
from torchup.models.model import Model
from torchup.planning.solution import Solution

_METHODS = {
    "full": "with all correlations",
    "autodiff": "with all correlations, by automatic differentiation",
    "duipi": "without correlations (DUIPI)",
}
_SIGMA = (
    "σ is one standard deviation of the estimate, from limited data. It is not the spread between "
    "single runs."
)
_OF_NETWORK = {
    "Model": (
        "A neural network was fitted to the values of each policy. Its return is corrected by the "
        "errors that it leaves on the logged rows nearest to where the policy goes."
    ),
    "Error bars": f"{_SIGMA} It is a sum, to first order, of one term for each row of the log.",
}
_SCORES = {
    "return": "the expected return",
    "bound": "the expected return less {xi:g} times its σ",
    "quantile": "the start states' mean of V − {xi:g} σV",
}


def assumptions(focus: Focus) -> dict[str, str]:
    solution, result, subject = focus.lead.solution, focus.result, focus.subject
    listed = {
        "The state tells all": _markov(focus.audit),
        "Nothing changes": "The system behaves in use as it did while it was observed.",
        "Return": _criterion(solution),
        **(_of_table(focus.lead.table) if focus.lead.is_table else _OF_NETWORK),
    }
    if focus.is_exact:
        return {name: listed[name] for name in ("Return", "Start", "Model")}
    if focus.audit is not None:
        listed["Units"] = focus.audit.units.sentence
    if any(policy.solution.logged for policy in focus.policies):
        listed["Logged policy"] = (
            "It is estimated from how often the log takes each action, and σ includes that error."
        )
    if not solution.optimistic and not solution.logged and not _was_split(focus):
        listed["Fresh data"] = (
            "The figures assume that no policy here was chosen or tuned on these data. One that "
            "was looks too good on them, and that cannot always be noticed."
        )
    if isinstance(subject, Comparison) and (split := subject.split):
        listed["Split"] = (
            f"The log was split by {split.by}. The new policy was learned on {split.learning:,} "
            f"observations, and everything here rests on the other {split.assessing:,}."
        )
    if isinstance(result, Ranking):
        listed["Score"] = (
            f"Policies are ranked by {score_text(result)}. The first of many close policies "
            "tends to look a little better than it is."
        )
    return listed


def _markov(audit: Audit | None) -> str:
    checked = "Nothing on this page checks that. If"
    if audit is not None and audit.checks:
        checked = "The audit checks that as far as the log can show it. But if"
    return (
        "The model takes what happens next to depend only on the recorded state and action. "
        f"{checked} whoever chose the logged actions knew something that left no trace in the log, "
        "every figure may be biased, and no error bar here reveals it."
    )


def _of_table(solution: Solution) -> dict[str, str]:
    listed = {
        "Start": _start(solution),
        "Model": _model(solution.model),
        "Error bars": f"{_SIGMA} It is propagated to first order, {_METHODS[solution.method]}.",
        "Dead ends": _dead_ends(solution.model),
    }
    if solution.scheme:
        listed["Search"] = f"The scheme {solution.scheme} chose the policy, at ξ = {solution.xi:g}."
    return {name: text for name, text in listed.items() if text}


def _was_split(focus: Focus) -> bool:
    return isinstance(focus.subject, Comparison) and focus.subject.split is not None


def score_text(ranking: Ranking) -> str:
    return _SCORES[ranking.score].format(xi=ranking.xi)


def _criterion(solution: Evaluated) -> str:
    gamma = float(solution.gamma)
    if isinstance(solution, Solution) and solution.average:
        restarts = f" {RESTARTS}" * solution.model.episodic
        return f"The reward a step, on average in the long run.{restarts}"
    if (horizon := getattr(solution, "horizon", None)) is not None:
        how = "without discount" if gamma == 1 else f"discounted by γ = {gamma:.7g} a step"
        return f"The sum of the rewards of the first {counted(horizon, 'step')}, {how}."
    if gamma == 1:
        return "The sum of an episode's rewards, without discount (γ = 1)."
    reach = counted(round(1 / (1 - gamma)), "step")
    return (
        f"The sum of rewards, discounted by γ = {gamma:.7g} a step, so it looks about {reach} "
        "ahead. Shares of time and of steps are discounted alike."
    )


def _start(solution: Solution) -> str:
    start, states = solution.start, solution.model.states
    possible = start[start > 0]
    if len(possible) == 1:
        return f"Every run starts at “{shorten(state_text(states, int(start.argmax())), 80)}”."
    how = "equally likely" if possible.min() == possible.max() else "with fixed probabilities"
    return f"A run starts in one of {len(possible):,} states, {how}. These count as known."


def _model(model: Model) -> str:
    if model.estimator is None:
        return "Its probabilities and rewards were given, not estimated."
    if isinstance(model.estimator, Empirical):
        return (
            "Probabilities and rewards are those observed. A pair seen rarely or never borrows "
            "from the other actions of its state (the estimator Empirical)."
        )
    return f"Estimated by {model.estimator}. Where data are thin, its prior shapes the result."


def _dead_ends(model: Model) -> str:
    count = 0 if model.statistics is None else int(model.statistics.dead_ends.sum())
    taken = "as unknown, not as final"
    if model.dead_ends == "terminal":
        # A part of a split log shows no dead ends: its steps into them are terminal already.
        count, taken = int(model.terminal.sum()), "to end the episode"
    if not count:
        return ""
    return f"States that the log reaches but never acts in ({count:,}) are taken {taken}."
