"""The loop that all agents share: stretches of steps, between which it logs, saves and stops."""

import time
from collections.abc import Callable
from contextlib import suppress

from torchup.data.scalars import check_whole
from torchup.errors import TorchupError
from torchup.io.files import PathLike
from torchup.online.gpu_check import fall_back_unless_sound
from torchup.online.run import Interrupted, Run
from torchup.online.session import Session
from torchup.online.signals import StopRequest

Progress = Callable[[int, int], None]

# All trials stop for each point, which costs a compiled batch about 2 ms.
_LOGGED_POINTS = 50
_STRETCH_SECONDS = 0.2
# Copying the state for a way back may take one part in this many of the time.
_STEPPING_TO_COPYING = 30


def complete(
    session: Session, logdir: PathLike | None, log_every: int | None, progress: Progress | None
) -> Run:
    """Take the session's remaining steps."""
    if log_every is None:
        log_every = max(session.planned // _LOGGED_POINTS, 1)
    log_every, request, book = check_whole("log_every", log_every), StopRequest(), None
    fall_back_unless_sound(session)
    stepper = _Stepper(session)
    with request.listening():
        if logdir is not None:
            # This imports TensorBoard, which a run without a folder does not wait for.
            from torchup.online.logbook import Logbook

            book = Logbook(logdir, session, log_every)
        try:
            while session.agent.steps < session.planned and not request.made:
                with request.abandonable():
                    stepper.stretch(min(session.planned, book.next_point if book else 2**63))
                    if progress:
                        progress(session.agent.steps, session.planned)
                if book:
                    book.keep_up()
        except KeyboardInterrupt:
            request.made = True
            stepper.take_back_unfinished()
        except BaseException:
            # A failure within a step leaves only the observations and the last checkpoint sound.
            with suppress(TorchupError):
                if book:
                    book.write_observations() if stepper.unfinished else book.complete()
            raise
        if book:
            book.complete()
    run = Run(session, session.agent.steps, book.folder if book else None)
    session.warn_of_wrong_bounds()
    if request.made:
        raise Interrupted(run)
    return run


class _Stepper:
    """Takes as many steps at a time as fit a fifth of a second, and keeps a way back."""

    def __init__(self, session: Session) -> None:
        self._session, self._length = session, 1
        self.unfinished = False
        self._copy_state()

    def stretch(self, at_most: int) -> None:
        if time.monotonic() >= self._next_copy:
            self._copy_state()
        first, began = self._session.agent.steps, time.monotonic()
        stop, self.unfinished = min(first + self._length, at_most), True
        self._session.advance(stop)
        self.unfinished, seconds = False, max(time.monotonic() - began, 1e-6)
        fitting = int((stop - first) * _STRETCH_SECONDS / seconds)
        self._length = max(min(fitting, 4 * self._length), 1)

    def take_back_unfinished(self) -> None:
        if self.unfinished:
            self._session.go_to(*self._way_back)

    def _copy_state(self) -> None:
        session, began = self._session, time.monotonic()
        state = {name: tensor.detach().clone() for name, tensor in session.state_dict().items()}
        self._way_back = session.agent.steps, state
        self._next_copy = began + _STEPPING_TO_COPYING * (time.monotonic() - began)
