"""A run's TensorBoard log. docs/reference/exploration.md explains each tag."""

import io
import time
from pathlib import Path
from typing import Any

import torch
from tensorboard.compat.proto.summary_pb2 import Summary
from torch import Tensor
from torch.utils.tensorboard.summary import hparams
from torch.utils.tensorboard.writer import FileWriter

from torchup.online import pictures
from torchup.online.session import Session

MOST_PAIRS = 72
_MOST_ACTIONS = 8
_SECONDS_BETWEEN_PICTURES = 5.0
# TensorBoard takes its table's columns from one run, so every run declares those of all agents.
_COLUMNS = {"xi": 0.0, "alpha": 0.0, "beta": 0.0, "known_after": 0, "method": ""}
_METRICS = ("reward/total", "reward/regret")


class Board:
    """Rewards are means over the trials. Tables are those of the first trial."""

    def __init__(self, folder: Path, session: Session) -> None:
        self._session, self._writer = session, FileWriter(str(folder), flush_secs=1)
        agent = session.agent
        actions = pictures.evenly(agent.n_actions, _MOST_ACTIONS).tolist()
        states = pictures.evenly(agent.n_states, MOST_PAIRS // len(actions)).tolist()
        pairs = [(state, action) for state in states for action in actions]
        digits = len(str(agent.n_states - 1))
        self._names = [f"s{state:0{digits}}_a{action}" for state, action in pairs]
        rows = [state * agent.n_actions + action for state, action in pairs]
        self._rows = torch.tensor(rows, dtype=torch.int64, device=agent.device)
        self._last_step, self._last_total = agent.steps, float(session.trajectory.totals.mean())
        self._next_pictures = time.monotonic() + _SECONDS_BETWEEN_PICTURES
        self._log_settings()

    def log(self) -> None:
        """The scalars of this step, and now and then the pictures."""
        session, agent = self._session, self._session.agent
        if agent.steps == self._last_step:
            return
        total, visits = float(session.trajectory.totals.mean()), self._visits()
        scalars = {
            "reward/per_step": (total - self._last_total) / (agent.steps - self._last_step),
            "reward/total": total,
            "visits/pairs_tried": float(visits.count_nonzero()),
        }
        if session.best_rate is not None:
            scalars["reward/regret"] = session.best_rate * agent.steps - total
        for group, table in self._tables().items():
            scalars[f"{group}/mean"] = float((table * visits).sum()) / agent.steps
            values = table.take(self._rows).tolist()
            scalars |= {f"{group}/{name}": x for name, x in zip(self._names, values, strict=True)}
        summary = Summary()
        for tag, value in scalars.items():
            summary.value.add(tag=tag, simple_value=value)
        self._writer.add_summary(summary, agent.steps)
        self._last_step, self._last_total = agent.steps, total
        if time.monotonic() >= self._next_pictures and agent.steps < session.planned:
            self.log_pictures()

    def log_pictures(self) -> None:
        agent, simulator = self._session.agent, self._session.simulator
        labels, visits = (simulator.states, simulator.action_names), self._visits()
        # The value of an untried pair is the prior's, and would drown the others' scale.
        tables = {
            name: table.double().where(visits > 0, torch.nan).cpu().numpy()
            for name, table in self._tables().items()
        }
        images = {name: pictures.heat_map(table, *labels) for name, table in tables.items()}
        images["visits"] = pictures.heat_map(visits.cpu().numpy(), *labels, log_scale=True)
        if "q_std" in tables:
            images["q_bands"] = pictures.bands(tables["q"], tables["q_std"], *labels)
        summary = Summary()
        for name, image in images.items():
            image.save(png := io.BytesIO(), "PNG", compress_level=1)
            encoded = Summary.Image(
                width=image.width,
                height=image.height,
                colorspace=3,
                encoded_image_string=png.getvalue(),
            )
            summary.value.add(tag=f"tables/{name}", image=encoded)
        self._writer.add_summary(summary, agent.steps)
        self._next_pictures = time.monotonic() + _SECONDS_BETWEEN_PICTURES

    def close(self) -> None:
        self._writer.close()

    def _visits(self) -> Tensor:
        return self._session.agent.experience.count[0].sum(-1)

    def _tables(self) -> dict[str, Tensor]:
        agent = self._session.agent
        return {"q": agent.q[0]} | ({} if agent.q_std is None else {"q_std": agent.q_std[0]})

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
        self._writer.add_summary(hparams(_COLUMNS | given, metrics)[0])
        self._writer.add_summary(hparams(given, metrics)[1])
