"""The verdict in a sentence, the key figures, and what to be careful of."""

from typing import NamedTuple

from torchup.data.estimate import Estimate, rounded
from torchup.data.evaluated import Evaluated
from torchup.errors import counted
from torchup.figures.focus import Focus, was_found
from torchup.inference.allocation import Budget
from torchup.inference.comparison import REUSE_GUARDS, Comparison
from torchup.inference.ranking import Ranking
from torchup.inference.reliance import reliance
from torchup.inference.wording import level_text, percent, period_text, shorten, sigma, span
from torchup.planning.solution import Solution

_NOTABLE_THIN_SHARE = 0.05
_MISFIT = (
    "The log shows that the recorded state leaves out something that matters. The checks at the "
    "end say what, and how far the figures allow for it."
)
_HONEST_WAY = "For an honest figure, run torchup compare with --new learn, or use fresh data."
# A label, a figure, and a line below it.
Card = tuple[str, str, str]


class Headline(NamedTuple):
    """`tone` is good, bad, unsure or neutral."""

    title: str
    sentence: str
    detail: str
    tone: str
    cards: tuple[Card, ...]
    reason: str = ""


def finding(focus: Focus) -> Headline:
    result = focus.result
    if isinstance(result, Budget):
        return _of_budget(focus, result)
    if isinstance(result, Comparison):
        return _of_comparison(focus, result)
    if isinstance(result, Ranking):
        return _of_ranking(focus, result)
    return _of_solution(focus, result)


def measured(focus: Focus) -> str:
    """What the figures are amounts of."""
    sentence = f"Measured: {focus.outcome.text(focus.lead)}."
    return f"{sentence} A return is minus that cost." if focus.outcome.is_cost else sentence


def cautions(focus: Focus) -> list[str]:
    """What a reader must know before trusting the verdict."""
    found = [_MISFIT] if focus.audit and focus.audit.failures else []
    policies = focus.policies if focus.comparison else {focus.name: focus.lead}
    guards = focus.comparison.guards if focus.comparison else ()
    is_the_reason = next((x.name for x in guards if x.applies), "") in REUSE_GUARDS
    for name, policy in policies.items():
        name = _called(focus, name)
        if is_optimistic(policy) and not is_the_reason:
            chosen = "was" if policy.optimistic else "fits the noise, so was probably"
            found.append(f"{name} {chosen} chosen on these data, which flatter it. {_HONEST_WAY}")
        if isinstance(policy, Solution) and (thin := policy.thin.share) >= _NOTABLE_THIN_SHARE:
            found.append(
                f"{name} takes {percent(thin)} of its steps where the log has one observation or "
                "none. Those steps are valued by assumption more than by evidence."
            )
        found += [caution.sentence for caution in policy.cautions]
    return [*reliance(*policies.values()), *found]


def is_optimistic(solution: Evaluated) -> bool:
    return not hasattr(solution, "crossing") and (
        solution.optimistic or bool(solution.fits_the_noise)
    )


def number(estimate: Estimate) -> str:
    return rounded(estimate.value.item(), estimate.std.item())


def _continued(text: str) -> str:
    return text[0].lower() + text[1:]


def _called(focus: Focus, name: str) -> str:
    if isinstance(focus.result, Ranking):
        return f"The policy “{shorten(name, 60)}”"
    return name if name == "Today's policy" else f"The {name.lower()}"


def _card(focus: Focus, label: str, estimate: Estimate, *behind: Evaluated) -> Card:
    """`behind` are the policies that the estimate is of; by default the leading one."""
    flattered = any(map(is_optimistic, behind or [focus.lead]))
    detail = f"{level_text(focus.level)}: {span(estimate, focus.level)}"
    if flattered or (focus.audit and not focus.audit.supported):
        detail = "optimistic" if flattered else "unreliable"
    detail = "exact" if focus.is_exact else detail
    return (label, focus.text(estimate), detail)


def _return_card(focus: Focus, whose: object, estimate: Estimate, *behind: Evaluated) -> Card:
    """A cost is shown as the positive amount that it is."""
    label = f"{whose}: cost" if focus.outcome.is_cost else str(whose)
    return _card(focus, label, focus.outcome.amount(estimate), *behind)


def _data_cards(focus: Focus) -> tuple[Card, ...]:
    if not isinstance(focus.lead, Solution):
        return _units_card(focus)
    if (model := focus.lead.model).visits is None:
        return ()
    size = f"{counted(model.n_states, 'state')}, {counted(model.n_actions, 'action')}"
    thin = percent(focus.lead.thin.share)
    return (
        ("Observations", f"{model.visits.sum().item():,.0f}", size),
        ("Steps on thin data", thin, "observed once or never"),
        *_units_card(focus),
    )


def _units_card(focus: Focus) -> tuple[Card, ...]:
    if focus.audit is None or (units := focus.audit.units).count is None:
        return ()
    label = "Cases" if units.are_rows else f"{units.kind.capitalize()}s"
    if focus.unit and units.kind != "block" and units.kind not in focus.unit.lower():
        label += f", by {shorten(focus.unit)}"
    return ((label, f"{units.count:,}", "taken as independent"),)


