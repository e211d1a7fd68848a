"""What a user asks of a learned policy."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from torchup.data.folds import Progress
from torchup.data.labels import Labels
from torchup.data.scalars import check_whole
from torchup.errors import InputError
from torchup.models.arguments import as_number
from torchup.numerics.kernels.trees import LeafTerms
from torchup.policies.limits import read_limits
from torchup.policies.trees import MOST_DEPTH

LOGGED, SINGLE, FLEXIBLE, RANDOM = "logged", "one action", "flexible", "flexible, by chance"
CANNOT_KEEP = (
    "No policy can keep --limit, --forbid and --min-count together, with the actions that the log "
    "shows in each case. Loosen one of them."
)
USUAL_DEPTH = 2


@dataclass(frozen=True)
class Wishes:
    """The fields are the arguments of `compare`. With `search`, only that `solve` is tried."""

    xi: float = 1.5
    depth: int | None = None
    limit: Any = None
    forbid: Any = None
    min_count: int | None = None
    progress: Progress | None = None
    search: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        as_number("xi", self.xi)
        if self.depth is not None and check_whole("depth", self.depth, least=0) > MOST_DEPTH:
            raise InputError(f"A tree has a depth of at most {MOST_DEPTH}; got {self.depth}.")
        if self.min_count is not None:
            check_whole("min_count", self.min_count, least=0)

    @property
    def restricts(self) -> bool:
        """Whether it rules out leaving things as they are."""
        return any(x is not None for x in (self.depth, self.limit, self.forbid, self.min_count))

    @property
    def of_solve(self) -> dict[str, Any]:
        """Those that `solve` takes as they are."""
        return {"xi": self.xi, "forbid": self.forbid, "min_count": self.min_count}

    @property
    def trees(self) -> dict[str, int]:
        """The depths to try, by the name of their kind."""
        depths = range(1 + (USUAL_DEPTH if self.depth is None else self.depth))
        return {f"tree of depth {depth}" if depth else SINGLE: depth for depth in depths}

    def leaf_terms(self, actions: Labels, least_count: int | None = None) -> LeafTerms:
        """No leaf may exceed a limit by itself, whatever the price."""
        least = np.full(len(actions), float(least_count or 1))
        return LeafTerms(max(float(self.xi), 0.0), least, read_limits(self.limit, actions))
