"""`compare` and `rank` for tables: how a log becomes evaluated policies for the judge."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from torch import Tensor

from torchup.assessment.comparison import Comparison, is_learn, judge
from torchup.assessment.measuring import AuditOptions
from torchup.assessment.ranking import Ranking, by_name, rank_on_learners
from torchup.assessment.side_results import Further
from torchup.assessment.table_learner import Data, TableLearner
from torchup.errors import InputError, first_few
from torchup.planning.problem import Progress
from torchup.planning.solution import Solution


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
    progress: Progress | None = None,
    also: str | Iterable[str] = (),
    by: str | None = None,
    audit: bool = True,
    ignore: Collection[str] = (),
    **options: Any,
) -> Comparison[Solution]:
    """The gain of one policy over another, its interval, and a verdict.

    The interval is honest only for policies that were not chosen on this log. "learn" sees to
    that: it learns a cautious policy on half of the log and assesses it on the other half.
    Where the rows form episodes or one long run, σ is clustered by unit, the model is checked
    against them, and the gain is corrected if a check fails.

    Args:
        log: Transitions; Statistics or a Model also do, except for "learn".
        new, old: policies as `evaluate` takes them, "logged" included. `new` may be "learn".
        gamma, horizon, average, start, method: as in `evaluate`. Under a horizon, the end of a
            study, at which all terminated episodes stop, counts as a cut.
        xi, min_count, forbid, progress: for "learn", as in `solve(scheme="safe")`.
        seed: for "learn", the seed of the split.
        also: further outcomes: names of the log's `other_columns`, or formulas of them.
        by: one such column or formula, whose values at the episodes' starts make subgroups.
        audit, ignore: whether to check the model against the episodes, as `audit` does, and the
            unused columns to pass over.
        options: those of `estimate`, such as `estimator`, `dead_ends` and `device`.

    >>> import torchup as tu
    >>> log = tu.domains.sample(tu.domains.make("fatigue", cost=0), episodes=1000, seed=0)
    >>> tu.compare(log, {0: 1, 1: 1, 2: 1}, "logged", gamma=0.9).verdict
    'better'
    """
    limits = {"min_count": min_count, "forbid": forbid}
    if not is_learn(new) and (min_count is not None or forbid is not None):
        raise InputError('min_count and forbid restrict what is learned, so they need new="learn".')
    problem = {"gamma": gamma, "horizon": horizon, "average": average, "start": start}
    search = {"xi": xi, "progress": progress, **limits}
    table = TableLearner.of(log, options, problem | {"method": method}, search)
    checking, further = AuditOptions(audit, ignore), Further.of(also, by)
    result = judge(table, new, old, level=level, seed=seed, audit=checking, further=further)
    table.advise_horizon(result.audit)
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
    **options: Any,
) -> Ranking[Solution]:
    """Rank policies on one log, or each on its own.

    A policy that was learned on its log looks too good on it; `compare` with "learn" is honest.

    Args:
        log: Transitions, Statistics or a Model; or one for each policy, by position or by name.
        policies: {name: policy}, or a list, whose names are 0, 1, 2, and so on.
        score, xi: the `kind` and `xi` of `score`.
        minimum: the score that a policy must reach, without trusting thin data, to pass.
        gamma, horizon, average, start, method: as in `compare`.
        audit, ignore: whether to check the model against the episodes, as `audit` does, and the
            unused columns to pass over.
        options: those of `estimate`, such as `estimator`, `dead_ends` and `device`.

    >>> import torchup as tu
    >>> log = tu.domains.sample(tu.domains.make("fatigue", cost=0), episodes=1000, seed=0)
    >>> tu.rank(log, {"never": [0, 0, 0], "always": [1, 1, 1]}, gamma=0.9).best
    'always'
    """
    named = by_name(policies)
    problem = {"gamma": gamma, "horizon": horizon, "average": average, "start": start}
    problem["method"] = method
    if isinstance(log, Sequence | Mapping) and not isinstance(log, str):
        tables = [TableLearner.of(own, options, problem) for own in _own_logs(log, named)]
    else:
        tables = [TableLearner.of(log, options, problem)] * len(named)
    candidates = dict(zip(named, zip(tables, named.values(), strict=True), strict=True))
    checking = AuditOptions(audit, ignore)
    ranking = rank_on_learners(candidates, score=score, xi=xi, minimum=minimum, audit=checking)
    for table, found in dict(zip(tables, ranking.audits, strict=True)).items():
        table.advise_horizon(found)
    return ranking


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
