"""Comparing and ranking policies with fitted Q-networks."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import nn

from torchup.assessment.comparison import Comparison, is_learn, judge
from torchup.assessment.measuring import AuditOptions
from torchup.assessment.ranking import Ranking, order_policies
from torchup.data.transitions import Transitions
from torchup.errors import InputError, TorchupWarning
from torchup.models.arguments import as_number
from torchup.networks.behaviour import is_logged
from torchup.networks.corrected import Corrected
from torchup.networks.fit import Fit
from torchup.networks.fitting import check_log, evaluate, solve
from torchup.networks.policies import Policy
from torchup.networks.training import Progress, Training


def compare(
    network: nn.Module,
    log: Transitions,
    new: Policy | str,
    old: Policy | str,
    *,
    gamma: float,
    start_states: Any = None,
    level: float = 0.95,
    training: Training | None = None,
    seed: int = 0,
    logdir: str | Path | None = None,
    progress: Progress | None = None,
    audit: bool = True,
    ignore: Collection[str] = (),
) -> Comparison[Fit]:
    """The gain of one policy over another, its interval, and a verdict.

    Both are evaluated on the same transitions, so the errors that they share cancel. The interval
    is honest only for policies that were not chosen on this log. With `new="learn"`, fitted Q
    iteration learns one on half of the log, and the other half assesses it.

    `audit` and `ignore` are those of `torchup.compare`. The other arguments are those of
    `evaluate` and `Fit.expected_return`. Each fit writes to its own
    folder under `logdir`, and `progress` counts the fits.
    """
    check_log(log)
    for policy in (old,) if is_learn(new) else (new, old):
        if not (callable(policy) or is_logged(policy)):
            raise InputError(
                "compare takes functions from a batch of states to what is done there, "
                f'"logged", or "learn" as the new policy; got {policy!r:.60}.'
            )
    stages = ("old", "learn", "new") if is_learn(new) else ("old", "new")
    options = {"gamma": gamma, "training": training, "seed": seed}
    learner = _Networks(network, log, start_states, options, logdir, stages, progress)
    result = judge(learner, new, old, level=level, seed=seed, audit=AuditOptions(audit, ignore))
    if progress is not None:
        progress(len(stages), len(stages))
    _warn({"The old policy": result.old, "The new policy": result.new})
    return result


def rank(
    fits: Mapping[Any, Corrected] | Sequence[Corrected],
    *,
    xi: float = 2.0,
    start_states: Any = None,
    audit: bool = True,
    ignore: Collection[str] = (),
) -> Ranking[Corrected]:
    """Order fitted policies by J − ξσJ. They may share a log, or each have its own.

    `fits` is {name: fit}, or a list, whose names are 0, 1, 2, and so on. Without `start_states`,
    each fit starts where its own log does.
    """
    xi = as_number("xi", xi)
    named = dict(enumerate(fits)) if isinstance(fits, Sequence) else fits
    if not (isinstance(named, Mapping) and named) or not all(
        isinstance(fit, Corrected) for fit in named.values()
    ):
        raise InputError(
            "rank needs one or more results of neural.evaluate, solve or correct, as a list or "
            "as {name: fit}."
        )
    if len(gammas := {fit.gamma for fit in named.values()}) > 1:
        raise InputError(f"Returns at different discounts cannot be ranked: {sorted(gammas)}.")
    started = {name: fit.starting_at(start_states).quietly() for name, fit in named.items()}
    _warn({f"Policy {name!r}": fit for name, fit in started.items()})
    candidates = {name: (fit.log, fit) for name, fit in started.items()}
    return order_policies(
        candidates, score="bound", xi=xi, minimum=None, audit=AuditOptions(audit, ignore)
    )


def _warn(fits: Mapping[str, Corrected]) -> None:
    for name, fit in fits.items():
        for caution in fit.cautions:
            warnings.warn(f"{name}: {caution.sentence}", TorchupWarning, stacklevel=3)


@dataclass(frozen=True, eq=False)
class _Networks:
    """The `Learner` that fits a copy of one network for each policy."""

    network: nn.Module
    log: Transitions
    start_states: Any
    options: dict[str, Any]
    logdir: str | Path | None
    stages: tuple[str, ...]
    progress: Progress | None

    def on(self, part: Transitions) -> "_Networks":
        starts, log = self.start_states, self.log
        if starts is None and log.first.any():
            # The first state of a single long run may fall into the other half.
            starts = log.state[log.first].repeat_interleave(log.repeats[log.first], 0)
        return replace(self, log=part, start_states=starts)

    def anew(self, log: Any) -> "_Networks":
        return replace(self, log=log)

    def evaluate(self, policy: Any, role: str) -> Fit:
        fit = evaluate(self.network, self.log, policy, **self._begin(role))
        return fit.starting_at(self.start_states).quietly()

    def learn(self, old: Fit) -> Policy:
        options = self._begin("learn")
        options["training"] = replace(options["training"] or Training(), cross_fit=False)
        return solve(self.network, self.log, **options).greedy()

    def by_label(self, evaluated: Fit) -> dict[Any, dict[Any, float]]:
        raise InputError("Vector states have no labels. Call new.policy(states) instead.")

    def _begin(self, stage: str) -> dict[str, Any]:
        if self.progress is not None:
            self.progress(self.stages.index(stage), len(self.stages))
        return self.options | {"logdir": None if self.logdir is None else Path(self.logdir) / stage}
