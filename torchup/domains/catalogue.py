"""Domains by name, in the spelling that the commands share: `name:option=value,option=value`."""

import inspect
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from torchup.domains.archery import archery
from torchup.domains.bandit import bandit
from torchup.domains.deep_sea import deep_sea
from torchup.domains.domain import Domain
from torchup.domains.environment import Simulator
from torchup.domains.from_gymnasium import GymnasiumSimulator
from torchup.domains.garnet import garnet
from torchup.domains.grid import grid
from torchup.domains.hidden.binned_pole import BinnedPole
from torchup.domains.hidden.binned_room import BinnedRoom
from torchup.domains.hidden.fading_offer import FadingOffer
from torchup.domains.hidden.fatigue import Fatigue
from torchup.domains.hidden.triage import Triage
from torchup.domains.hidden.units import DifferentUnits
from torchup.domains.hidden.world import HiddenWorld
from torchup.domains.icu_sepsis import icu_sepsis
from torchup.domains.inventory import inventory
from torchup.domains.river_swim import river_swim
from torchup.domains.six_arms import six_arms
from torchup.domains.trap import trap
from torchup.domains.two_state import two_state
from torchup.domains.wet_chicken import wet_chicken
from torchup.domains.wet_chicken_2d import wet_chicken_2d
from torchup.errors import InputError, check_choice, did_you_mean, import_extra

_TABLES: dict[str, Callable[..., Any]] = {
    "archery": archery,
    "bandit": bandit,
    "deep-sea": deep_sea,
    "garnet": garnet,
    "grid": grid,
    "icu-sepsis": icu_sepsis,
    "inventory": inventory,
    "river-swim": river_swim,
    "six-arms": six_arms,
    "trap": trap,
    "two-state": two_state,
    "wet-chicken": wet_chicken,
    "wet-chicken-2d": wet_chicken_2d,
}
NAMES = tuple(_TABLES)
_HIDDEN_WORLDS = BinnedPole, BinnedRoom, DifferentUnits, FadingOffer, Fatigue, Triage
_BUILDERS = _TABLES | {world.name: world for world in _HIDDEN_WORLDS}
_GYMNASIUM_ID = re.compile(r".+-v\d+")


def make(name: str, /, **options: Any) -> Any:
    """A built-in `Domain` or `HiddenWorld`, or the table of a Gymnasium environment with one.

    `make("deep-sea", size=30)` and `make("deep-sea:size=30")` are the same.
    """
    found = _find(name, **options)
    return found.tabulate() if isinstance(found, GymnasiumSimulator) else found


def simulator(task: str | Simulator | Callable[[], Any], /, **options: Any) -> Any:
    """What to explore: a name as for `make`, a `Domain`, or a function that makes a Gymnasium
    environment. A Gymnasium id gives the running environment, not its table."""
    task = _built(task, options, _find)
    if callable(task):
        return GymnasiumSimulator(task)
    if not hasattr(task, "environment"):
        raise InputError(
            f"Cannot simulate a {type(task).__name__}. Give a domain, its name, or a function "
            "that makes a Gymnasium environment, such as `lambda: gymnasium.make(...)`."
        )
    return task


def gymnasium_env(domain: str | Domain, /, **options: Any) -> Any:
    """A domain as a `gymnasium.Env`."""
    gymnasium = import_extra("gymnasium", "gymnasium")
    from torchup.domains.to_gymnasium import DomainEnv

    table = _built(domain, options, make)
    env = DomainEnv(table)
    env.spec = gymnasium.envs.registration.EnvSpec(
        f"torchup/{table.name.rpartition('/')[2]}", entry_point=lambda: DomainEnv(table)
    )
    return env


def _built(task: Any, options: dict[str, Any], build: Callable[..., Any]) -> Any:
    """Something to act in, from its name or as it is."""
    if isinstance(task, str):
        task = build(task, **options)
    elif options:
        raise InputError("Options go with a domain's name, not with a domain that is built.")
    if isinstance(task, HiddenWorld):
        raise InputError(f"{task.name} only gives logs and simulated returns. Use sample.")
    return task


def _find(spelling: str, /, **options: Any) -> Any:
    if not isinstance(spelling, str):
        raise InputError(f"A domain's name is text, such as 'river-swim'; got {spelling!r}.")
    name, _, listed = spelling.partition(":")
    name, options = name.strip(), _parse(listed) | options
    if name in _BUILDERS:
        known = list(inspect.signature(_BUILDERS[name]).parameters)
        for option in options:
            if not known:
                raise InputError(f"{name} has no options, so it cannot take {option!r}.")
            check_choice(f"{name} option", option, known)
        return _BUILDERS[name](**options)
    if _GYMNASIUM_ID.fullmatch(name):
        return GymnasiumSimulator(partial(_make_gymnasium, name, options))
    raise InputError(
        f"{did_you_mean('domain', name, _BUILDERS)} A Gymnasium id with its version, such as "
        "FrozenLake-v1, works too."
    )


def _make_gymnasium(name: str, options: dict[str, Any]) -> Any:
    gymnasium = import_extra("gymnasium", "gymnasium")
    try:
        return gymnasium.make(name, **options)
    except (gymnasium.error.Error, TypeError, KeyError, ValueError) as error:
        raise InputError(f"Gymnasium cannot make {name}: {error}") from error


def _parse(listed: str) -> dict[str, Any]:
    """An item without a name adds to the option before it, as in chances=0.5,0.4."""
    options: dict[str, list[Any]] = {}
    values: list[Any] = []
    for item in filter(str.strip, listed.split(",")):
        option, equals, text = (part.strip() for part in item.partition("="))
        if equals and option:
            values = options[option] = [_value(text)]
        elif values and not equals:
            values.append(_value(option))
        else:
            raise InputError(f"Write a domain's options as in deep-sea:size=30, not {item!r}.")
    return {option: each[0] if len(each) == 1 else each for option, each in options.items()}


def _value(text: str) -> Any:
    for convert in (int, float):
        try:
            return convert(text)
        except ValueError:
            continue
    return {"true": True, "false": False}.get(text.lower(), text)
