"""The result of exploring."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from torchup.data.estimate import Estimate
from torchup.data.scalars import check_whole
from torchup.data.transitions import Transitions
from torchup.errors import InputError
from torchup.io.files import PathLike
from torchup.online.session import Session


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """What `explore` and `resume` return.

    Attributes:
        steps: The steps that each trial has taken.
        logdir: The run's own folder, if it was logged.
    """

    _session: Session
    steps: int
    logdir: Path | None

    def __repr__(self) -> str:
        return (
            f"Run({self.agent_name} on {self.domain}, {self.agent.trials:,} × "
            f"{self.steps:,} steps, total reward {self.total_reward.value:,.6g})"
        )

    @property
    def domain(self) -> str:
        """The domain's name."""
        return self._session.name

    @property
    def agent_name(self) -> str:
        return self._session.agent_name

    @property
    def agent(self) -> Any:
        """The agent after the last step, with its `q`, `q_std` and `visits`."""
        return self._session.agent

    @property
    def totals(self) -> Tensor:
        """(N,) each trial's total reward."""
        return self._session.trajectory.totals.clone()

    @property
    def total_reward(self) -> Estimate:
        """The mean of `totals` and its standard error, which is NaN for a single trial."""
        return _mean_of_trials(self.totals)

    @property
    def episodes(self) -> Tensor | None:
        """(N,) the episodes that each trial has finished, those that were cut off included.

        It is None for a run that version 0.1 began, which did not count them.
        """
        counts = self._session.trajectory.episodes
        return None if counts.isnan().any() else counts.long()

    @property
    def episode_return(self) -> Estimate | None:
        """The undiscounted return of a trial's average episode: its mean over the trials, and the
        standard error. It is None until every trial has finished an episode."""
        record = self._session.trajectory
        if not (record.episodes > 0).all():
            return None
        return _mean_of_trials(record.episode_totals / record.episodes)

    @property
    def regret(self) -> Estimate | None:
        """The best long-run reward a step × `steps` − `total_reward`, where the best is known."""
        rate, total = self._session.best_rate, self.total_reward
        return None if rate is None else Estimate(rate * self.steps - total.value, total.std)

    @property
    def rewards(self) -> Tensor:
        """(recorded trials, steps) the reward of every step."""
        return self._session.trajectory.rewards[:, : self.steps].clone()

    def transitions(self, trial: int = 0) -> Transitions:
        """A recorded trial's observations, as `estimate` and `write_log` take them."""
        return self._session.trajectory.transitions(self._recorded(trial), self.steps)

    def episode_returns(self, trial: int = 0) -> Tensor:
        """The undiscounted return of each episode that a recorded trial has finished."""
        return self._session.trajectory.episode_returns(self._recorded(trial), self.steps)

    def save(self, path: PathLike) -> None:
        """Write all that `resume` needs to one safetensors file, atomically."""
        if self.agent.steps != self.steps:
            raise InputError(
                "The agent has observed more since the run ended, so the run cannot be saved. "
                "run.agent.save(path) saves the agent."
            )
        self._session.save(path)

    def _recorded(self, trial: int) -> int:
        if (trial := check_whole("trial", trial, least=0)) >= self._session.recorded:
            raise InputError(
                f"Trial {trial} is not among the {self._session.recorded} recorded. Pass a larger "
                "record= to explore, or use run.agent.statistics(trial)."
            )
        return trial


def _mean_of_trials(values: Tensor) -> Estimate:
    spread = values.std() if len(values) > 1 else values.new_full((), math.nan)
    return Estimate(values.mean(), spread / math.sqrt(len(values)))


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM during a run. `run` holds the steps taken until then."""

    def __init__(self, run: Run) -> None:
        kept = f" The observations and logs are in {run.logdir}." if run.logdir else ""
        super().__init__(f"Stopped after {run.steps:,} steps.{kept}")
        self.run = run
