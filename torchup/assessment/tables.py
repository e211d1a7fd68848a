"""`compare` and `rank` for tables: how a log becomes evaluated policies for the judge."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from torchup.assessment.comparison import Comparison, is_learn, judge
from torchup.assessment.measuring import AuditOptions
from torchup.assessment.ranking import Ranking, by_name, order_policies
from torchup.data.statistics import Statistics
from torchup.data.streamed import StreamedLog
from torchup.data.transitions import Transitions
from torchup.errors import InputError, first_few
from torchup.models.arguments import as_number
from torchup.models.estimation import estimate, fit_model
from torchup.models.model import Model
from torchup.planning.evaluation import evaluate, read_problem
from torchup.planning.policies import as_policy, by_label
from torchup.planning.problem import Progress
from torchup.planning.solution import Solution
from torchup.planning.solving import solve
from torchup.planning.thin import seen_at_most


@dataclass(frozen=True, eq=False)
class ModelWithRows:
    """A model that is estimated already, and its log if that is at hand."""

    model: Model
    log: StreamedLog | None


Data = Transitions | StreamedLog | Statistics | Model | ModelWithRows


def compare(
    log: Data,
    new: Any,
    old: Any,
    *,
    gamma: float | Tensor,
    start: Any = None,
    level: float = 0.95,
    method: str = "full",
    xi: float = 1.5,
    seed: int = 0,
    progress: Progress | None = None,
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
        gamma, start, method: as in `evaluate`.
        xi, seed, progress: for "learn": the caution of `solve(scheme="safe")`, the seed of the
            split, and a callback.
        audit, ignore: whether to check the model against the episodes, as `audit` does, and the
            unused columns to pass over.
        options: those of `estimate`, such as `estimator`, `dead_ends` and `device`.

    >>> import torchup as tu
    >>> log = tu.domains.sample(tu.domains.make("fatigue", cost=0), episodes=1000, seed=0)
    >>> tu.compare(log, {0: 1, 1: 1, 2: 1}, "logged", gamma=0.9).verdict
    'better'
    """
    problem = {"gamma": gamma, "start": start}
    table = _Table(*_read(log, options), options, problem, method, xi, progress)
    if is_learn(new) and not isinstance(old, str):
        # Half of the log may lack states that the policy has to cover.
        old = as_policy(table.model, old, read_problem(table.model, gamma, method, start)[1])
    return judge(table, new, old, level=level, seed=seed, audit=AuditOptions(audit, ignore))


def rank(
    log: Data | Sequence[Data] | Mapping[Any, Data],
    policies: Mapping[Any, Any] | Sequence[Any],
    *,
    gamma: float | Tensor,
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
        gamma, start, method: as in `evaluate`.
        audit, ignore: whether to check the model against the episodes, as `audit` does, and the
            unused columns to pass over.
        options: those of `estimate`, such as `estimator`, `dead_ends` and `device`.

    >>> import torchup as tu
    >>> log = tu.domains.sample(tu.domains.make("fatigue", cost=0), episodes=1000, seed=0)
    >>> tu.rank(log, {"never": [0, 0, 0], "always": [1, 1, 1]}, gamma=0.9).best
    'always'
    """
    if (xi := as_number("xi", xi)) < 0:
        raise InputError(
            f"xi must not be negative, or uncertainty would raise a score; got {xi:g}."
        )
    named = by_name(policies)
    if isinstance(log, Sequence | Mapping) and not isinstance(log, str):
        data = [_read(own, options) for own in _own_logs(log, named)]
    else:
        data = [_read(log, options)] * len(named)
    candidates = {
        name: (rows, evaluate(model, policy, gamma=gamma, method=method, start=start))
        for (model, rows), (name, policy) in zip(data, named.items(), strict=True)
    }
    return order_policies(
        candidates, score=score, xi=xi, minimum=minimum, audit=AuditOptions(audit, ignore)
    )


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


def _read(data: Data, options: dict[str, Any]) -> tuple[Model, StreamedLog | None]:
    """The model, which `estimate` makes with these options, and the rows if there are any."""
    if isinstance(data, ModelWithRows):
        return data.model, data.log
    if isinstance(data, Model):
        if options:
            raise InputError(f"A model is already estimated, so it takes no {', '.join(options)}.")
        return data, None
    if isinstance(data, StreamedLog):
        return estimate(data.statistics(), **options), data
    return estimate(data, **options), None


@dataclass(frozen=True, eq=False)
class _Table:
    """The `Learner` of a table. `problem` is what `evaluate` and `solve` both take."""

    model: Model
    log: StreamedLog | None
    options: dict[str, Any]
    problem: dict[str, Any]
    method: str
    xi: float
    progress: Progress | None

    def on(self, part: Transitions) -> "_Table":
        """A state that only the rest of the log acts in is unknown, and no dead end."""
        whole = self.model
        assert whole.statistics is not None
        if whole.dead_ends == "terminal":
            ends = part.terminated | whole.statistics.dead_ends[part.next_state]
            part = part.with_fields(terminated=ends, marks_termination=True)
        statistics = replace(part.statistics(), start_counts=whole.statistics.start_counts)
        options: dict[str, Any] = self.options | {"dead_ends": "unknown"}
        model = estimate(statistics, **options)
        if model.table is not None and model.episodic and whole.terminal.any():
            ending, labels = (
                replace(model.table, live=~whole.terminal),
                (model.states, model.actions),
            )
            model = fit_model(
                ending, model.estimator, *labels, options.get("available"), model.start
            )
            model = replace(model, statistics=statistics, dead_ends=whole.dead_ends)
        if whole.episodic and not model.episodic and self.problem["gamma"] == 1:
            raise InputError(
                "One half of the log has no episode that ends, which gamma = 1 needs. Too few "
                "episodes end to learn on one half and assess on the other: use a gamma below 1."
            )
        return replace(self, model=model, log=part)

    def evaluate(self, policy: Any, role: str) -> Solution:
        return evaluate(self.model, policy, method=self.method, **self.problem)

    def learn(self, old: Solution) -> Tensor:
        found = solve(self.model, xi=self.xi, scheme="safe", progress=self.progress, **self.problem)
        never_seen = seen_at_most(self.model, 0).all(-1, keepdim=True)
        return torch.where(never_seen, old.policy, found.policy)

    def by_label(self, evaluated: Solution) -> dict[Any, dict[Any, float]]:
        return by_label(self.model, evaluated.policy)
