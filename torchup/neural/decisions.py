"""Comparing and ranking policies with fitted Q-networks."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from torchup.assessment.comparison import Comparison, is_learn, judge
from torchup.assessment.measuring import AuditOptions
from torchup.assessment.ranking import Ranking, order_policies
from torchup.data.policies import PartialPolicy, is_logged
from torchup.data.transitions import Transitions
from torchup.errors import InputError
from torchup.models.arguments import as_number
from torchup.networks.corrected import Corrected
from torchup.networks.fit import Fit
from torchup.networks.fitting import check_log
from torchup.networks.policies import Policy
from torchup.networks.training import Progress, Training
from torchup.neural.learners import NetworkLearner, warn_of_cautions


def compare(
    network: nn.Module,
    log: Transitions,
    new: Policy | PartialPolicy | str,
    old: Policy | PartialPolicy | str,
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
    `evaluate` and `Fit.expected_return`. Each fit writes to its own folder under `logdir`, and
    `progress` counts the fits.
    """
    check_log(log)
    for policy in (old,) if is_learn(new) else (new, old):
        if not (callable(policy) or is_logged(policy) or isinstance(policy, PartialPolicy)):
            raise InputError(
                "compare takes functions from a batch of states to what is done there, "
                f'"logged", or "learn" as the new policy; got {policy!r:.60}.'
            )
    stages = ("old", "learn", "new") if is_learn(new) else ("old", "new")
    options = {"gamma": gamma, "training": training, "seed": seed}
    learner = NetworkLearner(
        network=network,
        log=log,
        options=options,
        start_states=start_states,
        logdir=logdir,
        stages=stages,
        progress=progress,
    )
    result = judge(learner, new, old, level=level, seed=seed, audit=AuditOptions(audit, ignore))
    if progress is not None:
        progress(len(stages), len(stages))
    warn_of_cautions({"The old policy": result.old, "The new policy": result.new})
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
    warn_of_cautions({f"Policy {name!r}": fit for name, fit in started.items()})
    candidates = {name: (fit.log, fit) for name, fit in started.items()}
    return order_policies(
        candidates, score="bound", xi=xi, minimum=None, audit=AuditOptions(audit, ignore)
    )
