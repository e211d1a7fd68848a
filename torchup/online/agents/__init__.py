"""The built-in agents, by name."""

from dataclasses import fields
from types import MappingProxyType
from typing import Any

from torchup.errors import InputError, check_choice, did_you_mean
from torchup.online.agent import Agent
from torchup.online.agents.auto import Auto
from torchup.online.agents.counting import MbieEb, RMax
from torchup.online.agents.propagating import Duipi, DuipiQM, Full
from torchup.online.agents.psrl import Psrl

AGENTS: MappingProxyType[str, type[Agent]] = MappingProxyType(
    {
        "auto": Auto,
        "full": Full,
        "duipi": Duipi,
        "duipi-qm": DuipiQM,
        "r-max": RMax,
        "mbie-eb": MbieEb,
        "psrl": Psrl,
    }
)


def agent_class(agent: str | type[Agent]) -> type[Agent]:
    """The class of that name, or the class itself."""
    if isinstance(agent, type) and issubclass(agent, Agent):
        return agent
    if not isinstance(agent, str):
        raise InputError(
            f"agent must be a name or a subclass of Agent, not a {type(agent).__name__} object. "
            "Pass the class, and its settings as further keywords."
        )
    check_choice("agent", agent, AGENTS)
    return AGENTS[agent]


def agent_name(kind: type[Agent]) -> str:
    return next((name for name, each in AGENTS.items() if each is kind), kind.__name__)


def check_settings(kind: type[Agent], settings: dict[str, Any]) -> None:
    """Refuse a setting that the agent would not use."""
    for name in sorted(settings.keys() - _settings(kind)):
        if takers := [other for other, each in AGENTS.items() if name in _settings(each)]:
            raise InputError(
                f"The agent {agent_name(kind)} has no setting {name}. Leave it out, or choose an "
                f"agent that has: {', '.join(takers)}."
            )
        own = sorted(_settings(kind) - _settings(Agent) | {"replan_every", "sweeps"})
        raise InputError(did_you_mean("setting", name, own))


def _settings(kind: type[Agent]) -> set[str]:
    return {each.name for each in fields(kind) if each.init}
