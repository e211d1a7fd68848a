"""`compare` and `rank`: from a log and some policies to a verdict."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from torch import Tensor

from torchup.data.folds import Progress
from torchup.errors import InputError, first_few
from torchup.inference.auditing.result import Audit
from torchup.inference.comparison import Comparison, compare_on
from torchup.inference.evaluators import Evaluator, evaluator_for
from torchup.inference.learning import is_learn
from torchup.inference.measuring import Standards
from torchup.inference.ranking import Ranking, by_name, order_policies
from torchup.inference.side_results import Further
from torchup.inference.wishes import Wishes
from torchup.learners.table import Data, Table


def compare(
    log: Data,
    new: Any,
    old: Any,
    *,
    gamma: float | Tensor | None = None,
    horizon: int | None = None,
    average: bool = False,
    start: Any = None,
    level: float = 0.95,
    method: str = "full",
    xi: float = 1.5,
    seed: int = 0,
    min_count: int | None = None,
    forbid: Any = None,
    depth: int | None = None,
    limit: Any = None,
    progress: Progress | None = None,
    also: str | Iterable[str] = (),
    by: str | None = None,
    audit: bool = True,
    ignore: Collection[str] = (),
    learner: Any = "auto",
    folds: int | None = None,
    memory: int | str = "auto",
    randomised: bool = False,
    reward_range: tuple[float, float] | None = None,
    **options: Any,
) -> Comparison[Any]:
    """The gain of one policy over another, its interval, and a verdict.

    Each return is J + Σ wδ: a learner's own figure, corrected by its TD errors δ with the weights w
    that turn the logged rows into the policy's. σ is the spread of that sum over independent units.
    The interval is honest only for policies that were not chosen on this log; "learn" sees to that.

    Args:
        log: Transitions, with labels or real numbers as states. For a table, Statistics or a Model
            also do, except for "learn".
        new, old: "logged", "always=ACTION", `Rules`, or on a table any policy that `evaluate`
            takes, and on real-valued states a function from a batch of them to (N, A)
            probabilities. `new` may be "learn".
        gamma, horizon, average, start, method: as in `evaluate`. Under a horizon, the end of a
            study, at which all terminated episodes stop, counts as a cut. On real-valued states,
            `start` is a batch of them.
        learner, folds: on real-valued states, what supplies Q, and over how many folds. It is
            "auto", another name, a scikit-learn regressor or a torch module.
        memory: how many past steps may matter beside the state. 0 declares the state Markov, and
            "all" takes whole episodes. "auto" allows for what the log is too small to rule out.
        randomised: the actions were drawn with chances that depend on nothing.
        reward_range: the lowest and the highest reward that could occur, seen or not.
        xi, min_count, forbid: for "learn", as in `solve`: its caution, and what it may not choose.
        depth: for "learn", the greatest depth of a tree, which is then all that it may find.
        limit: for "learn", the largest share of an action, as in "treat<=20%", or a list of those.
        seed: that of the folds and of the learner.
        also: further outcomes: names of the log's `other_columns`, or formulas of them.
            "cost per conversion" is the ratio of two.
        by: one such column or formula, whose values at the episodes' starts make subgroups.
        audit, ignore: whether to check the model against the episodes, as `audit` does, and the
            unused columns to pass over.
        options: those of `estimate`, such as `estimator`, `dead_ends` and `device`.

    >>> import torchup as tu
    >>> log = tu.domains.sample(tu.domains.make("fatigue", cost=0), episodes=1000, seed=0)
    >>> tu.compare(log, {0: 1, 1: 1, 2: 1}, "logged", gamma=0.9).verdict
    'better'
    >>> import numpy as np
    >>> age, treated = np.linspace(20, 80, 400), np.arange(400) % 2
    >>> trial = tu.Transitions({"age": age}, treated, age / 10 + 2 * treated + np.sin(age**2))
    >>> tu.compare(trial, "always=1", "always=0", horizon=1, learner="linear").verdict
    'better'
    """
    wishes = Wishes(xi, depth, limit, forbid, min_count, progress)
    if wishes.restricts and not is_learn(new):
        raise InputError(
            'depth, limit, min_count and forbid restrict what is learned, so they need new="learn".'
        )
    standards = Standards(audit, ignore, memory, reward_range, level)
    standards.check(log)
    options |= {"gamma": gamma, "horizon": horizon, "average": average, "start": start}
    options |= {"method": method, "learner": learner, "folds": folds, "randomised": randomised}
    evaluator = evaluator_for(log, seed=seed, progress=progress, **options)
    further = Further.of(also, by)
    result = compare_on(
        evaluator, new, old, standards=standards, further=further, seed=seed, wishes=wishes
    )
    advise_horizon(evaluator, result.audit)
    return result


def rank(
    log: Data | Sequence[Data] | Mapping[Any, Data],
    policies: Mapping[Any, Any] | Sequence[Any],
    *,
    gamma: float | Tensor | None = None,
    horizon: int | None = None,
    average: bool = False,
    score: str = "bound",
    xi: float = 2.0,
    minimum: float | None = None,
    start: Any = None,
    method: str = "full",
    audit: bool = True,
    ignore: Collection[str] = (),
    learner: Any = "auto",
    folds: int | None = None,
    memory: int | str = "auto",
    randomised: bool = False,
    reward_range: tuple[float, float] | None = None,
    all_states: bool = False,
    seed: int = 0,
    progress: Progress | None = None,
    **options: Any,
) -> Ranking[Any]:
    """Rank policies on one log, or each on its own.

    A policy that was learned on its log looks too good on it; `compare` with "learn" is honest.

    Args:
        log: Transitions, Statistics or a Model; or one for each policy, by position or by name.
        policies: {name: policy}, or a list, whose names are 0, 1, 2, and so on.
        score, xi: the `kind` and `xi` of `score`.
        minimum: the score that a policy must reach, without trusting thin data, to pass.
        all_states: start in every logged state alike.
        gamma, horizon, average, start, method, learner, folds, memory, randomised, reward_range,
            seed: as in `compare`. One log's fits serve all policies.
        audit, ignore: whether to check the model against the episodes, as `audit` does, and the
            unused columns to pass over.
        options: those of `estimate`, such as `estimator`, `dead_ends` and `device`.

    >>> import torchup as tu
    >>> log = tu.domains.sample(tu.domains.make("fatigue", cost=0), episodes=1000, seed=0)
    >>> tu.rank(log, {"never": [0, 0, 0], "always": [1, 1, 1]}, gamma=0.9).best
    'always'
    """
    named, standards = by_name(policies), Standards(audit, ignore, memory, reward_range)
    if all_states and start is not None:
        raise InputError("Give either --start or --all-states.")
    options |= {"gamma": gamma, "horizon": horizon, "average": average, "start": start}
    options |= {"method": method, "learner": learner, "folds": folds, "randomised": randomised}

    def evaluator_of(data: Data) -> Evaluator:
        standards.check(data)
        found = evaluator_for(data, seed=seed, progress=progress, **options)
        return found.from_all_states() if all_states else found

    if isinstance(log, Sequence | Mapping) and not isinstance(log, str):
        evaluators = [*map(evaluator_of, _own_logs(log, named))]
    else:
        evaluators = [evaluator_of(log)] * len(named)
    each = zip(named.items(), evaluators, strict=True)
    candidates = {name: (own.log, own.evaluate(policy)) for (name, policy), own in each}
    ranking = order_policies(candidates, score=score, xi=xi, minimum=minimum, standards=standards)
    for evaluator, found in dict(zip(evaluators, ranking.audits, strict=True)).items():
        advise_horizon(evaluator, found)
    return ranking


def advise_horizon(evaluator: Evaluator, audit: Audit) -> None:
    """A table warns of a study's end that it takes for a risk, unless the audit has found that."""
    if isinstance(evaluator, Table) and "clock" not in (check.name for check in audit.failures):
        evaluator.advise_horizon()


def check_one_log_each(logs: int, policies: int) -> None:
    if logs != policies:
        raise InputError(
            f"The number of logs is {logs}, and that of policies {policies}. Pass one log for all, "
            "or one for each."
        )


def _own_logs(logs: Sequence[Data] | Mapping[Any, Data], policies: dict[Any, Any]) -> list[Data]:
    check_one_log_each(len(logs), len(policies))
    if not isinstance(logs, Mapping):
        return list(logs)
    if missing := [name for name in policies if name not in logs]:
        raise InputError(f"There is no log for the policy {first_few(missing)}.")
    return [logs[name] for name in policies]
