"""The loop that all agents share."""

import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from torchup import domains, io
from torchup.data.scalars import check_seed, check_whole
from torchup.errors import InputError, TorchupWarning
from torchup.io.files import PathLike
from torchup.io.folders import new_folder
from torchup.online.agent import Agent, allowing_some, pick_best
from torchup.online.agents import agent_class, check_settings
from torchup.online.draws import ACTION, Draws
from torchup.online.run import Interrupted, Run
from torchup.online.saving import RUN_FILE, check_savable, load_session
from torchup.online.session import Session

if TYPE_CHECKING:
    from torchup.online.board import Board

Progress = Callable[[int, int], None]

OBSERVATIONS_FILE = "observations.csv"
_GAMMA_IN_PLACE_OF_ONE = 0.99
# All trials stop for each point, which costs a compiled batch about 2 ms.
_LOGGED_POINTS = 50
_PILOT_STEPS = 1000
# An environment may pay in float32 what its bounds state in float64.
_ROUNDING = 1e-6
# Steps are taken in stretches of about this long, between which Ctrl-C and progress are served.
_STRETCH_SECONDS = 0.2


def explore(
    domain: Any,
    agent: str | type[Agent] = "auto",
    *,
    steps: int = 5000,
    trials: int = 1,
    seed: int = 0,
    gamma: float | None = None,
    reward_bounds: tuple[float, float] | None = None,
    record: int = 1,
    logdir: PathLike | None = None,
    log_every: int | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Run:
    """Let an agent learn a domain from nothing, in independent trials that advance together.

    Args:
        domain: A name such as "river-swim", "deep-sea:size=30" or "Taxi-v4", a `Domain`, or a
            function that makes a Gymnasium environment.
        agent: "auto", "full", "duipi", "duipi-qm", "r-max", "mbie-eb", "psrl", or a subclass of
            `Agent`.
        gamma, reward_bounds: By default the domain's. Where its γ is 1, 0.99 is used.
        record: The trials whose every step is kept, for `Run.rewards` and `Run.transitions`.
        logdir: The run makes a new folder in here, for TensorBoard's log, the first trial's
            observations.csv and run.safetensors.
        log_every: The steps between two logged points; by default a fiftieth of the run.
        settings: The agent's own, such as `xi` and `alpha`, and those of `Agent`: `replan_every`,
            `sweeps`, `device`, `dtype` and `compiled`.

    Raises:
        Interrupted: On Ctrl-C, once the logs are complete. It holds the run so far.
    """
    kind, simulator = agent_class(agent), domains.simulator(domain)
    check_settings(kind, settings)
    steps, record = check_whole("steps", steps), check_whole("record", record, least=0)
    task = {name: getattr(simulator, name) for name in ("n_states", "n_actions", "episodic")}
    if fixed := sorted(task.keys() & settings.keys()):
        raise InputError(f"{fixed[0]} comes from the domain. Leave it out.")
    if gamma is None:
        gamma = simulator.gamma if simulator.gamma < 1 else _GAMMA_IN_PLACE_OF_ONE
    if reward_bounds is None:
        reward_bounds = simulator.reward_bounds or _pilot_bounds(simulator, check_seed(seed))
    learner = kind(
        **task, reward_bounds=reward_bounds, gamma=gamma, trials=trials, seed=seed, **settings
    )
    recorded = min(max(record, logdir is not None), learner.trials)
    spelling = domain if isinstance(domain, str) else None
    session = Session(simulator, spelling, learner, steps, int(recorded))
    return _complete(session, logdir, log_every, progress)


def resume(
    path: PathLike,
    *,
    steps: int | None = None,
    domain: Any = None,
    agent: type[Agent] | None = None,
    device: torch.device | str = "cpu",
    compiled: bool | None = None,
    logdir: PathLike | None = None,
    log_every: int | None = None,
    progress: Progress | None = None,
) -> Run:
    """Continue a saved run. The result equals that of a run that never stopped.

    Args:
        path: A file from `Run.save`, or a logged run's folder.
        steps: The length of the whole run; by default as first planned.
        domain, agent: Needed only for what a file cannot hold: a function that makes a Gymnasium
            environment, and the class of an agent that is not built in.
        logdir: As in `explore`. The saved run's own folder stays as it is.
    """
    session = load_session(path, steps, domain, agent, device, compiled)
    return _complete(session, logdir, log_every, progress)


def _pilot_bounds(simulator: domains.Simulator, seed: int) -> tuple[float, float]:
    """The range of rewards under random actions, in an environment of its own."""
    cpu = torch.device("cpu")
    environment, draws = simulator.environment(trials=1, seed=seed, device=cpu), Draws(seed, 1, cpu)
    equal = torch.zeros((1, simulator.n_actions), dtype=torch.float64, device=cpu)
    rewards = []
    for step in range(_PILOT_STEPS):
        allowed = allowing_some(equal == 0 if (mask := environment.available) is None else mask)
        action = pick_best(equal, allowed, draws.at(step, ACTION))
        rewards.append(float(environment.step(action).reward))
    low, high = min(rewards), max(rewards)
    warnings.warn(
        f"{simulator.name} does not state its reward bounds, so they are taken from "
        f"{_PILOT_STEPS:,} random steps: {low:g} to {high:g}. If it can pay more, pass "
        "--reward-bounds LOW HIGH (reward_bounds= in Python).",
        TorchupWarning,
        stacklevel=3,
    )
    return low, high


def _complete(
    session: Session, logdir: PathLike | None, log_every: int | None, progress: Progress | None
) -> Run:
    agent, planned = session.agent, session.planned
    if log_every is None:
        log_every = max(planned // _LOGGED_POINTS, 1)
    interval = check_whole("log_every", log_every)
    folder = board = None
    with _deferred_interrupt() as interrupt, ExitStack() as cleanup:
        if logdir is not None:
            from torchup.online.board import Board

            check_savable(agent)
            folder = new_folder(logdir, session.name, session.agent_name)
            board = Board(folder, session)
            cleanup.callback(board.close)
        stretch, between_steps = 1, True
        try:
            while agent.steps < planned and not interrupt.is_set():
                stop = min(agent.steps + stretch, planned)
                if board:
                    stop = min(stop, (agent.steps // interval + 1) * interval)
                length, began, between_steps = stop - agent.steps, time.monotonic(), False
                session.advance(stop)
                between_steps, seconds = True, max(time.monotonic() - began, 1e-6)
                stretch = max(min(int(length * _STRETCH_SECONDS / seconds), 4 * stretch), 1)
                if board and stop % interval == 0:
                    board.log()
                if progress:
                    progress(stop, planned)
        except KeyboardInterrupt:
            if not between_steps:
                raise
            interrupt.set()
        finally:
            run = Run(session, agent.steps, folder)
            if board and folder:
                _keep(run, board, folder, resumable=between_steps)
    _warn_of_wrong_bounds(agent)
    if interrupt.is_set():
        raise Interrupted(run)
    return run


def _warn_of_wrong_bounds(agent: Agent) -> None:
    """The bounds set the scale of an agent's optimism, so narrow ones end its search early."""
    means, (low, high) = (
        agent.experience.reward_mean[agent.experience.count > 0],
        agent.reward_bounds,
    )
    slack = _ROUNDING * max(-low, high)
    if len(outside := means[(means < low - slack) | (means > high + slack)]):
        warnings.warn(
            f"A transition paid {float(outside[outside.abs().argmax()]):g}, outside the reward "
            f"bounds {low:g} to {high:g}, so the agent may have explored too little or too "
            "rashly. Pass wider --reward-bounds LOW HIGH (reward_bounds= in Python).",
            TorchupWarning,
            stacklevel=4,
        )


def _keep(run: Run, board: "Board", folder: Path, *, resumable: bool) -> None:
    """After a failure within a step, only the observations can be trusted."""
    if run.steps and len(run._session.trajectory.moves):
        io.write_log(folder / OBSERVATIONS_FILE, run.transitions())
    if resumable:
        run.save(folder / RUN_FILE)
        board.log()
        board.log_pictures()


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """The first Ctrl-C only sets the event, so that no step is left half done. A second raises."""
    requested = threading.Event()
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield requested
        return

    def request(*_: object) -> None:
        requested.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, request)
    try:
        yield requested
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
