"""A logged run's folder: its checkpoint, its observations and TensorBoard's log."""

import time

from torchup import io
from torchup.io.files import PathLike
from torchup.io.folders import new_folder
from torchup.online.base import describe
from torchup.online.board import Board
from torchup.online.formats import OBSERVATIONS_FILE, RUN_FILE
from torchup.online.saving import save_run
from torchup.online.session import Session

CHECKPOINT_SECONDS = 30.0


class Logbook:
    """From its first moment, the folder holds a run that can be resumed."""

    def __init__(self, logdir: PathLike, session: Session, log_every: int) -> None:
        # An agent that cannot be saved is refused before it gets a folder.
        describe(session.agent)
        self._session, self._log_every = session, log_every
        self.folder = new_folder(logdir, session.name, session.agent_name)
        self._checkpoint()
        self._board = Board(self.folder, session)

    @property
    def next_point(self) -> int:
        """The step at which the board is next due."""
        return (self._session.agent.steps // self._log_every + 1) * self._log_every

    def keep_up(self) -> None:
        """Between two steps, write what is due."""
        if time.monotonic() - self._saved_at >= CHECKPOINT_SECONDS:
            self._checkpoint()
        if self._session.agent.steps % self._log_every == 0:
            self._board.log()

    def complete(self) -> None:
        self._checkpoint()
        self.write_observations()
        self._board.log()
        self._board.log_pictures()

    def write_observations(self) -> None:
        if (steps := self._session.agent.steps) and self._session.recorded:
            io.write_log(self.folder / OBSERVATIONS_FILE, self._session.transitions(0, steps))

    def _checkpoint(self) -> None:
        save_run(self._session, self.folder / RUN_FILE)
        self._saved_at = time.monotonic()