def _of_solution(focus: Focus, solution: Evaluated) -> Headline:
    estimate, name = focus.returns[focus.name], _called(focus, focus.name)
    is_cost, estimate = focus.outcome.is_cost, focus.outcome.amount(estimate)
    kind, verb, worse = ("cost", "costs", "more") if is_cost else ("return", "returns", "less")
    sentence = f"{name} has an expected {kind} of {number(estimate)}."
    detail = f"The {level_text(focus.level)} interval is {span(estimate, focus.level)}."
    if is_optimistic(solution):
        sentence = (
            f"{name} {verb} {number(estimate)} on the log that chose it; expect {worse} in use."
        )
        detail = "No interval is given, as it would be optimistic too."
    elif not estimate.std > 0:
        detail = "The model leaves no uncertainty in it."
    if focus.audit and not focus.audit.supported:
        sentence = f"These data cannot tell what {_continued(name)} {verb}."
        detail = f"The model says {number(estimate)}, but that figure cannot be trusted."
    title = "Policy search" if was_found(solution) else "Policy evaluation"
    cards = (_card(focus, f"Expected {kind}", estimate), *_data_cards(focus))
    doubtful = cautions(focus) or (focus.audit and not focus.audit.supported)
    return Headline(title, sentence, detail, "unsure" if doubtful else "neutral", cards)


def _of_comparison(focus: Focus, comparison: Comparison) -> Headline:
    gain, outcome, verdict = comparison.gain, focus.outcome, comparison.verdict
    old = "today's" if comparison.old.logged else "the old one"
    moves = "raises" if (gain.value > 0) != outcome.is_cost else "lowers"
    size = f"about {number(Estimate(gain.value.abs(), gain.std))} {period_text(comparison.new)}"
    change = f"{moves} {outcome.noun} by {size}"
    sentence = f"The new policy is {verdict} than {old}: it {change}."
    kind = "optimistic" if comparison.optimistic else level_text(focus.level)
    detail = f"The gain's {kind} interval is {span(gain, focus.level)}."
    reason = "" if focus.is_exact else comparison.reason
    tone = {"better": "good", "worse": "bad", "cannot tell": "unsure"}[verdict]
    if verdict == "cannot tell":
        sentence = "These data cannot tell whether the new policy is better."
        detail = f"At face value it {change}. {detail}"
    if not comparison.audit.supported:
        detail = f"At face value it {change}, but that figure cannot be trusted."
    if verdict == "cannot tell" and comparison.audit.failures:
        detail += f" {_MISFIT}"
    if comparison.learning and comparison.new.logged and comparison.old.logged:
        sentence, detail = "These data show no better policy than today's.", ""
    if focus.is_exact:
        detail = f"The gain in expected return is exactly {number(gain)}."
        if verdict == "cannot tell":
            sentence, detail, tone = "The two policies are equally good.", "", "neutral"
    cards = (
        _card(focus, "Saving" if outcome.is_cost else "Gain", gain, comparison.new, comparison.old),
        _return_card(focus, "New policy", comparison.new_return),
        _return_card(focus, [*focus.policies][1], comparison.old_return, comparison.old),
        *_units_card(focus),
    )
    return Headline("Policy comparison", sentence, detail, tone, cards, reason)


def _of_ranking(focus: Focus, ranking: Ranking) -> Headline:
    name, estimate = _called(focus, focus.name), focus.returns[focus.name]
    total, passing = len(ranking.names), int(ranking.passes.sum())
    sentence, tone = f"{name} ranks first of {total:,}.", "neutral"
    detail = (
        f"Its expected return is {number(estimate)}. A ranking does not show that it beats the "
        "next policy; torchup compare does."
    )
    if ranking.minimum is not None:
        top, minimum = int(ranking.order[0]), f"minimum of {ranking.minimum:g}"
        doubt = ranking.held_back_by(top)
        best = rounded(ranking.scores[top].item(), ranking.returns.std[top].item())
        highest = f"The policy “{shorten(ranking.names[top], 60)}” has the highest score, {best}"
        highest += f", but {_continued(doubt.sentence)}" if doubt else "."
        if passing:
            sentence, tone = f"{name} is the best that passes the {minimum}.", "good"
            detail += f" Policies that pass: {passing:,} of {total:,}."
            detail += f" {highest}" if doubt else ""
        elif doubt:
            sentence, tone = f"No policy is shown to reach the required {minimum}.", "unsure"
            detail = highest
        else:
            sentence, tone, detail = f"No policy reaches the required {minimum}.", "bad", highest
    cards = (_card(focus, f"Return of {shorten(focus.name)}", estimate), *_data_cards(focus))
    return Headline("Policy ranking", sentence, detail, tone, cards)


def _of_budget(focus: Focus, plan: Budget) -> Headline:
    what = "gain" if focus.comparison else "expected return"
    now, after = sigma(plan.estimate.std), sigma(plan.std_after)
    estimate = focus.audit.estimate if focus.audit else plan.estimate
    cards = (_card(focus, what.capitalize(), estimate), *_data_cards(focus))
    sentence, detail = concentration(plan), f"The {what} is {estimate}."
    if plan.extra.any():
        more = counted(plan.observations, "more observation")
        sentence, detail = (
            f"{more} can cut the uncertainty (σ) of the {what} from {now} to about {after}.",
            sentence,
        )
        cards = (
            cards[0],
            ("σ as advised", after, f"after {more}"),
            ("σ with more of the same", sigma(plan.std_after_logging), "after as many"),
        )
    if focus.comparison:
        detail += f" The verdict on the new policy so far: {focus.comparison.verdict}."
    return Headline("Uncertainty budget", sentence, detail, "neutral", cards)


def concentration(plan: Budget) -> str:
    """How few pairs make up most of the variance."""
    if not plan.estimate.std > 0:
        return "There is no uncertainty to explain."
    cumulative = plan.share.flatten().sort(descending=True).values.cumsum(0)
    if cumulative[-1] < 0.5:
        return "Most of the variance comes from not knowing the logged policy exactly."
    pairs = int((cumulative < 0.5).sum()) + 1
    share = percent(cumulative[pairs - 1])
    return f"{share} of the variance comes from {counted(pairs, 'state-action pair')}."
