"""What all tabular agents share: their observations, their table of Q, and acting on it."""

import math
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from torchup.data.scalars import check_int64
from torchup.data.statistics import Statistics
from torchup.domains.draws import ACTION
from torchup.domains.limits import check_explorable
from torchup.errors import ConvergenceError, InputError, import_extra
from torchup.numerics.compiling import Loop
from torchup.online import formats
from torchup.online.arguments import check_bounds
from torchup.online.base import BaseAgent, built_in_name
from torchup.online.compiled import cpu
from torchup.online.compiled import trials as compiled_trials
from torchup.online.compiled.tables import FULL, Constants
from torchup.online.draws import Draws
from torchup.online.experience import Experience
from torchup.online.picking import pick_best, pilot_bounds

# One thread of a GPU is slow, and plain torch spreads a large model's backups over many.
_MOST_FOR_A_GPU_THREAD = 20_000


@dataclass(kw_only=True, eq=False)
class Agent(BaseAgent):
    """N independent trials that advance together.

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
            built-in agent in float64, on the CPU or, with the extra `cuda`, on a GPU.

    Attributes:
        q: (N, S, A).
        q_std: (N, S, A), or None for an agent that has no σQ.
        available: (N, S, A), the action mask last seen in each state.
        ended_in: (N, S), true for the states in which an episode has terminated.
        experience: The counts and reward moments.
        steps: The observations so far, in each trial.
    """

    n_states: int
    reward_bounds: tuple[float, float]
    episodic: bool = True
    replan_every: int = 1
    sweeps: int = 10
    compiled: bool | None = None

    q: Tensor = field(init=False, repr=False)
    q_std: Tensor | None = field(init=False, repr=False, default=None)

    # False where q holds a bonus or a sample, and so is no policy's expected return.
    q_is_return: ClassVar[bool] = True
    # The compiled planner that does what `plan` does, if there is one.
    _twin: int | None = field(init=False, repr=False, default=None)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("n_states", "replan_every", "sweeps"):
            setattr(self, name, check_int64(name, getattr(self, name)))
        self.reward_bounds = check_bounds(self.reward_bounds, self.dtype)
        self.episodic = bool(self.episodic)
        self.experience = Experience(self.trials, self.n_states, self.n_actions, self._device)
        self.q = self.experience.visits.to(self.dtype)
        self.available = torch.ones_like(self.q, dtype=torch.bool)
        self.ended_in = torch.zeros_like(self.available[..., 0])
        self._draws = Draws(self.seed, self.trials, self._device)
        self.compiled = self._chooses_compiled()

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
        state = self._read_states("state", state)
        self._see_mask(state, self._read_mask(available))
        row = self.experience.state_row(state)
        scores, allowed = (
            table.flatten(0, 1).index_select(0, row) for table in (self.scores(), self.available)
        )
        action = pick_best(scores, allowed, self._draws.at(self.steps, ACTION))
        return int(action) if single else action

    @property
    def visits(self) -> Tensor:
        """(N, S, A) observations of each pair."""
        return self.experience.visits.long()

    def statistics(self, trial: int = 0) -> Statistics:
        """One trial's observations, for `estimate`."""
        return self.experience.statistics(self._check_trial(trial))

    def check_health(self) -> None:
        if not self.q.isfinite().all():
            raise ConvergenceError(
                f"Q left the range of {self.dtype} by step {self.steps:,}. Use a smaller "
                "|xi| or beta, or scale the rewards down."
            )

    def state_dict(self) -> dict[str, Tensor]:
        public = {name: x for name, x in vars(self).items() if not name.startswith("_")}
        own = {name: x for name, x in public.items() if isinstance(x, Tensor)}
        seen = self.experience.tables()
        return formats.prefixed("experience", seen) | formats.prefixed("agent", own)

    def load_state_dict(self, saved: dict[str, Tensor]) -> None:
        formats.indices_below(self.n_states + self.episodic, saved["experience.outcome"])
        self.experience.load(formats.group_of("experience", saved))
        for name, tensor in formats.group_of("agent", saved).items():
            if built_in_name(type(self)):
                formats.fill(getattr(self, name, None), tensor)
            else:
                setattr(self, name, tensor.to(self.device, copy=True))

    def best_action(self, scores: Tensor) -> Tensor:
        """(N, S, 1) each state's available action with the highest of (N, S, A) scores."""
        return scores.where(self.available, -math.inf).argmax(-1, keepdim=True)

    def best_value(self, q: Tensor) -> Tensor:
        """(N, S) each state's highest value among its available actions."""
        return q.where(self.available, -math.inf).amax(-1)

    def explore_compiled(
        self, stop: int, horizon: int, world: tuple[Tensor, ...], record: tuple[Tensor, ...]
    ) -> None:
        """The engine's own: act, step and observe in one compiled loop, until step `stop`."""
        task = self.steps, stop, horizon, world, record
        self._run_compiled(compiled_trials.explore, task, stop - self.steps)
        self.steps = stop

    @property
    def on_gpu(self) -> bool:
        """The engine's own: whether the compiled loop is the CUDA one."""
        return self.q.is_cuda

    @classmethod
    def _settings_from(cls, simulator: Any, settings: dict[str, Any]) -> dict[str, Any]:
        check_explorable(simulator.n_states, simulator.n_actions)
        task = {"n_states": simulator.n_states, "episodic": simulator.episodic}
        if "reward_bounds" not in settings:
            seed = settings.get("seed", 0)
            task["reward_bounds"] = simulator.reward_bounds or pilot_bounds(simulator, seed)
        return task

    def _read_states(self, name: str, states: Any) -> Tensor:
        return self._indices(name, states, self.n_states) if self._checks else states

    def _learn(self, *transition: Any) -> None:
        state, action, reward, next_state, terminated, next_available = transition
        if self._checks and not self.episodic and terminated.any():
            raise InputError("An episode ended, but the agent was made with episodic=False.")
        self._see_mask(next_state, next_available)
        self._remember(state, action, reward, next_state.masked_fill(terminated, self.n_states))
        if self.episodic:
            row, ended_in = self.experience.state_row(next_state), self.ended_in.view(-1)
            ended_in.index_copy_(0, row, ended_in.take(row) | terminated)
        self.steps += 1
        if self.steps % self.replan_every == 0:
            if self.compiled and not self.on_gpu:
                self._run_compiled(compiled_trials.plan, self.steps, 1)
            else:
                self.plan()

    def _remember(self, state: Tensor, action: Tensor, reward: Tensor, outcome: Tensor) -> None:
        self.experience.add(state, action, reward, outcome)

    def _see_mask(self, state: Tensor, mask: Tensor | None) -> None:
        if mask is not None:
            rows = self.available.view(-1, self.n_actions)
            rows.index_copy_(0, self.experience.state_row(state), mask)

    def _twin_settings(self) -> dict[str, Any]:
        """The fields of `Constants` that only its compiled planner reads."""
        raise NotImplementedError

    @property
    def _backups_a_plan(self) -> int:
        """The work of one trial's plan."""
        return self.q[0].numel() * self.sweeps * (self.n_states if self._twin == FULL else 1)

    def _chooses_compiled(self) -> bool:
        # A subclass may change what the loops hard-code.
        has_loop = bool(built_in_name(type(self))) and self._twin is not None
        possible = has_loop and self.dtype == torch.float64 and (self.q.is_cpu or self.on_gpu)
        if self.compiled and not possible:
            raise InputError(
                "compiled=True needs float64, and a built-in agent other than psrl, ube or full "
                "with autodiff. Leave it out."
            )
        if self.compiled and self.q.is_cuda:
            import_extra("numba_cuda", "cuda")
        if self.compiled is not None:
            return bool(self.compiled)
        if possible and self.on_gpu:
            fits = self._backups_a_plan <= _MOST_FOR_A_GPU_THREAD
            return fits and find_spec("numba_cuda") is not None
        return possible

    def _run_compiled(self, trial: Loop, task: Any, steps: int) -> None:
        # New tensors, as in the plain path: a table that the user has kept stays as it was.
        self.q = self.q.clone(memory_format=torch.contiguous_format)
        if self.q_std is not None:
            self.q_std = self.q_std.clone(memory_format=torch.contiguous_format)
        q_std = torch.zeros_like(self.q) if self.q_std is None else self.q_std
        tables = *self.experience.tables().values(), self.q, q_std, self.available
        outcome, *rest = (table.flatten(1, 2) for table in tables)
        # Unsigned indices spare the loops the test for negative ones.
        flat = outcome.view(torch.uint64), *rest, self.ended_in, self._draws.keys
        shared = self.gamma, self.n_actions, self.n_states + self.episodic, self.sweeps
        assert self._twin is not None
        constants = Constants(self._twin, *shared, self.replan_every, **self._twin_settings())
        run_trials = cpu.run_trials
        if self.on_gpu:
            from torchup.online.compiled.gpu import run_trials
        run_trials(trial, constants, flat, task, self.trials * self._backups_a_plan * steps)
