"""The pooled table as TensorBoard's hyperparameter view."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensorboard.plugins.hparams.summary_v2 import hparams_pb

from torchup import io
from torchup.io.files import reporting
from torchup.online import events
from torchup.sweeps.identity import digest
from torchup.sweeps.result import DONE, Row, varying

_EVENTS = "events.out.tfevents.sweep"
# TensorBoard shows five settings at first, so those that the grid does not vary are left out.
_ALWAYS = ("domain", "agent", "steps", "trials", "seeds")
# The tags of a single run's log, so that both can share a view.
_TAGS = {
    "total_reward": "reward/total",
    "total_reward_sem": "reward/total_sem",
    "regret": "reward/regret",
    "episode_return": "episodes/mean_return",
}


def write_view(logdir: Path, rows: Sequence[Row]) -> None:
    """One TensorBoard run for each finished row, in place of an earlier grid's."""
    root, done = logdir / "hparams", [row for row in rows if row["status"] == DONE]
    with reporting("write", root):
        stale = set(root.glob(f"*/{_EVENTS}"))
        shown = varying(done) if done else []
        for row, settings in zip(done, _settings(done, shown), strict=True):
            path = root / _name(row, settings, shown) / _EVENTS
            measured = {tag: row[name] for name, tag in _TAGS.items() if row[name] is not None}
            path.parent.mkdir(parents=True, exist_ok=True)
            with io.atomic_write(path) as temporary:
                events.append(temporary, hparams_pb(settings, trial_id=path.parent.name))
                events.append(temporary, events.of_scalars(measured), row["steps"])
            stale.discard(path)
        for path in stale:
            path.unlink(missing_ok=True)
            with suppress(OSError):
                path.parent.rmdir()


def _name(row: Row, settings: dict[str, Any], shown: Sequence[str]) -> str:
    """A running TensorBoard reads no file twice, so the name changes with the content."""
    own = (f"{name}={row[name]}" for name in shown if row[name] is not None)
    words = "_".join([row["domain"], row["agent"], *own])
    readable = re.sub(r"[^\w.=+-]+", "-", words, flags=re.ASCII)[:100]
    return f"{readable}_{digest(settings, [row[column] for column in _TAGS])[:8]}"


def _settings(rows: Sequence[Row], swept: Sequence[str]) -> list[dict[str, Any]]:
    """TensorBoard's plots drop a row that lacks a value, so a setting with gaps becomes text.

    It is renamed too, because a single run's log declares the plain name as a number.
    """
    shown: dict[str, list[Any]] = {}
    for name in (*_ALWAYS, *swept):
        values = [row[name] for row in rows]
        if None in values:
            shown[f"{name} (if set)"] = ["none" if x is None else str(x) for x in values]
        else:
            shown[name] = [x if isinstance(x, int | float) else str(x) for x in values]
    return [dict(zip(shown, row, strict=True)) for row in zip(*shown.values(), strict=True)]
