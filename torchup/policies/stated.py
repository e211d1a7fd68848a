"""From a policy as a user states it to a `Policy`."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from torchup.data.features import columns_in, features_of
from torchup.data.other_columns import Column
from torchup.data.transitions import Transitions
from torchup.errors import InputError
from torchup.policies.amounts import by_formulas
from torchup.policies.choices import Choices, Policy
from torchup.policies.forms import ByStep, PartialPolicy, is_logged
from torchup.policies.functions import from_function
from torchup.policies.rules import Rules, spelled_out

_FORMS = (
    'On features, a policy is "logged", "always=ACTION", rules with the columns when and action, '
    "a learned policy, or a function of a batch of states."
)


def as_policy(
    stated: Any, log: Transitions, *, horizon: int | None, like: Tensor, seed: int = 0
) -> Policy:
    """The policy on a log with vector states. A function gets its states in the type of `like`.

    Anything with the method `probabilities(columns, actions)` acts on named columns, as `Rules` do.
    """
    stated = spelled_out(stated)
    if is_logged(stated):
        return lambda states, _: _left_to_the_log(states, log)
    if isinstance(stated, ByStep):
        if len(stated.policies) != horizon:
            raise InputError(
                f"The policy has {len(stated.policies):,} steps, so it needs that horizon; got "
                f"{horizon}."
            )
        options: dict[str, Any] = {"horizon": horizon, "like": like, "seed": seed}
        return _by_step([as_policy(each, log, **options) for each in stated.policies])
    if hasattr(stated, "probabilities"):
        return _on_columns(stated, log, horizon)
    if isinstance(stated, PartialPolicy) and callable(stated.choices):
        if not is_logged(stated.otherwise) or log.continuous_actions:
            raise InputError(
                'On features, a PartialPolicy takes otherwise="logged" alone, and discrete actions.'
            )
        return from_function(stated.choices, log, like, seed, gaps=True)
    if callable(stated):
        return from_function(stated, log, like, seed)
    if isinstance(stated, Mapping | PartialPolicy):
        raise InputError(f"{_FORMS} A table of states cannot cover states that are new.")
    raise InputError(f"{_FORMS} Got {stated!r:.60}.")


def named_columns(
    log: Transitions, states: Tensor, step: Tensor | None = None
) -> dict[str, Column]:
    """The features of these states by name, and their step if it is given."""
    columns = columns_in(states.flatten(1), features_of(log))
    if step is not None:
        columns[step_name(log)] = Column(step.double())
    return columns


def step_name(log: Transitions) -> str:
    """What rules and policy files call the step, which a feature's name must not hide."""
    return "steps_done" if "step" in map(str.lower, features_of(log)) else "step"


def _left_to_the_log(states: Tensor, log: Transitions) -> Choices:
    everywhere = torch.ones(len(states), dtype=torch.bool, device="cpu")
    return Choices(log.reward.new_zeros(len(states), max(log.n_actions, 1)), everywhere)


def _on_columns(stated: Any, log: Transitions, horizon: int | None) -> Policy:
    if isinstance(stated, Rules) and step_name(log) in stated.names and not horizon:
        raise InputError("A rule names the step, which needs --horizon (horizon=).")
    amounts = by_formulas(stated, log) if log.continuous_actions else None

    def choose(states: Tensor, step: Tensor) -> Choices:
        columns = named_columns(log, states, step if horizon else None)
        return amounts(columns) if amounts else Choices(*stated.probabilities(columns, log.actions))

    return choose


def _by_step(policies: list[Policy]) -> Policy:
    def choose(states: Tensor, step: Tensor) -> Choices:
        steps = step.clamp(max=len(policies) - 1)
        parts = [
            vars(policies[t](states[steps == t], step[steps == t])) for t in steps.unique().tolist()
        ]
        place = steps.argsort(stable=True).argsort()
        given = (name for name, value in parts[0].items() if value is not None)
        return Choices(**{name: torch.cat([x[name] for x in parts])[place] for name in given})

    return choose
