"""TensorBoard's event files."""

import time
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from torchup.io.files import reporting


class EventFile:
    """Each summary is written at once. TensorBoard's own writer has a thread, where a full disk
    would go unreported."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._append(Event(file_version="brain.Event:2"))

    def add(self, summary: Summary, step: int = 0) -> None:
        self._append(Event(step=step, summary=summary))

    def add_scalars(self, scalars: dict[str, float], step: int) -> None:
        summary = Summary()
        for tag, value in scalars.items():
            summary.value.add(tag=tag, simple_value=value)
        self.add(summary, step)

    def _append(self, event: Event) -> None:
        event.wall_time = time.time()
        with reporting("write", self._path), self._path.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())
