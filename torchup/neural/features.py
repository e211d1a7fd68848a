"""A network's view of a log whose states are columns of numbers and text."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from torchup.assessment.order import Order
from torchup.data.formula import columns_of, simplify
from torchup.data.labels import Labels
from torchup.data.other_columns import Column
from torchup.data.policies import PartialPolicy, check_horizon, is_logged
from torchup.data.rules import Rules
from torchup.data.scalars import check_seed
from torchup.data.study_end import study_length
from torchup.data.transitions import Transitions
from torchup.errors import InputError
from torchup.models.arguments import as_number
from torchup.networks.encoding import DefaultNetwork, Encoding, Feature
from torchup.networks.fitting import solve
from torchup.networks.learned import LearnedPolicy
from torchup.networks.probe import standardiser
from torchup.networks.training import Progress, Training
from torchup.numerics.memory import check_fits

_WIDTH, _FIRST_LAYER, _MOST_ENTRIES, _MOST_ACTIONS = 24, 800, 200, 20
_BYTES_AN_ENTRY = 80


class Features:
    """The state's columns as numbers, with a default network for them.

    Args:
        log: one whose states are labels, such as `read_log(..., state="a,b", features=True)` gives.
            A column of numbers counts as a number, and any other as one 0 or 1 for each text.
        horizon: only so many steps of each episode count. The step becomes one more feature.

    Attributes:
        log: the log with vector states, for `evaluate` and `compare`.
        training: the settings that suit `network`.
    """

    training = Training(adam_steps=1000, learning_rate=0.02)

    def __init__(self, log: Transitions, *, horizon: int | None = None) -> None:
        if not isinstance(log, Transitions) or (log.has_vector_states and not log.features):
            raise InputError("Features takes Transitions whose states are labels or features.")
        self.horizon = None if horizon is None else check_horizon(horizon)
        log = log if log.open_ended is None else log[~log.open_ended]
        # A terminal state may be any placeholder.
        if log.features:
            onward = log.next_state.where(~log.terminated[:, None], log.state)
            columns = log.state_columns(torch.cat([log.state, onward]))
            here, there = torch.arange(2 * len(log), device="cpu").chunk(2)
        else:
            onward = log.next_state.where(~log.terminated, log.state)
            used, (here, there) = torch.stack([log.state, onward]).unique(return_inverse=True)
            labels = Labels([log.states[i] for i in used.tolist()], log.states.columns)
            columns = _named_columns(labels)
        self.encoding = Encoding(tuple(Feature.of(*each) for each in columns.items()))
        _check_size(sum(each.width for each in self.encoding.features), log)
        states = self.encoding.encode(columns)
        self.log = log.with_fields(
            state=states[here], next_state=states[there], states=Labels(()), features={}
        )
        if self.horizon is not None:
            self.log = _within(self.log, self.horizon)
            name = "steps_done" if "step" in map(simplify, columns) else "step"
            self.encoding = Encoding((*self.encoding.features, Feature(name)))

    def network(self, seed: int = 0) -> nn.Module:
        """Two tanh layers on the standardised features. It is small enough for an exact σQ."""
        first = min(_WIDTH, _FIRST_LAYER // self.log.state.shape[1])
        widths = first, _WIDTH, self.log.n_actions
        return DefaultNetwork(*standardiser(self.log.state), widths, check_seed(seed))

    def policy(self, stated: Rules | LearnedPolicy | str) -> Any:
        """Rules on the features, a learned policy or "logged", as `evaluate` takes them."""
        if isinstance(stated, LearnedPolicy):
            places = self.log.actions.indices(stated.actions, "action of the learned policy")
            each = torch.eye(self.log.n_actions, device="cpu")[places]

            def learned(states: Tensor) -> Tensor:
                q, std = stated.values(self.encoding.decode(states))
                return each[(q - stated.xi * std).argmax(1)]

            return learned
        if is_logged(stated):
            return stated
        if not isinstance(stated, Rules):
            raise InputError(
                "On features, a policy is a list of rules, with the columns when and action; or a "
                "learned policy; or logged. A table of states cannot cover states that are new."
            )

        def by_rules(states: Tensor) -> Tensor:
            return stated.probabilities(self.encoding.decode(states), self.log.actions)[0]

        stated.warn_of_unused(self.encoding.decode(self.log.state))
        return PartialPolicy(by_rules) if any(map(is_logged, stated.choices)) else by_rules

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
        xi, log = as_number("xi", xi), self.log if rows is None else rows
        options: dict[str, Any] = {"gamma": gamma, "seed": seed, "progress": progress}
        training = replace(self.training, cross_fit=False)
        fit = solve(self.network(seed), log, training=training, **options)
        return LearnedPolicy(
            encoding=self.encoding,
            actions=log.actions,
            xi=xi,
            gamma=fit.gamma,
            horizon=self.horizon,
            _network=fit.network,
            _covariance_root=fit.covariance_root(),
        )


def _named_columns(states: Labels) -> dict[str, Column]:
    """Each part of the labels under one name."""
    columns = columns_of(states)
    names = states.columns or [name for name in columns if name != "state"] or ["state"]
    return {name: columns[name] for name in names}


def _check_size(width: int, log: Transitions) -> None:
    if width > _MOST_ENTRIES or log.n_actions > _MOST_ACTIONS:
        raise InputError(
            f"The default network takes up to {_MOST_ENTRIES} numbers and texts, and "
            f"{_MOST_ACTIONS} actions; the log has {width:,} and {log.n_actions:,}. Use fewer, or "
            "pass your own network to torchup.neural."
        )
    check_fits(_BYTES_AN_ENTRY * width * len(log), "Encoding the features", "Use fewer rows.")


def _within(log: Transitions, horizon: int) -> Transitions:
    """Each episode's first steps, which end at the horizon, and know their number."""
    if log.episode is None or (order := Order.of(log)) is None:
        raise InputError("A horizon on features needs episodes, with their rows in order of time.")
    log, step = order.log, order.step
    longest = int(step.max()) + 1
    if horizon > longest and (study_length(log) or not log.terminated[step == longest - 1].all()):
        raise InputError(
            f"The longest episode stops after {longest:,} steps, so features cannot tell what "
            f"happens up to the horizon of {horizon:,}. Lower it, or use --state for a table."
        )
    number = step.double()[:, None]
    return log.with_fields(
        state=torch.cat([log.state, number], 1),
        next_state=torch.cat([log.next_state, number + 1], 1),
        terminated=log.terminated | (step == horizon - 1),
        marks_termination=True,
    )[step < horizon]
