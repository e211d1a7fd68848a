"""A logged run's folder: its checkpoint, its observations and TensorBoard's log.

docs/reference/exploration.md explains each tag.
"""

import time
from typing import Any

from torch.utils.tensorboard.summary import hparams

from torchup import io
from torchup.io.files import PathLike
from torchup.io.folders import new_folder
from torchup.online import events, table_panel
from torchup.online.agent import Agent
from torchup.online.base import describe
from torchup.online.formats import OBSERVATIONS_FILE, RUN_FILE
from torchup.online.neural import panel as neural_panel
from torchup.online.session import Session

CHECKPOINT_SECONDS = 30.0
_SECONDS_BETWEEN_PICTURES = 5.0
# TensorBoard takes its table's columns from one run, so every run declares those of all agents.
_COLUMNS = {"xi": 0.0, "alpha": 0.0, "beta": 0.0, "known_after": 0, "method": ""}
_COLUMNS |= {"learning_rate": 0.0, "cells": 0}
_METRICS = dict.fromkeys(("reward/total", "reward/regret", "episodes/return"), 0.0)


class Logbook:
    """From its first moment, the folder holds a run that can be resumed.

    Rewards and episodes are means over the trials. The agent's panel shows the first trial.
    """

    def __init__(self, logdir: PathLike, session: Session, log_every: int) -> None:
        # An agent that cannot be saved is refused before it gets a folder.
        describe(session.agent)
        self._session, self._agent, self._log_every = session, session.agent, log_every
        self._panel: Any = table_panel if isinstance(self._agent, Agent) else neural_panel
        self.folder = new_folder(logdir, session.name, session.agent_name)
        self._checkpoint()
        self._events = self.folder / f"events.out.tfevents.{int(time.time())}.torchup"
        self._last_step, self._last = self._agent.steps, self._tallies()
        self._drawn_at = time.monotonic()
        self._log_settings()

    @property
    def next_point(self) -> int:
        """The step at which the curves are next due."""
        return (self._agent.steps // self._log_every + 1) * self._log_every

    def keep_up(self) -> None:
        """Between two steps, write what is due."""
        if time.monotonic() - self._saved_at >= CHECKPOINT_SECONDS:
            self._checkpoint()
        if self._agent.steps % self._log_every == 0 and self._agent.steps < self._session.planned:
            self._log_scalars()
            if time.monotonic() - self._drawn_at >= _SECONDS_BETWEEN_PICTURES:
                self._log_pictures()

    def complete(self) -> None:
        """A failure within a step leaves only the observations and the last checkpoint sound."""
        session = self._session
        if not session.within_a_step:
            self._checkpoint()
        if (steps := self._agent.steps) and session.recorded:
            io.write_log(self.folder / OBSERVATIONS_FILE, session.trajectory.transitions(0, steps))
        if not session.within_a_step:
            self._log_scalars()
            self._log_pictures()

    def _checkpoint(self) -> None:
        self._session.save(self.folder / RUN_FILE)
        self._saved_at = time.monotonic()

    def _log_scalars(self) -> None:
        if (step := self._agent.steps) <= self._last_step:
            return
        now = self._tallies()
        added = {name: now[name] - self._last[name] for name in now}
        scalars = {
            "reward/per_step": added["totals"] / (step - self._last_step),
            "reward/total": now["totals"],
        }
        if (rate := self._session.best_rate) is not None:
            scalars["reward/regret"] = rate * step - now["totals"]
        if added["episodes"] > 0:
            scalars["episodes/return"] = added["episode_totals"] / added["episodes"]
            scalars["episodes/count"] = now["episodes"]
        scalars |= self._panel.scalars(self._agent)
        events.append(self._events, events.of_scalars(scalars), step)
        self._last_step, self._last = step, now

    def _log_pictures(self) -> None:
        images = self._panel.images(self._agent, self._session.simulator)
        events.append(self._events, events.of_images(images), self._agent.steps)
        self._drawn_at = time.monotonic()

    def _tallies(self) -> dict[str, float]:
        return {name: float(x.mean()) for name, x in self._session.trajectory.tallies().items()}

    def _log_settings(self) -> None:
        session = self._session
        given = {"domain": session.name, "agent": session.agent_name, "steps": session.planned}
        for name, value in self._agent.settings.items():
            if value is not None and name not in ("n_states", "n_actions", "episodic"):
                given[name] = value if isinstance(value, int | float) else str(value)
        events.append(self._events, hparams(_COLUMNS | given, _METRICS)[0])
        events.append(self._events, hparams(given, _METRICS)[1])
