"""Comparing and ranking policies with fitted Q-networks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from torchup.assessment.splitting import Split, learning_counts
from torchup.assessment.verdict import direction, verdict
from torchup.data.estimate import Estimate, normal_quantile
from torchup.data.transitions import Transitions
from torchup.errors import InputError
from torchup.models.arguments import as_number
from torchup.networks.fit import Fit
from torchup.networks.fitting import check_log, evaluate, solve
from torchup.networks.policies import Policy
from torchup.networks.training import Progress, Training


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison:
    """The result of `compare`.

    Attributes:
        gain: the new policy's expected return less the old one's, with its paired σ.
        verdict: `better`, `worse` or `cannot tell`.
        level: the probability that the verdict's interval holds.
        new, old: the two policies, evaluated on the data that assess them.
        split: how the log was halved for "learn"; otherwise None.
    """

    gain: Estimate
    verdict: str
    level: float
    new: Fit
    old: Fit
    new_return: Estimate
    old_return: Estimate
    split: Split | None

    def __repr__(self) -> str:
        return f"Comparison({self.verdict}: gain {self.gain})"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Ranking:
    """The result of `rank`. Every tensor is (P,), with the P policies in the order given.

    Attributes:
        scores: J − ξσJ.
        order: indices of the policies, the best first.
    """

    names: tuple[Any, ...]
    scores: Tensor
    returns: Estimate
    order: Tensor
    xi: float

    def __repr__(self) -> str:
        return f"Ranking({len(self.names)} policies, the best is {self.best!r})"

    @property
    def best(self) -> Any:
        """The name of the policy with the highest score."""
        return self.names[int(self.order[0])]


def compare(
    network: nn.Module,
    log: Transitions,
    new: Policy | str,
    old: Policy,
    *,
    gamma: float,
    start_states: Any = None,
    level: float = 0.95,
    training: Training | None = None,
    seed: int = 0,
    logdir: str | Path | None = None,
    progress: Progress | None = None,
) -> Comparison:
    """The gain of one policy over another, its interval, and a verdict.

    Both are evaluated on the same transitions, so the errors that they share cancel. The interval
    is honest only for policies that were not chosen on this log. With `new="learn"`, fitted Q
    iteration learns one on half of the log, and the other half assesses it.

    The other arguments are those of `evaluate` and `Fit.expected_return`. Each fit writes to its
    own folder under `logdir`, and `progress` counts the fits.
    """
    normal_quantile(level)
    check_log(log)
    learn = isinstance(new, str) and new == "learn"
    for policy in (old,) if learn else (new, old):
        if not callable(policy):
            raise InputError(
                "compare takes functions from a batch of states to action probabilities, or "
                f'"learn" as the new policy; got {policy!r:.60}.'
            )
    stages = ["learn"] * learn + ["old", "new"]

    def options(stage: str) -> dict[str, Any]:
        if progress is not None:
            progress(stages.index(stage), len(stages))
        folder = None if logdir is None else Path(logdir) / stage
        return {"gamma": gamma, "training": training, "seed": seed, "logdir": folder}

    split, assessing = None, log
    if isinstance(new, str):
        learning, split = learning_counts(log, seed)
        new = solve(network, _part(log, learning), **options("learn")).greedy()
        assessing = _part(log, (1 if log.count is None else log.count) - learning)
        if start_states is None and log.first.any():
            # The first state of a single long run may fall into the other half.
            repeats = 1 if log.count is None else log.count[log.first]
            start_states = log.state[log.first].repeat_interleave(repeats, 0)
    before = evaluate(network, assessing, old, **options("old"))
    old_return, old_parts = before._return(start_states, "The old policy")
    after = evaluate(network, assessing, new, **options("new"))
    new_return, new_parts = after._return(start_states, "The new policy")
    if progress is not None:
        progress(len(stages), len(stages))

    variance = (new_parts.influence - old_parts.influence).square().sum()
    variance += new_parts.undetermined**2 + old_parts.undetermined**2
    gain = Estimate(new_return.value - old_return.value, variance.sqrt().to(new_return.std.dtype))
    # A gain that finishing the two fits could undo, or that is rounding, decides nothing.
    rounding = 100 * torch.finfo(gain.value.dtype).eps * old_return.value.abs()
    margin = (new_parts.unsolved - old_parts.unsolved).abs() + rounding
    return Comparison(
        gain=gain,
        verdict=verdict(direction(gain, level, margin)),
        level=level,
        new=after,
        old=before,
        new_return=new_return,
        old_return=old_return,
        split=split,
    )


def rank(
    fits: Mapping[Any, Fit] | Sequence[Fit], *, xi: float = 2.0, start_states: Any = None
) -> Ranking:
    """Order fitted policies by J − ξσJ. They may share a log, or each have its own.

    `fits` is {name: fit}, or a list, whose names are 0, 1, 2, and so on. Without `start_states`,
    each fit starts where its own log does.
    """
    xi = as_number("xi", xi)
    named = dict(enumerate(fits)) if isinstance(fits, Sequence) else fits
    if not (isinstance(named, Mapping) and named) or not all(
        isinstance(fit, Fit) for fit in named.values()
    ):
        raise InputError(
            "rank needs one or more results of neural.evaluate or neural.solve, as a list or as "
            "{name: fit}."
        )
    if len(gammas := {fit.gamma for fit in named.values()}) > 1:
        raise InputError(f"Returns at different discounts cannot be ranked: {sorted(gammas)}.")
    each = []
    for name, fit in named.items():
        each.append(fit._return(start_states, f"Policy {name!r}")[0])
    returns = Estimate(torch.stack([j.value for j in each]), torch.stack([j.std for j in each]))
    scores = returns.value - xi * returns.std
    order = scores.argsort(descending=True, stable=True)
    return Ranking(names=tuple(named), scores=scores, returns=returns, order=order, xi=xi)


def _part(log: Transitions, count: Tensor) -> Transitions:
    return log.with_fields(count=count)[count > 0]
