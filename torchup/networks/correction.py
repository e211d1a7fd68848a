"""J + Σ w δ, with weights from neighbours, which see what a Q-function cannot represent.

The error of any Q-function is the policy's value for the temporal-difference errors δ as rewards.
A chain that goes on from each next state with the nearest logged rows estimates that value.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from torchup.data.transitions import Transitions
from torchup.networks.chain import Chain
from torchup.networks.choices import Choices, Values, onward_states
from torchup.networks.metric import Metric
from torchup.networks.neighbours import Links, Neighbours, row_bytes
from torchup.networks.policies import Chooser
from torchup.networks.probe import standardiser
from torchup.numerics.memory import check_fits

_FEWEST, _MOST, _MOST_COARSE = 2, 8, 16
_SAMPLED_ROWS = 2000
# A state is far from the log beyond this many standard deviations, or typical distances if more.
_FAR, _FAR_OVER_TYPICAL, _ALWAYS_FAR = 0.5, 3.0, 1.5
# A row with this weight is visited so often that the chain goes round in circles there.
_CIRCLING = 0.25
# The bias grows with the squared distance inside the log, and with the distance at its edge.
_BIAS_POWER = 1.5
_SPURIOUS = 0.75
_LEAST_TYPICAL = 0.02
_BYTES_A_LINK = 80


@dataclass(frozen=True, eq=False)
class Weighed:
    """A return from some start states.

    Attributes:
        uncorrected, shift: the Q-function's own figure, and Σ w δ.
        weights, terms: (N,) w for one observation of each row, and its influence.
        mismatch: the variance allowed for neighbours that are not quite the state asked for.
        drift: how far the steps to neighbours move Q in all. It is 0 where they match exactly.
        spread: the mean absolute deviation of Q on the policy's way.
        stretch: how far the neighbours lie on the policy's way, over how far they do in the log.
        far, unlinked: the discounted visits to states with no logged row near, and none at all.
    """

    uncorrected: float
    shift: float
    weights: Tensor
    terms: Tensor
    mismatch: float
    drift: float
    spread: float
    stretch: float
    far: float
    unlinked: float


class Correction:
    """One Q-function on one log.

    Where the policy is the logged one, a row stands in whatever its action, and V takes the place
    of Q. If it is so in some states only, rows stand in only for states on their own side.
    """

    def __init__(
        self,
        log: Transitions,
        values: Values,
        policy: Chooser,
        *,
        gamma: float,
        like: Tensor,
        seed: int,
    ) -> None:
        self.log = log
        self.values, self.policy, self._like, self._seed = values, policy, like, seed
        self._sample = slice(0, None, 1 + len(log) // _SAMPLED_ROWS)
        self.gamma, self._discount = gamma, gamma * ~log.terminated.numpy()

    def weigh(self, starts: Choices, shares: Tensor) -> Weighed:
        """`shares` are the float64 probabilities of the start states."""
        share, count = shares.cpu().numpy(), self.log.repeats.numpy().clip(min=1)
        first, errors = self._neighbours.links(starts, *self._ks), self.td_error.numpy()
        visits = [
            chain.visits(share @ links.shares)
            for chain, links in zip(self._chains, first, strict=True)
        ]
        flows = [w * self._discount for w in visits]
        distances = [
            (flow @ onward.distance + share @ links.distance) / (flow.sum() + 1)
            for flow, onward, links in zip(flows, self._onward_links, first, strict=True)
        ]
        weights = visits[0] / count
        # The bias of matching grows with the distance, so two distances show it.
        growth = (distances[1] / distances[0]) ** _BIAS_POWER - 1 if distances[0] else 0.0
        bias = (visits[1] - visits[0]) @ errors / max(growth, 0.5)
        smooth = (errors - self.noise.numpy()) * (1 - self._own_links.exact)
        circling = count * (weights * smooth) ** 2 @ (weights / _CIRCLING).clip(max=1)

        def beyond(distance: float) -> float:
            onward = np.where(self._chains[0].endless, 1, self._onward_links[0].beyond(distance))
            return float(flows[0] @ onward + share @ first[0].beyond(distance))

        uncorrected = float(share @ starts.mean(self.values).numpy())
        q, on_way = self.targets.numpy() - errors, visits[0] / (visits[0].sum() or 1)
        return Weighed(
            uncorrected=uncorrected,
            shift=float(visits[0] @ errors),
            weights=torch.from_numpy(weights),
            terms=torch.from_numpy(weights) * self.noise,
            mismatch=float(bias**2 + circling) + self._drawing_variance(starts, share),
            drift=uncorrected + float(visits[0] @ (errors - self.log.reward.numpy())),
            spread=float(on_way @ abs(q - on_way @ q)),
            stretch=float(distances[1] / self._typical_distances[1]),
            far=beyond(min(max(_FAR, _FAR_OVER_TYPICAL * self._typical_distances[0]), _ALWAYS_FAR)),
            unlinked=beyond(math.inf),
        )

    @cached_property
    def q(self) -> Tensor:
        """(N,) the value of each row's action."""
        return self._taken.mean(self.values)

    @cached_property
    def v(self) -> Tensor:
        """(N,) the value of each row's state."""
        return self._here.mean(self.values)

    @property
    def chance(self) -> Tensor:
        """(N,) the policy's probability of each row's action; 0 for continuous actions."""
        taken = self._taken.chances * (not self.log.continuous_actions)
        return (self._here.chances * taken).sum(1).cpu().double()

    @cached_property
    def left_to_the_log(self) -> Tensor:
        """(N,) true where the policy is the logged one in the row's state."""
        logged = self._here.logged
        return torch.zeros_like(self.log.first) if logged is None else logged

    @cached_property
    def td_error(self) -> Tensor:
        """(N,) δ."""
        return self.targets - self.v.where(self.left_to_the_log, self.q)

    @cached_property
    def noise(self) -> Tensor:
        """(N,) δ of the corrected values: what is left once the function's own error is gone."""
        return self._less_neighbours(self._chains[0].values(self.td_error.numpy()))

    @cached_property
    def surprise(self) -> Tensor:
        """(N,) δ less that of the neighbours. Unlike `noise`, it holds nothing of later rows."""
        return self._less_neighbours(self.td_error.numpy())

    @property
    def tolerance(self) -> float:
        """How much of `surprise` may come from the distance to the neighbours."""
        inexact = 1 - self._own_links.exact
        share = min(1, _SPURIOUS / max(self._spreading, 1e-9)) * (inexact.mean() > 0.01)
        return share * math.sqrt(inexact @ self.surprise.numpy() ** 2 / len(inexact))

    def _less_neighbours(self, values: np.ndarray) -> Tensor:
        own, k = self._own_links, self._ks[0] + 1
        around = own.shares @ (self._neighbours.members @ values)
        # A row is one of its own k neighbours. Repeated rows are treated as a table treats them.
        return torch.from_numpy((values - around) * np.where(own.exact, 1, math.sqrt(k / (k - 1))))

    @cached_property
    def metric(self) -> Metric | None:
        """None where the states are labels in disguise, such as one-hot rows."""
        log, states = self.log, self._taken.states.flatten(1).cpu().double()
        low, high = states.aminmax(dim=0)
        paired = log.continuous_actions and not self.left_to_the_log.any()
        flags = not paired and ((states == low) | (states == high)).all()
        if flags and 2 * len(np.unique(row_bytes(states))) <= max(2, int(log.repeats.sum())):
            return None
        points = self._taken.inputs.cpu().double() if paired else states
        beside = self._taken.chances.cpu().double()[:, : 0 if self.left_to_the_log.all() else None]
        outcomes = torch.stack([self.targets, log.reward], 1)
        return Metric.learn(points, beside, outcomes, log, self._seed)

    @cached_property
    def _taken(self) -> Choices:
        return replace(Choices.taken(self.log, self._like), logged=self._here.logged)

    @cached_property
    def _here(self) -> Choices:
        return self.policy(self.log.state.to(self._like, copy=True))

    @cached_property
    def _onward(self) -> Choices:
        return self.policy(onward_states(self.log, self._like))

    @cached_property
    def targets(self) -> Tensor:
        """(N,) r + γ V(s')."""
        return self.log.reward + torch.from_numpy(self._discount) * self._onward.mean(self.values)

    @cached_property
    def _neighbours(self) -> Neighbours:
        links = self._onward.chances.count_nonzero() * _MOST_COARSE
        check_fits(int(links) * _BYTES_A_LINK, "Linking each row to others", "Use fewer rows.")
        return Neighbours(self.log, self._taken, self.metric)

    @cached_property
    def _ks(self) -> tuple[int, int]:
        """How many neighbours to use, and to check with. Noisy outcomes call for more."""
        k = int(np.clip(self._spreading, _FEWEST, _MOST))
        return k, min(4 * k, _MOST_COARSE)

    @cached_property
    def _spreading(self) -> float:
        """How many times further apart the outcomes of nearest neighbours lie than they do."""
        if self.metric is None:
            return math.inf
        neighbours, rows = self._neighbours, self._sample
        places = self.metric(neighbours.points(self._onward.states, self.log.action))
        reward = self.log.reward[:, None]
        outcomes = torch.cat([places, reward * standardiser(reward)[1]], 1).numpy()
        (pairs,) = neighbours.links(self._taken[rows], 2)
        apart = outcomes[rows] - pairs.shares @ (neighbours.members @ outcomes)
        return float(np.linalg.norm(apart, axis=1).sum() / max(pairs.distance.sum(), 1e-9))

    @cached_property
    def _onward_links(self) -> list[Links]:
        return self._neighbours.links(self._onward, *self._ks)

    @cached_property
    def _own_links(self) -> Links:
        return self._neighbours.links(self._taken, self._ks[0] + 1)[0]

    @cached_property
    def _chains(self) -> list[Chain]:
        members = self._neighbours.members
        return [Chain(self._discount, links.shares, members) for links in self._onward_links]

    @cached_property
    def _typical_distances(self) -> list[float]:
        """From a logged row to itself and its neighbours, for each k."""
        each = self._neighbours.links(self._taken[self._sample], *(k + 1 for k in self._ks))
        return [max(float(np.median(links.distance)), _LEAST_TYPICAL) for links in each]

    def _drawing_variance(self, starts: Choices, share: np.ndarray) -> float:
        """Of the start states' values, where continuous actions were drawn at random."""
        if starts.actions is None or starts.actions.shape[1] == 1:
            return 0.0
        values = self.values(starts.inputs).double().cpu()
        return float(share**2 @ values.var(1).numpy()) / values.shape[1]
