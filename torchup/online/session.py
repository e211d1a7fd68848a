"""An agent and its trials, from the first step to the last."""

from dataclasses import dataclass
from functools import cached_property

import torch

from torchup.domains.domain import Domain
from torchup.domains.environment import Simulator
from torchup.domains.from_gymnasium import GymnasiumSimulator
from torchup.errors import ConvergenceError, InputError
from torchup.online import compiled
from torchup.online.agent import Agent
from torchup.online.agents import agent_name
from torchup.online.optimum import best_rate
from torchup.online.trials import TabularTrials, Trajectory


@dataclass(eq=False)
class Session:
    """
    Attributes:
        spelling: The domain's name with its options, if it was given by name.
        planned: The steps after which the run is complete.
        recorded: The trials whose every step is kept.
    """

    simulator: Simulator
    spelling: str | None
    agent: Agent
    planned: int
    recorded: int

    def __post_init__(self) -> None:
        agent, device = self.agent, self.agent.q.device
        self.tabular: TabularTrials | None = None
        self._world: compiled.World = ()
        if isinstance(self.simulator, Domain):
            agent.experience.reserve(min(self.simulator.successor.shape[-1], agent.n_states + 1))
            self.tabular = TabularTrials(self.simulator.to(device), agent._draws)
        else:
            # Such an environment can be resumed only by replaying every trial's actions.
            self.recorded = agent.trials
        self.trajectory = Trajectory(agent.trials, self.recorded, self.planned, device)
        self.environment = self.tabular or self.simulator.environment(
            trials=agent.trials, seed=agent.seed, device=device
        )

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
        if self.agent.compiled and self.tabular:
            self._world = self._world or compiled.world_tables(self.tabular.domain)
            compiled.advance(self.agent, self.tabular, self._world, self.trajectory, stop)
        else:
            self._step_by_step(stop)
        if not self.agent.q.isfinite().all():
            raise ConvergenceError(
                f"Q left the range of {self.agent.dtype} by step {stop:,}. Use a smaller "
                "|xi| or beta, or scale the rewards down."
            )

    def _step_by_step(self, stop: int) -> None:
        agent, environment = self.agent, self.environment
        # An action that the user's code chose is checked; all else comes from our own tables.
        own_act = type(agent).act is not Agent.act
        agent._checks = False
        try:
            for index in range(agent.steps, stop):
                state = environment.state
                action = agent.act(state, environment.available)
                if own_act:
                    action = agent._indices("The action", action, agent.n_actions)
                step = environment.step(action)
                self.trajectory.add(index, state, action, step)
                agent.observe(
                    *(state, action, step.reward, step.next_state, step.terminated),
                    next_available=step.next_available,
                )
        finally:
            agent._checks = True

    def replay(self) -> None:
        """Bring a new environment to where the recorded actions left the old one."""
        record = self.trajectory
        for index in range(self.agent.steps):
            _, action, next_state, *_ = record.moves[:, index].long().unbind(-1)
            step = self.environment.step(action)
            same_reward = torch.equal(step.reward, record.rewards[:, index])
            if not (same_reward and torch.equal(step.next_state, next_state)):
                raise InputError(
                    f"{self.simulator.name} answered the saved actions differently in step "
                    f"{index + 1:,}, so the run cannot be resumed. The environment must be the "
                    "same, and take all its randomness from the seed of reset."
                )
