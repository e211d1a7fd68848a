"""One point of a grid, and running it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torchup
from torchup.errors import ConvergenceError, TorchupError


@dataclass(frozen=True)
class CellResult:
    """What a cell gave: numbers, or an error.

    Attributes:
        totals: Each trial's total reward.
        regret: Its mean over the trials, where the optimum is known.
        final: False after a failure that another attempt may not meet, such as a lack of memory.
        episode_return: Its mean over the trials, if each has finished an episode.
    """

    totals: tuple[float, ...] = ()
    regret: float | None = None
    error: str | None = None
    final: bool = True
    episode_return: float | None = None


@dataclass(frozen=True, eq=False)
class Cell:
    """One call of `explore`.

    Attributes:
        arguments: Its keywords, but for the seed and the device. `dtype` is a name.
        labels: The domain's and the agent's name and the settings in force, for the table.
        group: A hash of all that decides the result, but for the seed.
        refusal: The outcome, if it is clear beforehand that the cell cannot run.
    """

    domain: Any
    agent: Any
    arguments: dict[str, Any]
    labels: dict[str, Any]
    group: str
    seed: int = 0
    refusal: CellResult | None = None

    @property
    def key(self) -> str:
        return f"{self.group}-{self.seed}"


def explore(domain: Any, agent: Any, arguments: dict[str, Any], **more: Any) -> Any:
    """`torchup.explore` on a cell's arguments, keeping no single steps."""
    import torch

    if "dtype" in arguments:
        more["dtype"] = getattr(torch, arguments["dtype"])
    return torchup.explore(domain, agent, **arguments | more, record=0)


def run_cell(
    cell: Cell, device: str, progress: Callable[[int, int], None] | None = None
) -> CellResult:
    """A failure is returned, not raised, so that it costs no other cell."""
    try:
        place = {"seed": cell.seed, "device": device, "progress": progress}
        run = explore(cell.domain, cell.agent, cell.arguments, **place)
        regret, episode_return = (
            None if each is None else float(each.value) for each in (run.regret, run.episode_return)
        )
        return CellResult(tuple(run.totals.tolist()), regret, episode_return=episode_return)
    except Exception as error:
        return failure(error)


def failure(error: BaseException) -> CellResult:
    message = str(error) if isinstance(error, TorchupError) else f"{type(error).__name__}: {error}"
    return CellResult(error=message, final=isinstance(error, ConvergenceError))
