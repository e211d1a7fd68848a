"""A long-run average is one number only for a policy with one recurrent class.

The classes are those of the observed moves. Where only a trace of the prior joins two of them, the
average would be the prior's.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchup.errors import InputError
from torchup.models.model import Model
from torchup.numerics.transforms import peek

# From this share on, a pair's prior counts as a way out.
_LEAST_PRIOR = 0.01


class _Graph:
    """The moves of the `allowed` (..., S, A) actions, for all members of a batch side by side.

    A member's nodes are its states, the end of an episode, and the prior.
    """

    def __init__(self, model: Model, allowed: Tensor, start: Tensor) -> None:
        from scipy.sparse import csr_array

        layout, dynamics, n = model.layout, model.dynamics, model.n_states
        rank, pairs = (3 if model.storage == "dense" else 1), n * model.n_actions
        guessed = dynamics.base_share >= _LEAST_PRIOR
        if model.visits is not None:
            guessed = guessed | (dynamics.base_share > 0) & (model.visits <= 1)
        stops = ~guessed & (layout.per_pair(dynamics.frequencies) == 0)
        seen = layout.at_pair(allowed) & (dynamics.frequencies > 0)
        kinds = [seen.flatten(-rank), *((allowed & x).flatten(-2) for x in (stops, guessed))]
        kinds += [start > 0, dynamics.base_distribution > 0]
        # One tensor, so that the members of a `vmap` line up too.
        present = torch.cat([each.expand(*allowed.shape[:-2], -1) for each in kinds], -1)
        member, edge = peek(present).reshape(-1, present.shape[-1]).cpu().numpy().nonzero()

        numbers = torch.arange(max(pairs, n + 1), device=model.device)
        pair, outcome = (
            each.flatten().cpu().numpy()
            for each in torch.broadcast_tensors(
                layout.at_pair(numbers[:pairs].view(n, -1)),
                layout.at_outcome(numbers[: layout.n_outcomes]),
            )
        )
        every, outcomes = np.arange(pairs), np.arange(layout.n_outcomes)
        hubs = np.repeat([n, n + 1], [n, len(outcomes)]) * model.n_actions
        targets = outcome, np.full(pairs, n), np.full(pairs, n + 1), outcomes[:n], outcomes
        source, self.action = np.divmod(
            np.concatenate([pair, every, every, hubs])[edge], model.n_actions
        )
        self.source = member * (n + 2) + source
        self.target = member * (n + 2) + np.concatenate(targets)[edge]
        self.shape, size = (member[-1] + 1, n + 2), (member[-1] + 1) * (n + 2)
        self.links = csr_array((np.ones(len(edge)), (self.source, self.target)), shape=(size, size))

    def classes(self) -> np.ndarray:
        """(members, S) the number of each state's recurrent class, or −1 for a transient state."""
        from scipy.sparse.csgraph import connected_components

        count, label = connected_components(self.links, connection="strong")
        closed = np.ones(count, bool)
        closed[label[self.source][label[self.source] != label[self.target]]] = False
        return np.where(closed[label], label, -1).reshape(self.shape)[:, :-2]

    def distances(self, goal: np.ndarray) -> np.ndarray:
        """(members, S + 2) the fewest moves to the (members, S) mask `goal`."""
        from scipy.sparse.csgraph import dijkstra

        nodes = np.flatnonzero(np.pad(goal, ((0, 0), (0, 2))))
        return dijkstra(self.links.T, indices=nodes, min_only=True, unweighted=True).reshape(
            self.shape
        )


def _beyond_first(classes: np.ndarray) -> np.ndarray:
    return (classes >= 0) & (classes != classes.max(-1, keepdims=True))


def check_one_class(model: Model, policy: Tensor, start: Tensor) -> None:
    classes = _Graph(model, policy > 0, start).classes()
    if (others := _beyond_first(classes)).any():
        member = others.any(-1).argmax()
        one, other = (model.states[int(x[member].argmax())] for x in (classes, others))
        raise _several(f"the policy never gets from state {one!r} to state {other!r}, or back")


def with_one_class(
    model: Model, policy: Tensor, start: Tensor, improved: Tensor | None = None
) -> Tensor:
    """The policy, led into one of its recurrent classes from wherever it would not get there.

    That class must hold one of the (*batch, S) `improved` states, if these are given.
    """
    own = _Graph(model, policy > 0, start)
    classes = own.classes()
    if not (several := _beyond_first(classes).any(-1, keepdims=True)).any():
        return policy
    possible = _Graph(model, model.available.expand_as(policy), start)
    wanted = classes >= 0
    if improved is not None:
        wanted &= improved.reshape(classes.shape).cpu().numpy() | ~several
    first = (wanted * (1 + (possible.classes() >= 0))).argmax(-1)[:, None]
    arrives = np.isfinite(own.distances(classes == np.take_along_axis(classes, first, -1)))[:, :-2]
    distance = possible.distances(arrives)
    if (stuck := np.isinf(distance[:, :-2])).any():
        member = stuck.any(-1).argmax()
        state, goal = model.states[int(stuck[member].argmax())], model.states[int(first[member, 0])]
        raise _several(
            f"a policy may stay around state {goal!r}, which none reaches from {state!r}"
        )
    nearer = distance.flat[possible.target] < distance.flat[possible.source]
    action = np.zeros(possible.shape, np.int64)
    action.flat[possible.source[nearer]] = possible.action[nearer]

    def like_policy(values: Any) -> Tensor:
        return torch.from_numpy(values).to(model.device).reshape(*policy.shape[:-1], 1)

    towards = torch.zeros_like(policy).scatter(-1, like_policy(action[:, :-2]), 1)
    return torch.where(like_policy(arrives), policy, towards)


def _several(reason: str) -> InputError:
    return InputError(
        f"The long-run average depends on where one starts: {reason}. There are several recurrent "
        "classes. Use a discount or a horizon, or mark where episodes end."
    )
