"""Who guesses Q over many steps: a network, a regression, or a finished function."""

import copy
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from torchup.errors import InputError
from torchup.learners.dynamics import Rows
from torchup.learners.members import Member, Sample
from torchup.learners.network import BATCH_ROWS, check_device, check_network, check_outputs
from torchup.learners.rollouts import shaped
from torchup.learners.task import Task
from torchup.learners.training import ADAM_STEPS, DEFAULT_TRAINING, Trained, Training
from torchup.learners.values import Values, of_options
from torchup.models.arguments import as_tensor
from torchup.policies.choices import Choices

_GUESSING_STEPS = 200


class Source(Protocol):
    @property
    def name(self) -> str:
        """For `HeldOut.method`."""

    def fit(self, task: Task, rows: Rows, onward: Choices | None) -> Values:
        """Q of the policy that makes these choices at the next states, or of the greedy one."""


@dataclass(frozen=True, eq=False)
class Network:
    """A user's module, or the default network. `logdir` gets the curves of the fit on all rows."""

    module: nn.Module | None = None
    training: Training = DEFAULT_TRAINING
    logdir: str | Path | None = None

    def __post_init__(self) -> None:
        if self.module is not None:
            check_network(self.module)
        if not isinstance(self.training, Training):
            raise InputError(f"training must be a neural.Training, not {self.training!r:.40}.")

    @property
    def name(self) -> str:
        return "a network" if self.module is None else type(self.module).__name__

    def parameters(self) -> Iterator[Tensor]:
        """A policy gets its states in the type and on the device of the first."""
        return iter(()) if self.module is None else self.module.parameters()

    def fit(self, task: Task, rows: Rows, onward: Choices | None) -> Values:
        # Under a discount the bumps mend a policy's first guess, so it needs less training.
        steps = _GUESSING_STEPS if onward and not task.horizon else ADAM_STEPS
        return Trained(task, self.module, rows, onward, self.training, steps=steps).network.values

    def recorded(self, task: Task, rows: Rows, onward: Choices | None) -> Trained:
        if self.logdir is None:
            return Trained(task, self.module, rows, onward, self.training)
        from torch.utils.tensorboard import SummaryWriter

        Path(self.logdir).mkdir(parents=True, exist_ok=True)
        with SummaryWriter(tempfile.mkdtemp(prefix="fit-", dir=self.logdir)) as writer:
            return Trained(task, self.module, rows, onward, self.training, writer.add_scalar)


@dataclass(frozen=True, eq=False)
class Regression:
    """One fit to the targets r + γV(s′), with V from the default network.

    Fitted Q evaluation by the regressor alone would take a fit for each step of the horizon.
    """

    members: Mapping[str, Member]

    @property
    def name(self) -> str:
        return next(iter(self.members))

    def fit(self, task: Task, rows: Rows, onward: Choices | None) -> Values:
        targets = rows.reward.copy()
        if rows.goes_on.any():
            values = Network().fit(task, rows, onward)
            given = shaped(task, rows.next_state), torch.from_numpy(rows.step + 1)
            next_v = (
                values(*given, None).amax(1)
                if onward is None
                else of_options(values, *given, onward)
            )
            targets += task.gamma * rows.goes_on * next_v.numpy()

        def inputs(states: Tensor, step: Tensor, actions: Any) -> Any:
            encoded = task.encode(states, step)
            if actions is None:
                return encoded
            logged = task.log.action
            return encoded.beside(((actions - logged.mean(0)) / logged.std(0).clamp(1e-12)).numpy())

        taken = torch.from_numpy(rows.action) if task.log.continuous_actions else None
        arm = rows.action if taken is None else np.zeros(len(targets), np.int64)
        own = inputs(shaped(task, rows.state), torch.from_numpy(rows.step), taken)
        predict = self.members[self.name](
            Sample(own, arm, targets, max(task.log.n_actions, 1), task.seed)
        )
        return lambda *given: torch.from_numpy(predict(inputs(*given)))


@dataclass(frozen=True, eq=False)
class Finished:
    """A Q-function that was trained elsewhere. `like` has the type and device of its inputs."""

    function: Callable[..., Any]
    like: Tensor
    name = "the given Q"

    @staticmethod
    def of(q: Any) -> "Finished":
        if not callable(q):
            raise InputError(f"q must be a module or a function, not {type(q).__name__}.")
        given = Finished(q, torch.zeros(0, device="cpu"))
        if isinstance(q, nn.Module):
            given = replace(
                given, function=copy.deepcopy(q).eval(), like=next(q.parameters(), given.like)
            )
        check_device(given.like.device)
        return given

    def parameters(self) -> Iterator[Tensor]:
        return iter([self.like])

    def fit(self, task: Task, rows: Rows, onward: Choices | None) -> Values:
        def answer(*given: Tensor) -> Tensor:
            return as_tensor("The Q-function's answer", self.function(*given), self.like)

        @torch.no_grad()
        def values(states: Tensor, step: Tensor, actions: Tensor | None) -> Tensor:
            given = (
                x.to(self.like, copy=True).split(BATCH_ROWS)
                for x in (states, actions)
                if x is not None
            )
            found = torch.cat([answer(*part) for part in zip(*given, strict=True)])
            return found.to("cpu", torch.float64).reshape(len(states), -1)

        log = task.log
        some = [log.state[:64], *([log.action[:64]] if log.continuous_actions else [])]
        check_outputs(answer, [each.to(self.like) for each in some], log.n_actions)
        return values
