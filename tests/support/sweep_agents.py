"""Agents that misbehave on cue, in a module that a Dask worker can import."""

import os
import signal
from dataclasses import dataclass
from pathlib import Path

from torchup.online import RMax


@dataclass(kw_only=True, eq=False)
class Cued(RMax):
    """In its fifth step, removes the file `folder/CUE-SEED` if it exists, and does what it says."""

    folder: str = ""

    def plan(self):
        if self.steps == 5:
            for cue in Path(self.folder).glob(f"*-{self.seed}"):
                cue.unlink()
                if cue.name.startswith("die"):
                    os.kill(os.getpid(), signal.SIGKILL)
                elif cue.name.startswith("interrupt"):
                    signal.raise_signal(signal.SIGINT)
                elif cue.name.startswith("terminate"):
                    signal.raise_signal(signal.SIGTERM)
                elif cue.name.startswith("fail"):
                    raise MemoryError("=no room")
        super().plan()
