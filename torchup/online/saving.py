"""Agents and runs in one versioned safetensors file. See docs/reference/exploration.md."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from torchup import domains
from torchup.data.scalars import check_whole
from torchup.errors import InputError, TorchupError
from torchup.io.container import Container, load_container, save_container
from torchup.io.files import PathLike
from torchup.online.agent import Agent
from torchup.online.agents import AGENTS, agent_class, agent_name
from torchup.online.experience import TABLES
from torchup.online.session import Session

RUN_FILE = "run.safetensors"
_KIND, _VERSION = "exploration", 1


def save_agent(agent: Agent, path: PathLike) -> None:
    save_container(path, _KIND, _VERSION, *_describe(agent))


def save_run(session: Session, path: PathLike) -> None:
    tensors, metadata = _describe(session.agent)
    record, steps = session.trajectory, session.agent.steps
    tensors["run.moves"], tensors["run.rewards"] = (
        record.moves[:, :steps],
        record.rewards[:, :steps],
    )
    tensors["run.totals"] = record.totals
    metadata["run"] = {"spelling": session.spelling, "planned": session.planned}
    if trials := session.tabular:
        tensors["run.state"], tensors["run.age"] = trials.state, trials.age
        parts = {each.name: getattr(trials.domain, each.name) for each in fields(trials.domain)}
        tensors |= {f"domain.{k}": part for k, part in parts.items() if isinstance(part, Tensor)}
        metadata["domain"] = {k: part for k, part in parts.items() if not isinstance(part, Tensor)}
    save_container(path, _KIND, _VERSION, tensors, metadata)


def load_agent(
    path: PathLike,
    *,
    agent: type[Agent] | None = None,
    device: torch.device | str = "cpu",
    compiled: bool | None = None,
) -> Agent:
    """The agent in a file from `Agent.save` or `Run.save`, or in a run's folder.

    `agent` is the class of an agent that is not built in, since a file never names code to run.
    """
    with _opened(path) as saved:
        return _restore(saved, agent, device, compiled)


def load_session(
    path: PathLike,
    steps: int | None,
    domain: Any,
    agent: type[Agent] | None,
    device: torch.device | str,
    compiled: bool | None,
) -> Session:
    """A saved run, ready to go on until `steps`."""
    with _opened(path) as saved:
        if "run" not in saved.metadata:
            raise InputError(f"{path} holds an agent without a run. load_agent reads it.")
        learner, run = _restore(saved, agent, device, compiled), saved.metadata["run"]
        planned = check_whole("steps", run["planned"] if steps is None else steps)
        if planned < learner.steps:
            raise InputError(
                f"The run has taken {learner.steps:,} steps already. steps counts from its "
                f"beginning, so it cannot be {planned:,}."
            )
        simulator = _simulator(saved, domain)
        if (simulator.n_states, simulator.n_actions) != (learner.n_states, learner.n_actions):
            raise InputError(f"{simulator.name} does not have the saved states and actions.")
        recorded = len(saved.tensors["run.moves"])
        session = Session(simulator, run["spelling"], learner, planned, recorded)
        record = session.trajectory
        _fill(record.moves[:, : learner.steps], saved.tensors["run.moves"])
        _fill(record.rewards[:, : learner.steps], saved.tensors["run.rewards"])
        _fill(record.totals, saved.tensors["run.totals"])
        if trials := session.tabular:
            _fill(trials.state, _below(learner.n_states, saved.tensors["run.state"]))
            _fill(trials.age, saved.tensors["run.age"])
            trials.steps = learner.steps
    if not session.tabular:
        session.replay()
    return session


def _describe(agent: Agent) -> tuple[dict[str, Tensor], dict[str, Any]]:
    tensors = {f"experience.{name}": getattr(agent.experience, name) for name in TABLES}
    for name, value in vars(agent).items():
        if isinstance(value, Tensor) and not name.startswith("_"):
            tensors[f"agent.{name}"] = value
    check_savable(agent)
    name = agent_name(type(agent))
    built_in = AGENTS.get(name) is type(agent)
    return tensors, {
        "agent": {"name": name, "built_in": built_in, "settings": agent.settings},
        "steps": agent.steps,
    }


def check_savable(agent: Agent) -> None:
    try:
        json.dumps(agent.settings)
    except TypeError as error:
        raise InputError(
            f"An agent's settings must be numbers, text or lists of them to be saved: {error}."
        ) from error


@contextmanager
def _opened(path: PathLike) -> Iterator[Container]:
    file = Path(path).expanduser()
    saved = load_container(file / RUN_FILE if file.is_dir() else file, _KIND, _VERSION)
    try:
        yield saved
    except TorchupError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} does not hold what its format promises: {error!r}") from error


def _restore(
    saved: Container, kind: type[Agent] | None, device: torch.device | str, compiled: bool | None
) -> Agent:
    described, tensors = saved.metadata["agent"], saved.tensors
    name = described["name"]
    if kind is None and not described["built_in"]:
        raise InputError(f"The saved agent, {name}, is not built in. Pass agent={name}.")
    kind = agent_class(kind or name)
    if agent_name(kind) != name:
        raise InputError(f"The saved agent is {name}, not {agent_name(kind)}.")
    agent = kind(
        **described["settings"], device=device, dtype=tensors["agent.q"].dtype, compiled=compiled
    )
    agent.steps = check_whole("steps", saved.metadata["steps"], least=0)
    # The compiled loops trust these indices.
    outcome = _below(agent.n_states + agent.episodic, tensors["experience.outcome"])
    agent.experience.widen(outcome.shape[-1])
    for table in TABLES:
        _fill(getattr(agent.experience, table), tensors[f"experience.{table}"])
    for key, tensor in tensors.items():
        group, _, attribute = key.partition(".")
        if group != "agent":
            continue
        if described["built_in"]:
            _fill(getattr(agent, attribute, None), tensor)
        else:
            setattr(agent, attribute, tensor.to(agent.device))
    return agent


def _simulator(saved: Container, given: Any) -> domains.Simulator:
    if (parts := saved.metadata.get("domain")) is not None:
        if given is not None:
            raise InputError("The saved run holds its domain's table. Leave domain out.")
        tables: dict[str, Any] = {
            key.removeprefix("domain."): tensor
            for key, tensor in saved.tensors.items()
            if key.startswith("domain.")
        }
        return domains.Domain(**tables, **parts | {"action_names": tuple(parts["action_names"])})
    if given is None and saved.metadata["run"]["spelling"] is None:
        raise InputError("A file cannot hold this run's environment. Pass it again as domain=.")
    return domains.simulator(saved.metadata["run"]["spelling"] if given is None else given)


def _fill(table: Tensor | None, stored: Tensor) -> None:
    if not isinstance(table, Tensor) or (table.shape, table.dtype) != (stored.shape, stored.dtype):
        raise ValueError(f"an unexpected tensor of shape {tuple(stored.shape)}")
    table.copy_(stored)


def _below(size: int, indices: Tensor) -> Tensor:
    if ((indices < 0) | (indices >= size)).any():
        raise ValueError(f"an index outside 0 to {size - 1}")
    return indices
