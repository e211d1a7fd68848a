"""What a result takes for granted, in words."""

from torchup.data.evaluated import Evaluated
from torchup.errors import counted
from torchup.figures.focus import Focus
from torchup.inference.ranking import Ranking
from torchup.inference.wording import method_text, period_text, restarts, shorten, start_text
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
_SCORES = {
    "return": "the expected return",
    "bound": "the expected return less {xi:g} times its σ",
    "quantile": "the start states' mean of V − {xi:g} σV",
}


def assumptions(focus: Focus) -> dict[str, str]:
    """What any reader can judge."""
    solution, listed = focus.lead, {}
    if focus.is_exact:
        return {}
    rows = focus.comparison.rows if focus.comparison else getattr(solution, "log", None)
    if rows is None or rows.propensity is None:
        listed["No hidden cause"] = (
            "Whoever chose the logged actions knew nothing that bears on the outcome, beyond what "
            "was recorded. A randomised trial ensures that. No error bar can reveal it otherwise."
        )
    if solution.horizon != 1 and float(solution.gamma) and not (rows and rows.terminated.all()):
        if focus.audit is None or focus.audit.passed is None:
            checked = "Nothing on this page checks that."
        elif focus.audit.assumes_markov:
            checked = "The checks below test that, but the ranges rely on it."
        else:
            checked = "The checks below test that, and the ranges allow for what they may miss."
        listed["The state tells all"] = (
            f"What happens next depends only on the recorded state. {checked}"
        )
    listed["Nothing changes"] = "The future resembles the time that the log covers."
    if not (solution.optimistic or solution.logged or hasattr(solution, "crossing")):
        listed["Fresh data"] = (
            "No policy here was chosen or tuned on these data. One that was looks too good on "
            "them, and that cannot always be noticed."
        )
    return listed


def method(focus: Focus) -> dict[str, str]:
    """What an analyst needs to repeat it."""
    solution = focus.lead
    listed = {"Return": _criterion(solution), "Start states": shorten(start_text(solution), 200)}
    if isinstance(solution, Solution):
        listed |= _of_table(solution)
    else:
        listed["Learner"] = (
            f"Values come from {method_text(solution)}. Each row is judged by fits that never saw "
            "it, and their errors, weighted to resemble the policy, correct the return."
        )
        listed["Error bars"] = _SIGMA
    if focus.is_exact:
        return {name: listed[name] for name in ("Return", "Start states", "Model")}
    if focus.audit is not None:
        listed["Units"] = focus.audit.units.sentence
    if isinstance(focus.result, Ranking):
        listed["Score"] = (
            f"Policies are ranked by {score_text(focus.result)}. The first of many close policies "
            "tends to look a little better than it is."
        )
    return listed


def _of_table(solution: Solution) -> dict[str, str]:
    listed = {
        "Model": _model(solution.model),
        "Error bars": f"{_SIGMA} It is propagated to first order, {_METHODS[solution.method]}.",
        "Dead ends": _dead_ends(solution.model),
    }
    if solution.scheme:
        listed["Search"] = f"The scheme {solution.scheme} chose the policy, at ξ = {solution.xi:g}."
    return {name: text for name, text in listed.items() if text}


def score_text(ranking: Ranking) -> str:
    return _SCORES[ranking.score].format(xi=ranking.xi)


def _criterion(solution: Evaluated) -> str:
    said = f"The reward {period_text(solution)}. {restarts(solution)}"
    if solution.horizon is None and 0 < (gamma := float(solution.gamma)) < 1:
        reach = counted(round(1 / (1 - gamma)), "step")
        said += (
            f"So it looks about {reach} ahead. Shares of time and of steps are discounted alike."
        )
    return said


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
        count, taken = int(model.terminal.sum()), "to end the episode"
    if not count:
        return ""
    return f"States that the log reaches but never acts in ({count:,}) are taken {taken}."
