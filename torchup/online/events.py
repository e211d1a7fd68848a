"""TensorBoard's event files.

Each summary is written at once. TensorBoard's own writer has a thread, where a full disk would go
unreported.
"""

import io
import time
from pathlib import Path

from PIL.Image import Image
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from torchup.io.files import reporting


def append(path: Path, summary: Summary, step: int = 0) -> None:
    with reporting("write", path), path.open("ab") as file:
        header = [] if file.tell() else [Event(file_version="brain.Event:2")]
        for event in (*header, Event(step=step, summary=summary)):
            event.wall_time = time.time()
            RecordWriter(file).write(event.SerializeToString())


def of_scalars(scalars: dict[str, float]) -> Summary:
    return Summary(value=[Summary.Value(tag=tag, simple_value=x) for tag, x in scalars.items()])


def of_images(images: dict[str, Image]) -> Summary:
    summary = Summary()
    for tag, image in images.items():
        image.save(png := io.BytesIO(), "PNG", compress_level=1)
        size = {"width": image.width, "height": image.height, "colorspace": 3}
        summary.value.add(tag=tag, image=Summary.Image(**size, encoded_image_string=png.getvalue()))
    return summary
