"""A run's TensorBoard log. docs/reference/exploration.md explains each tag."""

import io
import time
from pathlib import Path
from typing import Any, Protocol

from PIL.Image import Image
from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard.summary import hparams

from torchup.online.agent import Agent
from torchup.online.events import EventFile
from torchup.online.neural.agent import Neural
from torchup.online.neural.panel import NeuralPanel
from torchup.online.session import Session
from torchup.online.table_panel import TablePanel

_SECONDS_BETWEEN_PICTURES = 5.0
# TensorBoard takes its table's columns from one run, so every run declares those of all agents.
_COLUMNS = {"xi": 0.0, "alpha": 0.0, "beta": 0.0, "known_after": 0, "method": ""}
_COLUMNS |= {"learning_rate": 0.0, "cells": 0}
_METRICS = ("reward/total", "reward/regret", "episodes/return")


class Panel(Protocol):
    """What one kind of agent shows of itself, by tag."""

    def scalars(self) -> dict[str, float]: ...
    def images(self) -> dict[str, Image]: ...


class Board:
    """Rewards and episodes are means over the trials. The panels show the first trial."""

    def __init__(self, folder: Path, session: Session) -> None:
        self._session, self._panels = session, _panels(session)
        self._events = EventFile(folder / f"events.out.tfevents.{int(time.time())}.torchup")
        self._last_step, self._last = session.agent.steps, self._tallies()
        self._next_pictures = time.monotonic() + _SECONDS_BETWEEN_PICTURES
        self._log_settings()

    def log(self) -> None:
        """The scalars of this step, and now and then the pictures."""
        session, step = self._session, self._session.agent.steps
        if step <= self._last_step:
            return
        now = self._tallies()
        added = {name: now[name] - self._last[name] for name in now}
        scalars = {
            "reward/per_step": added["totals"] / (step - self._last_step),
            "reward/total": now["totals"],
        }
        if session.best_rate is not None:
            scalars["reward/regret"] = session.best_rate * step - now["totals"]
        if added["episodes"] > 0:
            scalars["episodes/return"] = added["episode_totals"] / added["episodes"]
            scalars["episodes/count"] = now["episodes"]
        for panel in self._panels:
            scalars |= panel.scalars()
        self._events.add_scalars(scalars, step)
        self._last_step, self._last = step, now
        if time.monotonic() >= self._next_pictures and step < session.planned:
            self.log_pictures()

    def log_pictures(self) -> None:
        summary = Summary()
        for tag, image in (each for panel in self._panels for each in panel.images().items()):
            image.save(png := io.BytesIO(), "PNG", compress_level=1)
            encoded = Summary.Image(
                width=image.width,
                height=image.height,
                colorspace=3,
                encoded_image_string=png.getvalue(),
            )
            summary.value.add(tag=tag, image=encoded)
        self._events.add(summary, self._session.agent.steps)
        self._next_pictures = time.monotonic() + _SECONDS_BETWEEN_PICTURES

    def _tallies(self) -> dict[str, float]:
        return {name: float(x.mean()) for name, x in self._session.trajectory.tallies().items()}

    def _log_settings(self) -> None:
        session = self._session
        given: dict[str, Any] = {
            "domain": session.name,
            "agent": session.agent_name,
            "steps": session.planned,
        }
        for name, value in session.agent.settings.items():
            if value is not None and name not in ("n_states", "n_actions", "episodic"):
                given[name] = value if isinstance(value, int | float) else str(value)
        metrics = dict.fromkeys(_METRICS, 0.0)
        self._events.add(hparams(_COLUMNS | given, metrics)[0])
        self._events.add(hparams(given, metrics)[1])


def _panels(session: Session) -> list[Panel]:
    agent = session.agent
    if isinstance(agent, Neural):
        return [NeuralPanel(agent)]
    return [TablePanel(agent, session.simulator)] if isinstance(agent, Agent) else []
