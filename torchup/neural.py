"""Error bars for Q-functions that are neural networks, on logs with vector states."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import nn

from torchup.data.features import as_floats, features_of
from torchup.data.fingerprint import fingerprint
from torchup.data.folds import FOLDS, Progress
from torchup.data.formula import columns_of
from torchup.data.labels import Labels
from torchup.data.other_columns import Column
from torchup.data.transitions import Transitions
from torchup.errors import InputError
from torchup.inference import comparison
from torchup.inference.comparison import Comparison
from torchup.inference.evaluators import CrossFit
from torchup.inference.fit import Fit
from torchup.inference.measuring import Standards
from torchup.inference.ranking import Ranking, order_policies
from torchup.learners.learned import LearnedPolicy, coded, load_policy
from torchup.learners.network import DefaultNetwork, check_network
from torchup.learners.sources import Finished, Network
from torchup.learners.task import Task
from torchup.learners.training import DEFAULT_TRAINING, Training
from torchup.policies.stated import named_columns

__all__ = [
    "Comparison",
    "Corrected",
    "Features",
    "Fit",
    "LearnedPolicy",
    "Ranking",
    "Training",
    "compare",
    "correct",
    "evaluate",
    "load_policy",
    "rank",
    "solve",
]

Corrected = Fit


def evaluate(
    network: nn.Module,
    log: Transitions,
    policy: Any,
    *,
    gamma: float,
    training: Training | None = None,
    seed: int = 0,
    logdir: str | Path | None = None,
    progress: Progress | None = None,
) -> Fit:
    """Fit a copy of a network to a policy's Q-function, and give its error bars.

    Args:
        network: maps (N, ...) states to (N, A) values. For continuous actions it maps
            (states, actions) to N values. It is not changed. The fit starts from its parameters,
            runs on its device, and leaves frozen parameters as they are.
        log: transitions with vector states.
        policy: maps a batch of states to (N, A) action probabilities, or to (N, K) continuous
            actions or a torch distribution of them. "logged" is the policy that made the log.
            `PartialPolicy(function)` is the logged one where the function gives a row of zeros.
        gamma: the discount, from 0 to 1. At 1, the policy's episodes must end.
        logdir: the training curves go to a new folder in it, for TensorBoard.

    In one state, one action pays 1 and the other 0:

    >>> import torchup as tu
    >>> ones, action = torch.ones(100, 1), torch.arange(100) % 2
    >>> log = tu.Transitions(ones, action, action, ones)
    >>> fit = tu.neural.evaluate(torch.nn.Linear(1, 2), log, "always=1", gamma=0.9)
    >>> fit.q([[1.0]]).round(decimals=2).tolist()
    [[9.0, 10.0]]
    """
    options = _options(network, log, training, logdir)
    fit = CrossFit.of(log, gamma=gamma, seed=seed, progress=progress, **options).evaluate(policy)
    return _with_curves(fit, logdir)


def solve(
    network: nn.Module,
    log: Transitions,
    *,
    gamma: float,
    training: Training | None = None,
    seed: int = 0,
    logdir: str | Path | None = None,
    progress: Progress | None = None,
) -> Fit:
    """Fitted Q iteration: as `evaluate`, for the policy that is greedy in the fitted values.

    The policy is chosen on the log, so its Q looks too good there. Its return is that of the
    policies that the same training finds on each half of the log.
    """
    options = _options(network, log, training, logdir)
    fit = CrossFit.of(log, gamma=gamma, seed=seed, progress=progress, **options).greedy()
    return _with_curves(fit, logdir)


def correct(
    q: Callable[..., Any], log: Transitions, policy: Any, *, gamma: float, seed: int = 0
) -> Fit:
    """A policy's return and its error bar, from a Q-function that was trained elsewhere.

    Args:
        q: a module or a function that maps (N, ...) states to (N, A) values, or for continuous
            actions maps (states, actions) to N values. It estimates Q of `policy` at `gamma`. It is
            not refitted, and need not be differentiable.
        log, policy, gamma: as in `evaluate`.
    """
    _check_log(log)
    return CrossFit.of(log, Finished.of(q), gamma=gamma, seed=seed).evaluate(policy)


def compare(
    network: nn.Module,
    log: Transitions,
    new: Any,
    old: Any,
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
    """`torchup.compare` with the network as its learner, and the arguments of `evaluate`.

    With `new="learn"`, the policy is greedy in the network's Q.
    """
    options = _options(network, log, training, logdir)
    options |= {"level": level, "audit": audit, "ignore": ignore, "progress": progress}
    result = comparison.compare(
        log, new, old, gamma=gamma, start=start_states, xi=0, seed=seed, **options
    )
    for fit in result.old, result.new:
        _with_curves(fit, logdir)
    return result


def rank(
    fits: Mapping[Any, Fit] | Sequence[Fit],
    *,
    xi: float = 2.0,
    start_states: Any = None,
    audit: bool = True,
    ignore: Collection[str] = (),
) -> Ranking[Fit]:
    """Order fitted policies by J − ξσJ. They may share a log, or each have its own.

    `fits` is {name: fit}, or a list, whose names are 0, 1, 2, and so on. Without `start_states`,
    each fit starts where its own log does.
    """
    named = dict(enumerate(fits)) if isinstance(fits, Sequence) else fits
    if not (isinstance(named, Mapping) and named) or not all(
        isinstance(fit, Fit) for fit in named.values()
    ):
        raise InputError(
            "rank needs one or more results of neural.evaluate, solve or correct, as a list or "
            "as {name: fit}."
        )
    if len(gammas := {fit.gamma for fit in named.values()}) > 1:
        raise InputError(f"Returns at different discounts cannot be ranked: {sorted(gammas)}.")
    candidates = {name: (fit.log, fit.starting_at(start_states)) for name, fit in named.items()}
    standards = Standards(audit, ignore)
    return order_policies(candidates, score="bound", xi=xi, minimum=None, standards=standards)


class Features:
    """The default network for a log whose states are columns of numbers and text.

    Args:
        log: such as `read_log(..., state="a,b", features=True)` gives.
        horizon: only so many steps of each episode count. The step becomes one more feature.

    Attributes:
        log: the log for `evaluate` and `compare`.
        training: the settings that suit `network`.
    """

    training = DEFAULT_TRAINING

    def __init__(self, log: Transitions, *, horizon: int | None = None) -> None:
        if not isinstance(log, Transitions):
            raise InputError(f"Features takes Transitions, not {type(log).__name__}.")
        self._given = self.log = log if log.has_vector_states else _with_parts_as_features(log)
        self.horizon = horizon
        if horizon is not None:
            task = Task.of(self.log, horizon=horizon)
            here = named_columns(task.log, task.log.state, task.step)
            there = named_columns(task.log, task.log.next_state, task.step + 1)
            self.log = _with_states(task.log, here, there).with_fields(marks_termination=True)

    def network(self, seed: int = 0) -> nn.Module:
        """Two tanh layers on the standardised features."""
        return DefaultNetwork.of(self.log.state, features_of(self.log), self.log.n_actions, seed)

    def policy(self, stated: Any) -> Any:
        """Rules on the features, a learned policy or "logged", as `evaluate` takes them."""
        return stated

    def learn(
        self,
        *,
        gamma: float,
        xi: float = 0.0,
        seed: int = 0,
        rows: Transitions | None = None,
        progress: Progress | None = None,
    ) -> LearnedPolicy:
        """By fitted Q iteration, on `log` or on some `rows` of it."""
        log, horizon = (self._given, self.horizon) if rows is None else (rows, None)
        task = Task.of(log, gamma=gamma, horizon=horizon, seed=seed, progress=progress)
        return LearnedPolicy.of(task, xi=xi, learned_on=fingerprint(log))


def _with_parts_as_features(log: Transitions) -> Transitions:
    # A terminal state may be any placeholder.
    onward = log.next_state.where(~log.terminated, log.state)
    used, places = torch.stack([log.state, onward]).unique(return_inverse=True)
    columns = dict(columns_of(Labels([log.states[i] for i in used.tolist()], log.states.columns)))
    names = log.states.columns or [name for name in columns if name != "state"] or ["state"]
    for name in names:
        with suppress(InputError):
            columns[name] = Column(coded(name, columns[name], None))
    return _with_states(log, *({name: columns[name][x] for name in names} for x in places))


def _with_states(log: Transitions, here: dict[str, Any], there: dict[str, Any]) -> Transitions:
    states = (
        torch.stack([*map(as_floats, here.values())], 1),
        torch.stack([*map(as_floats, there.values())], 1),
    )
    features = {name: column.labels for name, column in here.items()}
    return log.with_fields(
        state=states[0], next_state=states[1], features=features, states=Labels(())
    )


def _check_log(log: object) -> None:
    if not isinstance(log, Transitions):
        raise InputError(f"The log must be a Transitions, not {type(log).__name__}.")
    if not log.has_vector_states:
        raise InputError(
            "A network needs vector states, but this log's states are labels. Give state and "
            "next_state the shape (N, D): one-hot rows for labels, or x[:, None] for one number. "
            "In read_log, pass features=True."
        )


def _options(
    network: nn.Module, log: Transitions, training: Training | None, logdir: str | Path | None
) -> dict[str, Any]:
    _check_log(log)
    check_network(network)
    learner = Network(network, training or Training(), logdir)
    return {"learner": learner, "folds": 1 if learner.training.cross_fit is False else FOLDS}


def _with_curves(fit: Fit, logdir: str | Path | None) -> Fit:
    """The network is fitted to all rows only once Q is needed, or its curves are."""
    if logdir is not None:
        _ = fit.q_function
    return fit
