"""An agent and its trials, from the first step to the last."""

import warnings
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from torchup.domains.domain import Domain, TabularEnvironment
from torchup.domains.environment import Simulator
from torchup.domains.from_gymnasium import GymnasiumSimulator
from torchup.errors import InputError, TorchupWarning
from torchup.io.container import save_container
from torchup.io.files import PathLike
from torchup.online import formats
from torchup.online.agent import Agent
from torchup.online.arguments import as_indices
from torchup.online.base import BaseAgent, agent_name, describe
from torchup.online.compiled.tables import world_tables
from torchup.online.draws import Draws
from torchup.online.optimum import best_rate
from torchup.online.trajectory import Trajectory, check_record

# An environment may pay in float32 what its bounds state in float64.
_ROUNDING = 1e-6


@dataclass(eq=False)
class Session:
    """
    Attributes:
        spelling: The domain's name with its options, if it was given by name.
        planned: The steps after which the run is complete.
        recorded: The trials whose every step is kept.
        within_a_step: True while it advances, and so after a failure there.
    """

    simulator: Simulator
    spelling: str | None
    agent: BaseAgent
    planned: int
    recorded: int

    def __post_init__(self) -> None:
        agent, device = self.agent, torch.device(self.agent.device)
        self.tabular: TabularEnvironment | None = None
        if isinstance(domain := self.simulator, Domain):
            if isinstance(agent, Agent):
                agent.experience.reserve(min(domain.successor.shape[-1], agent.n_states + 1))
            draws = Draws(agent.seed, agent.trials, device)
            self.tabular = TabularEnvironment(domain.to(device), draws)
        else:
            # Such an environment can be resumed only by replaying every trial's actions.
            self.recorded = agent.trials
            check_record(self.recorded, self.planned, device)
        self.environment = self.tabular or self.simulator.environment(
            trials=agent.trials, seed=agent.seed, device=device
        )
        self.trajectory = Trajectory(domain, self.environment.state, self.recorded, self.planned)
        self.within_a_step = False

    @property
    def name(self) -> str:
        return self.spelling or self.simulator.name

    @property
    def agent_name(self) -> str:
        return agent_name(type(self.agent))

    @cached_property
    def best_rate(self) -> float | None:
        """The optimal reward a step, where the domain's table is known."""
        domain = self.simulator
        if isinstance(domain, GymnasiumSimulator) and domain.reward_bounds is not None:
            domain = domain.tabulate()
        return best_rate(domain) if isinstance(domain, Domain) else None

    def advance(self, stop: int) -> None:
        """Go on until the agent has `stop` observations."""
        agent, trials, record = self.agent, self.tabular, self.trajectory
        self.within_a_step = True
        if isinstance(agent, Agent) and agent.compiled and trials:
            tallies = record.tallies().values()
            tables = trials.state, trials.age, *tallies, record.moves, record.rewards
            agent.explore_compiled(stop, trials.horizon, self._world, tables)
            trials.steps = stop
        else:
            with agent.unchecked():
                self._step_by_step(stop)
        agent.check_health()
        self.within_a_step = False

    @cached_property
    def _world(self) -> tuple[Tensor, ...]:
        assert self.tabular
        return world_tables(self.tabular.domain)

    def _step_by_step(self, stop: int) -> None:
        agent, environment = self.agent, self.environment
        # Both cost a wait for the device, so they are done only for an agent that needs them.
        own_act = type(agent).act is not Agent.act
        own_hook = type(agent).end_episode is not BaseAgent.end_episode
        for index in range(agent.steps, stop):
            state = environment.state
            action = agent.act(state, environment.available)
            if own_act:
                action = as_indices("The action", action, agent.n_actions, len(state), state.device)
            step = environment.step(action)
            ended = self.trajectory.add(index, state, action, step)
            agent.observe(
                *(state, action, step.reward, step.next_state, step.terminated),
                next_available=step.next_available,
            )
            if own_hook and ended.any():
                agent.end_episode(ended)

    def state_dict(self) -> dict[str, Tensor]:
        """All that a step overwrites, without copies."""
        return self.agent.state_dict() | formats.prefixed("run", self._positions())

    def go_to(self, steps: int, state: dict[str, Tensor]) -> None:
        """Put the agent and the trials where a `state_dict()` had them.

        A running environment is not moved; `replay` does that.
        """
        self.agent.steps = steps
        self.agent.load_state_dict(formats.agent_part(state))
        self.load_positions(formats.group_of("run", state))
        self.within_a_step = False

    def load_positions(self, saved: dict[str, Tensor]) -> None:
        for name, table in self._positions().items():
            formats.fill(table, saved[name])
        if self.tabular:
            formats.indices_below(self.tabular.domain.n_states, self.tabular.state)
            self.tabular.steps = self.agent.steps

    def save(self, path: PathLike) -> None:
        record = self.trajectory.until(self.agent.steps)
        tensors = self.state_dict() | formats.prefixed("run", record)
        metadata = describe(self.agent)
        metadata["run"] = {"spelling": self.spelling, "planned": self.planned}
        if self.tabular:
            parts = self.tabular.domain.parts()
            tensors |= {f"domain.{k}": x for k, x in parts.items() if isinstance(x, Tensor)}
            metadata["domain"] = {k: x for k, x in parts.items() if not isinstance(x, Tensor)}
        save_container(path, formats.KIND, formats.VERSION, tensors, metadata)

    def _positions(self) -> dict[str, Tensor]:
        trials = {"state": self.tabular.state, "age": self.tabular.age} if self.tabular else {}
        return self.trajectory.tallies() | trials

    def replay(self) -> None:
        """Bring a new environment to where the recorded actions left the old one."""
        record, every = self.trajectory, slice(None)
        for index in range(self.agent.steps):
            step = self.environment.step(record.column("action", every, index))
            same_state = torch.equal(step.next_state, record.column("next_state", every, index))
            if not (same_state and torch.equal(step.reward, record.rewards[:, index])):
                raise InputError(
                    f"{self.simulator.name} answered the saved actions differently in step "
                    f"{index + 1:,}, so the run cannot be resumed. The environment must be the "
                    "same, and take all its randomness from the seed of reset."
                )

    def warn_of_wrong_bounds(self) -> None:
        """The bounds set the scale of an agent's optimism, so narrow ones end its search early."""
        agent = self.agent
        if not isinstance(agent, Agent):
            return
        # A Gaussian reward leaves its domain's own bounds now and then.
        if self.tabular and agent.reward_bounds == self.simulator.reward_bounds:
            return
        seen, (low, high) = agent.experience, agent.reward_bounds
        means, slack = seen.reward_mean[seen.count > 0], _ROUNDING * max(-low, high)
        if len(outside := means[(means < low - slack) | (means > high + slack)]):
            warnings.warn(
                f"A transition paid {float(outside[outside.abs().argmax()]):g}, outside the reward "
                f"bounds {low:g} to {high:g}, so the agent may have explored too little or too "
                "rashly. Pass wider --reward-bounds LOW HIGH (reward_bounds= in Python).",
                TorchupWarning,
                stacklevel=4,
            )
