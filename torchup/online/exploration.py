"""Starting a run."""

from typing import Any

from torchup import domains
from torchup.data.scalars import check_whole
from torchup.io.files import PathLike
from torchup.online.agents import agent_class, check_settings, suited_to
from torchup.online.base import BaseAgent
from torchup.online.driver import Progress, complete
from torchup.online.run import Run
from torchup.online.session import Session

_GAMMA_IN_PLACE_OF_ONE = 0.99


def explore(
    domain: Any,
    agent: str | type[BaseAgent] = "auto",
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
        agent: "auto", "full", "duipi", "duipi-qm", "r-max", "mbie-eb", "psrl", "ube", "neural",
            or a subclass of `Agent`. Where observations are vectors, "auto" stands for "neural".
        gamma, reward_bounds: By default the domain's. Where its γ is 1, 0.99 is used.
        record: The trials whose every step is kept, for `Run.rewards` and `Run.transitions`.
        logdir: The run makes a new folder in here, for TensorBoard's log, the first trial's
            observations.csv, and run.safetensors, which is saved every 30 seconds.
        log_every: The steps between two logged points; by default a fiftieth of the run.
        settings: The agent's own, such as `xi` and `alpha`, and those of `Agent`: `replan_every`,
            `sweeps`, `device`, `dtype` and `compiled`.

    Raises:
        Interrupted: On Ctrl-C or SIGTERM, once the logs are complete. It holds the run so far.

    >>> import torchup as tu
    >>> run = tu.explore("deep-sea:size=5", steps=500, trials=10)
    >>> run.episodes.tolist()[:3], round(float(run.episode_returns()[-1]), 2)
    ([100, 100, 100], 0.99)
    """
    kind, simulator = agent_class(agent), domains.simulator(domain)
    kind = suited_to(simulator, kind)
    if reward_bounds is not None:
        settings["reward_bounds"] = reward_bounds
    check_settings(kind, settings)
    steps, record = check_whole("steps", steps), check_whole("record", record, least=0)
    if gamma is None:
        gamma = simulator.gamma if simulator.gamma < 1 else _GAMMA_IN_PLACE_OF_ONE
    made = kind.for_task(simulator, gamma=gamma, trials=trials, seed=seed, **settings)
    recorded = min(max(record, logdir is not None), made.trials)
    spelling = domain if isinstance(domain, str) else None
    session = Session(simulator, spelling, made, steps, int(recorded))
    return complete(session, logdir, log_every, progress)
