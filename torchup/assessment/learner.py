"""What the judge needs of a table or a network."""

from typing import Any, Protocol, TypeVar

from torchup.data.evaluated import Evaluated
from torchup.data.streamed import StreamedLog
from torchup.data.transitions import Transitions

Policy = TypeVar("Policy", bound=Evaluated)


class Learner(Protocol[Policy]):
    """A way to evaluate and to learn policies on some data: a table, or a network."""

    @property
    def log(self) -> StreamedLog | None:
        """The rows of those data, if it has them."""

    def on(self, part: Transitions) -> "Learner[Policy]":
        """The same on a part of the log. Returns still start where the whole log's do."""

    def anew(self, log: StreamedLog) -> "Learner[Policy]":
        """The same on other rows, such as a subgroup's. Unless a start was named, it is theirs."""

    def evaluate(self, policy: Any, role: str) -> Policy:
        """`role` is "new" or "old"."""

    def learn(self, old: Policy) -> Any:
        """A policy, as `evaluate` takes it, that is meant to beat `old`."""

    def by_label(self, evaluated: Policy) -> dict[Any, dict[Any, float]]:
        """The policy as {state: {action: probability}}."""
