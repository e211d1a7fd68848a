"""What all agents share: their observations, their table of Q, and acting on it."""

import math
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from torchup.data.scalars import check_between, check_int64, check_seed, check_whole
from torchup.data.statistics import Statistics
from torchup.errors import InputError
from torchup.models.arguments import as_device, check_dtype
from torchup.online import compiled as compiled_path
from torchup.online.arguments import as_indices, as_numbers, check_bounds
from torchup.online.draws import ACTION, Draws
from torchup.online.experience import Experience
from torchup.planning.policies import best_actions

if TYPE_CHECKING:
    from torchup.io.files import PathLike

# These say where and how an agent computes, not what.
_PLACEMENT = ("device", "dtype", "compiled")


@dataclass(kw_only=True, eq=False)
class Agent:
    """N independent learners that advance together.

    To write an agent, subclass this and define `plan`. Settings are dataclass fields, and tensors
    in public attributes are saved with the agent.

    Args:
        n_states, n_actions: States and actions are indices from 0.
        reward_bounds: The smallest and the largest reward of one step.
        gamma: The discount, below 1.
        episodic: Whether a transition can end the episode.
        trials: N.
        replan_every: The observations between two calls of `plan`.
        sweeps: The Bellman sweeps of one `plan`, starting from the last solution.
        compiled: Whether to use the compiled loops. By default wherever they can be used: for a
            built-in agent on the CPU in float64, with the extra `fast` installed.

    Attributes:
        q: (N, S, A).
        q_std: (N, S, A), or None for an agent that has no σQ.
        available: (N, S, A), the action mask last seen in each state.
        experience: The counts and reward moments.
        steps: The observations so far, in each trial.
    """

    n_states: int
    n_actions: int
    reward_bounds: tuple[float, float]
    gamma: float
    episodic: bool = True
    trials: int = 1
    seed: int = 0
    replan_every: int = 1
    sweeps: int = 10
    device: torch.device | str = "cpu"
    dtype: torch.dtype = torch.float64
    compiled: bool | None = None

    q: Tensor = field(init=False, repr=False)
    q_std: Tensor | None = field(init=False, repr=False, default=None)

    # False where q holds a bonus or a sample, and so is no policy's expected return.
    q_is_return: ClassVar[bool] = True

    def __post_init__(self) -> None:
        for name in ("n_states", "n_actions", "trials", "replan_every", "sweeps"):
            setattr(self, name, check_int64(name, getattr(self, name)))
        self.gamma, self.seed = check_gamma(self.gamma), check_seed(self.seed)
        check_dtype(self.dtype)
        self.reward_bounds = check_bounds(self.reward_bounds, self.dtype)
        self.episodic = bool(self.episodic)
        self.device = self._device = as_device(self.device)
        self.steps = 0
        self.experience = Experience(self.trials, self.n_states, self.n_actions, self._device)
        self.q = self.experience.visits.to(self.dtype)
        self.available = torch.ones_like(self.q, dtype=torch.bool)
        self._draws = Draws(self.seed, self.trials, self._device)
        self._checks = True
        self.compiled = compiled_path.decide(self)

    def plan(self) -> None:
        """Bring `q`, and `q_std` if there is one, up to date with `experience`."""
        raise NotImplementedError(f"{type(self).__name__} must define plan().")

    def scores(self) -> Tensor:
        """(N, S, A) what `act` maximises."""
        return self.q

    def act(self, state: Any, available: Any = None) -> Any:
        """The action with the best score; a random one among ties.

        `state` is (N,), and gives an (N,) tensor. A single trial may pass a number, and then gets
        an int. `available` is the state's (N, A) or (A,) action mask.
        """
        single = self._checks and self.trials == 1 and np.ndim(state) == 0
        if self._checks:
            state = self._indices("state", state, self.n_states)
        self._see_mask(state, available)
        row = self.experience.state_row(state)
        scores, allowed = (
            table.flatten(0, 1).index_select(0, row) for table in (self.scores(), self.available)
        )
        action = pick_best(scores, allowed, self._draws.at(self.steps, ACTION))
        return int(action) if single else action

    def observe(
        self,
        state: Any,
        action: Any,
        reward: Any,
        next_state: Any,
        terminated: Any = False,
        *,
        next_available: Any = None,
    ) -> None:
        """Learn from one transition of each trial. A truncated one is not `terminated`."""
        if self._checks:
            state = self._indices("state", state, self.n_states)
            action = self._indices("action", action, self.n_actions)
            next_state = self._indices("next_state", next_state, self.n_states)
            reward = as_numbers("reward", reward, (self.trials,), self._device)
            terminated = self._indices("terminated", terminated, 2).bool()
            if not self.episodic and terminated.any():
                raise InputError("An episode ended, but the agent was made with episodic=False.")
        self._see_mask(next_state, next_available)
        self._learn(state, action, reward, next_state.masked_fill(terminated, self.n_states))
        self.steps += 1
        if self.steps % self.replan_every == 0:
            if self.compiled:
                compiled_path.plan(self)
            else:
                self.plan()

    @property
    def visits(self) -> Tensor:
        """(N, S, A) observations of each pair."""
        return self.experience.visits.long()

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that make this agent, on any device."""
        names = (each.name for each in fields(self) if each.init and each.name not in _PLACEMENT)
        return {name: getattr(self, name) for name in names}

    def statistics(self, trial: int = 0) -> Statistics:
        """One trial's observations, for `estimate`."""
        if check_whole("trial", trial, least=0) >= self.trials:
            raise InputError(f"trial must be below {self.trials}, the number of trials.")
        return self.experience.statistics(trial)

    def save(self, path: "PathLike") -> None:
        """Write the agent to a safetensors file, atomically. `load_agent` reads it."""
        from torchup.online.saving import save_agent

        save_agent(self, path)

    def best_action(self, scores: Tensor) -> Tensor:
        """(N, S, 1) each state's available action with the highest of (N, S, A) scores."""
        return scores.where(self.available, -math.inf).argmax(-1, keepdim=True)

    def best_value(self, q: Tensor) -> Tensor:
        """(N, S) each state's highest value among its available actions."""
        return q.where(self.available, -math.inf).amax(-1)

    @property
    def _has_kernel(self) -> bool:
        return type(self)._kernel is not Agent._kernel

    def _kernel(self) -> compiled_path.Kernel:
        """The compiled twin of `plan`."""
        raise NotImplementedError

    def _learn(self, state: Tensor, action: Tensor, reward: Tensor, outcome: Tensor) -> None:
        self.experience.add(state, action, reward, outcome)

    def _indices(self, name: str, values: Any, size: int) -> Tensor:
        return as_indices(name, values, size, self.trials, self._device)

    def _see_mask(self, state: Tensor, mask: Any) -> None:
        if mask is None:
            return
        if self._checks:
            mask = as_numbers("available", mask, (self.trials, self.n_actions), self._device) != 0
        rows = self.available.view(-1, self.n_actions)
        rows.index_copy_(0, self.experience.state_row(state), allowing_some(mask))


def check_gamma(gamma: Any) -> float:
    if check_between("gamma", gamma, 0, 1) == 1:
        raise InputError("An exploring agent needs gamma below 1, such as 0.99.")
    return float(gamma)


def allowing_some(mask: Tensor) -> Tensor:
    """A final state may allow no action, which would make its value −∞; it then allows all."""
    return mask | ~mask.any(-1, keepdim=True)


def pick_best(scores: Tensor, available: Tensor, noise: Tensor) -> Tensor:
    """The best of (..., A) scores. Uniform (...) `noise` decides among ties."""
    ties = best_actions(scores[..., None, :], available[..., None, :])[..., 0, :].cumsum(-1)
    return (ties > noise[..., None] * ties[..., -1:]).byte().argmax(-1)
