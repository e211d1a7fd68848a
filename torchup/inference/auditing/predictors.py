"""In a Markov log, nothing but the state and the action predicts what happens next.

So nothing predicts the TD error within a pair: not the past, the clock or the date.
"""

import numpy as np

from torchup.data.study_end import tells_the_end
from torchup.inference.auditing.delays import delayed_effect
from torchup.inference.auditing.dependence import TOO_FEW, indicators, strongest
from torchup.inference.auditing.findings import Case, Finding, Need, failed, passed, skipped
from torchup.inference.auditing.steps import BINS, Array, Steps, combined, mean_by, quantile_bins
from torchup.planning.reuse import SIGNIFICANCE


def memory(case: Case) -> Finding:
    steps, lead = case.steps, case.values[0]
    if not steps.follows.any():
        return skipped("memory", "No row is known to follow another.")
    if not (test := case.test_on(steps.follows)).possible:
        return skipped("memory", TOO_FEW)
    liking = steps.before(lead.policy - mean_by(steps.cell, lead.policy)[steps.cell])
    recent = liking
    for _ in range(BINS - 1):
        recent = liking + steps.before(recent)
    candidates = {
        "how well the previous step went": [steps.before(lead.surprise)],
        "the previous state": [steps.before(lead.v)],
        "the previous action": indicators(steps.before(steps.action, steps.action[0])),
        "the run of recent actions": [recent],
    }
    found = strongest(s for name, each in candidates.items() for s in test.signals(name, each))
    if (delay := lead.shared("delay", lambda: delayed_effect(steps))).is_clear:
        sign = f"{delay.name} ({delay.z:.1f} standard errors)"
    elif found.chance < _keen(steps):
        sign = f"{found.name} predicts what happens next, {found.strength}"
    else:
        return passed("memory", "The previous steps do not predict what happens next.")
    has_lags = any(x.endswith("_lag1") for x in (*steps.log.features, *steps.log.states.columns))
    remedy = "its lags do not reach far enough" if has_lags else "--lags K adds the last K steps"
    sentence = (
        f"The state is not all that matters: {sign}. Add to the state what carries over; {remedy}."
    )
    return failed("memory", sentence, Need.MEMORY)


def clock(case: Case) -> Finding:
    steps = case.steps
    if length := _untold_length(steps):
        sentence = (
            f"Every episode that lasts {length:,} steps ends there, which the state does not "
            "show, so the model takes the end for a risk of the last action. Pass "
            f"--horizon {length} (horizon={length} in Python), or mark these ends as truncated."
        )
        return failed("clock", sentence, Need.WHOLE_EPISODES)
    if not (steps.has_episodes and steps.follows.any() and case.test.possible):
        return skipped("clock", "The log has too few episodes of several steps to test this.")
    found = strongest(case.test.signals("", [steps.first, np.log1p(steps.step)]))
    if not found.is_clear:
        return passed("clock", "The number of the step does not predict what happens next.")
    sentence = (
        f"The number of the step in its episode predicts what happens next, {found.strength}."
        " Add the step, or a bin of it, to the state."
    )
    return failed("clock", sentence, Need.MEMORY)


def drift(case: Case) -> Finding:
    steps, whole = case.steps, case.subject.steps
    if "drift" in case.ignore or steps.age is None or whole.age is None:
        return skipped("drift", "The order of the rows is not known to be that of time.")
    if not case.test.possible:
        return skipped("drift", TOO_FEW)
    if _sorted_by_outcome(steps):
        return skipped("drift", "The episodes are sorted by what happened, not by time.")
    period = quantile_bins(steps.age, 2 * BINS)
    found = strongest(case.test.signals("", [period, period >= 0.75 * period.max()]))
    if found.chance >= _keen(steps):
        return passed("drift", "The early and the late part of the log agree.")
    sentence = (
        f"The late part of the log differs from the early part, {found.strength}. The result "
        "is an average over both, and its interval also holds the trend's value at the end. "
        "Keep the recent rows alone, with --where, to learn what holds now. If the episodes "
        "are not in order of time, pass --ignore drift."
    )
    time = quantile_bins(whole.age, 2 * BINS)

    def at_the_end(weights: Array, logged: Array) -> Array:
        """A straight line through each pair's errors, read at the end of the last period."""
        alike = combined(whole.cell, np.where(logged, 0, 1 + whole.action))
        middle = mean_by(alike, time)[alike]
        spread = mean_by(alike, (time - middle) ** 2)[alike]
        ahead = (time.max() + 0.5 - middle) / np.where(spread > 0, spread, np.inf)
        return weights * (1 + ahead * (time - middle))

    return failed("drift", sentence, reweigh=at_the_end)


def _keen(steps: Steps) -> float:
    """Memory and drift do the most harm, and a small log shows them least. As in Schwarz's
    criterion, the chance of a false alarm falls as 1/√n."""
    return min(len(steps) ** -0.5, 0.05)


def _untold_length(steps: Steps) -> int | None:
    """The length that no episode outlasts, unless the state shows that it has come."""
    log, last = steps.log, steps.step == steps.step.max()
    if steps.horizon or not steps.step.max() or not steps.ends[last].all():
        return None
    if log.has_vector_states and tells_the_end(log.state.flatten(1), log.terminated).any():
        return None
    by_chance = np.log(mean_by(steps.pair, steps.ends)[steps.pair[last]]).sum()
    # The longest episode ends at its last step, whatever the chance of that.
    is_clear = by_chance * (1 - 1 / last.sum()) < np.log(SIGNIFICANCE)
    return int(steps.step.max()) + 1 if is_clear else None


def _sorted_by_outcome(steps: Steps) -> bool:
    """Whether episodes that went alike stand together, as in a table that was sorted."""
    if steps.log.time is not None or not steps.has_episodes:
        return False
    totals, pair = np.bincount(steps.episode, steps.log.reward.numpy()), steps.pair[steps.first]
    turns = np.diff(totals)[np.diff(pair) == 0]
    kinds = combined(pair, np.unique(totals, return_inverse=True)[1])
    together = np.count_nonzero(np.diff(kinds)) <= kinds.max() < len(kinds) / 4
    in_order = len(turns) > len(kinds) / 2 and ((turns >= 0).all() or (turns <= 0).all())
    longer = np.diff(np.bincount(steps.episode))
    by_length = longer.any() and ((longer >= 0).all() or (longer <= 0).all())
    return bool(together or by_length or (in_order and turns.any()))
