"""Builds a grid's cells, and checks all of them before any runs."""

import inspect
import secrets
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

from torchup.data.scalars import check_seed, check_whole
from torchup.domains import simulator
from torchup.errors import ConvergenceError, InputError, TooLargeError, TorchupWarning
from torchup.online.agents import SIZES, agent_class, suited_to
from torchup.online.base import BaseAgent, agent_name
from torchup.online.exploration import explore as explore_directly
from torchup.sweeps import axes, identity
from torchup.sweeps.cell import Cell, explore, failure

_DEFAULTS = inspect.signature(explore_directly).parameters
# The domain decides these. Its reward bounds may come from random steps, and so from the seed.
_OF_THE_DOMAIN = (*SIZES, "reward_bounds", "seed")


def build(
    domains: Any,
    agents: Any,
    seeds: Any,
    settings: Mapping[str, Any],
    *,
    device_type: str,
    saved: bool,
) -> list[Cell]:
    """The distinct cells, ordered by domain, agent, settings and seed, each as given."""
    domains = axes.values_of("domain", domains)
    kinds = list(dict.fromkeys(map(agent_class, axes.values_of("agent", agents))))
    seeds = list(dict.fromkeys(map(check_seed, axes.values_of("seed", seeds))))
    agent_ids = [_or_new(identity.agent_identity(kind), agent_name(kind), saved) for kind in kinds]
    _check_names("agents", zip(map(agent_name, kinds), kinds, strict=True))
    network_label = cache(partial(_network_label, saved=saved))
    groups: dict[str, Cell] = {}
    domain_ids = []
    for domain in domains:
        built = simulator(domain)
        name = domain if isinstance(domain, str) else built.name
        domain_id = _or_new(identity.domain_identity(domain, built), name, saved)
        domain_ids.append((name, domain_id))
        suited = [suited_to(built, kind) for kind in kinds]
        own_axes = axes.axes_by_agent(suited, settings)
        axes.check_cells(len(domains) * sum(map(axes.size, own_axes)) * len(seeds))
        for kind, agent_id, own in zip(suited, agent_ids, own_axes, strict=True):
            for arguments in axes.combinations(own):
                cell = _tried(Cell(domain, kind, arguments, {"domain": name}, ""), built, seeds[0])
                if (network := arguments.get("network")) is not None:
                    cell.labels["network"] = network_label(network)
                group = identity.digest(
                    identity.library_identity(), device_type, domain_id, agent_id, cell.labels
                )
                groups.setdefault(group, replace(cell, group=group))
    _check_names("domains", domain_ids)
    return [replace(cell, seed=seed) for cell in groups.values() for seed in seeds]


def _tried(cell: Cell, built: Any, seed: int) -> Cell:
    """Take one step, on the CPU because the device may be a worker's, and note the defaults."""
    kind: type[BaseAgent] = cell.agent
    sizes = {name: _DEFAULTS[name].default for name in ("steps", "trials")}
    labels = cell.labels | {"agent": agent_name(kind)} | sizes | cell.arguments
    labels.setdefault("dtype", str(kind.dtype).removeprefix("torch."))
    check_whole("steps", labels["steps"])
    try:
        run = explore(built, kind, cell.arguments, steps=1, seed=seed)
    except (ConvergenceError, TooLargeError) as error:
        return replace(cell, labels=labels, refusal=failure(error))
    except InputError as error:
        raise InputError(f"{labels['agent']} on {labels['domain']}: {error}") from error
    for name, value in run.agent.settings.items():
        chosen = name in cell.arguments or name not in _OF_THE_DOMAIN
        if chosen and value is not None and axes.is_plain(value):
            labels[name] = value
    return replace(cell, labels=labels)


def _network_label(network: Any, saved: bool) -> str:
    name = type(network).__name__
    return f"{name}-{_or_new(identity.network_identity(network), name, saved)[:12]}"


def _or_new(known: str | None, name: str, saved: bool) -> str:
    if known is None and saved:
        warnings.warn(
            f"A later sweep cannot tell whether {name} has changed, so it will run its cells "
            "again. Define an agent in a file, and give a domain by name or as a Domain.",
            TorchupWarning,
            stacklevel=4,
        )
    return known or secrets.token_hex()


def _check_names(what: str, named: Iterable[tuple[str, Any]]) -> None:
    seen: dict[str, Any] = {}
    for name, content in named:
        if seen.setdefault(name, content) != content:
            raise InputError(
                f"Two {what} are called {name}, so the table could not tell them apart. Give each "
                "its own name."
            )
