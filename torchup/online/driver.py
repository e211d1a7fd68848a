"""The loop that all agents share: stretches of steps, between which it logs, saves and stops."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from torchup.data.scalars import check_whole
from torchup.errors import TorchupError
from torchup.io.files import PathLike
from torchup.online.gpu_check import fall_back_unless_sound
from torchup.online.run import Interrupted, Run
from torchup.online.session import Session
from torchup.online.signals import StopRequest

if TYPE_CHECKING:
    from torchup.online.logbook import Logbook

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
    with request.listening():
        if logdir is not None:
            # This imports TensorBoard, which a run without a folder does not wait for.
            from torchup.online.logbook import Logbook

            book = Logbook(logdir, session, log_every)
        try:
            _take_steps(session, request, book, progress)
        except KeyboardInterrupt:
            request.made = True
        except BaseException:
            with suppress(TorchupError):
                if book:
                    book.complete()
            raise
        if book:
            book.complete()
    run = Run(session, session.agent.steps, book.folder if book else None)
    session.warn_of_wrong_bounds()
    if request.made:
        raise Interrupted(run)
    return run


def _take_steps(
    session: Session, request: StopRequest, book: "Logbook | None", progress: Progress | None
) -> None:
    """Takes as many steps at a time as fit a fifth of a second, and keeps a way back."""
    agent, length, next_copy = session.agent, 1, -math.inf
    while (first := agent.steps) < session.planned and not request.made:
        if (began := time.monotonic()) >= next_copy:
            way_back = first, {name: x.detach().clone() for name, x in session.state_dict().items()}
            next_copy = began + _STEPPING_TO_COPYING * (time.monotonic() - began)
        stop = min(first + length, session.planned, book.next_point if book else session.planned)
        try:
            with request.abandonable():
                began = time.monotonic()
                session.advance(stop)
                seconds = max(time.monotonic() - began, 1e-6)
                if progress:
                    progress(agent.steps, session.planned)
        except KeyboardInterrupt:
            if session.within_a_step:
                session.go_to(*way_back)
            raise
        length = max(min(int((stop - first) * _STRETCH_SECONDS / seconds), 4 * length), 1)
        if book:
            book.keep_up()
