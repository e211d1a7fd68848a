"""Resuming a saved run, and loading a saved agent."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from torchup import domains
from torchup.data.scalars import check_whole
from torchup.errors import InputError, TorchupError, TorchupWarning
from torchup.io.container import Container, load_container
from torchup.io.files import PathLike
from torchup.online import formats
from torchup.online.agents import Auto, agent_class, check_settings
from torchup.online.base import BaseAgent, agent_name
from torchup.online.driver import Progress, complete
from torchup.online.neural.agent import Neural
from torchup.online.run import Run
from torchup.online.session import Session

_DTYPES = {"float64": torch.float64, "float32": torch.float32}


def load_agent(
    path: PathLike,
    *,
    agent: type[BaseAgent] | None = None,
    network: torch.nn.Module | None = None,
    device: torch.device | str = "cpu",
    compiled: bool | None = None,
) -> Any:
    """The agent in a file from `Agent.save` or `Run.save`, or in a run's folder.

    `agent` is the class of an agent that is not built in, and `network` a module like your own
    network in a neural agent, since a file never names code to run.
    """
    with _opened(path) as saved:
        return _restore(saved, agent, device=device, compiled=compiled, network=network)


def resume(
    path: PathLike,
    *,
    steps: int | None = None,
    domain: Any = None,
    agent: type[BaseAgent] | None = None,
    network: torch.nn.Module | None = None,
    device: torch.device | str = "cpu",
    compiled: bool | None = None,
    logdir: PathLike | None = None,
    log_every: int | None = None,
    progress: Progress | None = None,
) -> Run:
    """Continue a saved run. The result equals that of a run that never stopped.

    Args:
        path: A file from `Run.save`, or a logged run's folder.
        steps: The length of the whole run; by default as first planned.
        domain, agent, network: Needed only for what a file cannot hold: a function that makes a
            Gymnasium environment, the class of an agent that is not built in, and the layers of
            your own network.
        logdir: As in `explore`. The saved run's own folder stays as it is.
    """
    with _opened(path) as saved:
        if "run" not in saved.metadata:
            raise InputError(f"{path} holds an agent without a run. load_agent reads it.")
        restored = _restore(saved, agent, device=device, compiled=compiled, network=network)
        run = saved.metadata["run"]
        planned = check_whole("steps", run["planned"] if steps is None else steps)
        if planned < restored.steps:
            raise InputError(
                f"The run has taken {restored.steps:,} steps already. steps counts from its "
                f"beginning, so it cannot be {planned:,}."
            )
        simulator = _simulator(saved, domain)
        takes_vectors = isinstance(restored, Neural) and restored.shape is not None
        sizes = "n_actions", "shape" if takes_vectors else "n_states"
        if any(getattr(simulator, size, None) != getattr(restored, size) for size in sizes):
            raise InputError(f"{simulator.name} does not have the saved states and actions.")
        kept = formats.group_of("run", saved.tensors)
        if saved.version == 1:
            # It did not count episodes.
            kept["episodes"] = kept["episode_totals"] = torch.full_like(kept["totals"], math.nan)
        session = Session(simulator, run["spelling"], restored, planned, len(kept["moves"]))
        for name, table in session.trajectory.until(restored.steps).items():
            formats.fill(table, kept[name])
        session.load_positions(kept)
    if not session.tabular:
        session.replay()
    return complete(session, logdir, log_every, progress)


@contextmanager
def _opened(path: PathLike) -> Iterator[Container]:
    file = Path(path).expanduser()
    file = file / formats.RUN_FILE if file.is_dir() else file
    saved = load_container(file, formats.KIND, formats.VERSION)
    try:
        yield saved
    except TorchupError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} does not hold what its format promises: {error!r}") from error


def _restore(saved: Container, kind: type[BaseAgent] | None, **given: Any) -> Any:
    described, tensors = saved.metadata["agent"], saved.tensors
    name = described["name"]
    if kind is None and not described["built_in"]:
        raise InputError(f"The saved agent, {name}, is not built in. Pass agent={name}.")
    kind = agent_class(kind or name)
    if agent_name(kind) != name:
        raise InputError(f"The saved agent is {name}, not {agent_name(kind)}.")
    dtype = tensors["agent.q"].dtype if saved.version == 1 else _DTYPES[described["dtype"]]
    given = {setting: value for setting, value in given.items() if value is not None}
    check_settings(kind, given)
    if issubclass(kind, Neural) and described["settings"]["network"] and "network" not in given:
        raise InputError(
            "The saved agent has your own network, of which a file holds only the weights. In "
            "Python, pass a module with the same layers as network=."
        )
    agent = kind(**described["settings"] | given, dtype=dtype)
    agent.steps = check_whole("steps", saved.metadata["steps"], least=0)
    agent.load_state_dict(formats.agent_part(tensors))
    if saved.version == 1 and isinstance(agent, Auto):
        warnings.warn(
            "This agent was saved by torchup 0.1, whose auto could stay on a worse action for "
            f"ever. It keeps all its {agent.steps:,} observations, and goes on under the new rule.",
            TorchupWarning,
            stacklevel=3,
        )
    return agent


def _simulator(saved: Container, given: Any) -> domains.Simulator:
    if (parts := saved.metadata.get("domain")) is not None:
        if given is not None:
            raise InputError("The saved run holds its domain's table. Leave domain out.")
        tables: dict[str, Any] = formats.group_of("domain", saved.tensors)
        return domains.Domain(**tables, **parts | {"action_names": tuple(parts["action_names"])})
    if given is None and saved.metadata["run"]["spelling"] is None:
        raise InputError("A file cannot hold this run's environment. Pass it again as domain=.")
    return domains.simulator(saved.metadata["run"]["spelling"] if given is None else given)
