"""The built-in agents, by name."""

from dataclasses import fields
from types import MappingProxyType
from typing import Any

from torchup.domains.environment import has_vectors
from torchup.errors import InputError, check_choice, did_you_mean
from torchup.online.agent import Agent
from torchup.online.agents.auto import Auto
from torchup.online.agents.counting import MbieEb, RMax
from torchup.online.agents.propagating import Duipi, DuipiQM, Full
from torchup.online.agents.psrl import Psrl
from torchup.online.agents.ube import Ube
from torchup.online.base import BaseAgent, agent_name
from torchup.online.neural.agent import Neural

AGENTS: MappingProxyType[str, type[BaseAgent]] = MappingProxyType(
    {agent_name(kind): kind for kind in (Auto, Full, Duipi, DuipiQM, RMax, MbieEb, Psrl, Ube)}
)
# AGENTS has the agents with tables, since released programs loop over it and read those.
BUILT_IN = MappingProxyType({**AGENTS, agent_name(Neural): Neural})
# The settings that a domain decides.
SIZES = ("n_states", "shape", "n_actions", "episodic")
# A user does not give these to an agent by name.
_OF_THE_RUN = {each.name for each in fields(Agent)} - {"replan_every", "sweeps"} | {"shape"}


def agent_class(agent: str | type[BaseAgent]) -> type[BaseAgent]:
    """The class of that name, or the class itself."""
    if isinstance(agent, type) and issubclass(agent, BaseAgent):
        return agent
    if not isinstance(agent, str):
        raise InputError(
            f"agent must be a name or a subclass of Agent, not a {type(agent).__name__} object. "
            "Pass the class, and its settings as further keywords."
        )
    check_choice("agent", agent, BUILT_IN)
    return BUILT_IN[agent]


def suited_to(simulator: Any, kind: type[BaseAgent]) -> type[BaseAgent]:
    """`auto` stands for `neural` where observations are vectors."""
    return Neural if kind is Auto and has_vectors(simulator) else kind


def check_settings(kind: type[BaseAgent], settings: dict[str, Any]) -> None:
    """Refuse a setting that the agent would not use."""
    for name in sorted(settings.keys() - settings_of(kind)):
        if takers := [other for other, each in BUILT_IN.items() if name in settings_of(each)]:
            raise InputError(
                f"The agent {agent_name(kind)} has no setting {name}. Leave it out, or choose an "
                f"agent that has: {', '.join(takers)}."
            )
        own = sorted(settings_of(kind) - _OF_THE_RUN)
        raise InputError(did_you_mean("setting", name, own))


def settings_of(kind: type[BaseAgent]) -> set[str]:
    return {each.name for each in fields(kind) if each.init}
