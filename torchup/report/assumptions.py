"""What a result takes for granted, in words."""

from torchup.assessment.comparison import Comparison
from torchup.assessment.ranking import Ranking
from torchup.figures.focus import Focus
from torchup.figures.style import shorten
from torchup.models.empirical import Empirical
from torchup.models.model import Model
from torchup.planning.solution import Solution
from torchup.report.findings import counted

_METHODS = {
    "full": "with all correlations",
    "autodiff": "with all correlations, by automatic differentiation",
    "duipi": "without correlations (DUIPI)",
}
_SCORES = {
    "return": "the expected return",
    "bound": "the expected return less {xi:g} times its σ",
    "quantile": "the start states' mean of V − {xi:g} σV",
}


def assumptions(focus: Focus) -> dict[str, str]:
    solution, result, subject = focus.lead.solution, focus.result, focus.subject
    listed = {
        "The state tells all": "What happens next depends only on the recorded state and action. "
        "If whoever chose the logged actions knew more than the state shows, every figure may be "
        "biased, and no error bar here reveals it.",
        "Nothing changes": "The system behaves in use as it did while it was observed.",
        "Return": _discount(solution.gamma.item()),
        "Start": _start(solution),
        "Model": _model(solution.model),
        "Error bars": "σ is one standard deviation of the estimate, from limited data. It is not "
        "the spread between single runs. It is propagated to first order, "
        f"{_METHODS[solution.method]}, and intervals take the error to be Gaussian.",
    }
    if dead_ends := _dead_ends(solution.model):
        listed["Dead ends"] = dead_ends
    if any(policy.solution.logged for policy in focus.policies):
        listed["Logged policy"] = (
            "It is estimated from how often the log takes each action, and σ includes that error."
        )
    if not solution.scheme and not solution.logged and not _was_split(focus):
        listed["Fresh data"] = (
            "The figures assume that no policy here was chosen or tuned on these data. One that "
            "was looks too good on them, and that cannot always be noticed."
        )
    if solution.scheme:
        listed["Search"] = f"The scheme {solution.scheme} chose the policy, at ξ = {solution.xi:g}."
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


def _was_split(focus: Focus) -> bool:
    return isinstance(focus.subject, Comparison) and focus.subject.split is not None


def score_text(ranking: Ranking) -> str:
    return _SCORES[ranking.score].format(xi=ranking.xi)


def _discount(gamma: float) -> str:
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
        return f"Every run starts in state “{shorten(states[int(start.argmax())], 60)}”."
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
