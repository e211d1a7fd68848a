"""The neural agent as a user and the exploration loop see it."""

import copy
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torchup.data.scalars import check_finite, check_int64
from torchup.data.transitions import Transitions
from torchup.domains.draws import ACTION
from torchup.domains.environment import has_vectors
from torchup.errors import InputError
from torchup.learners.network import DefaultNetwork, check_network, check_outputs
from torchup.numerics.memory import check_fits
from torchup.online import formats
from torchup.online.base import BaseAgent
from torchup.online.draws import Draws
from torchup.online.neural import storing
from torchup.online.neural.observations import as_points, check_shape
from torchup.online.neural.trial import Trial
from torchup.online.picking import pick_best

_CPU = torch.device("cpu")
_HIDDEN = (64, 64)
# A trial's network, its optimiser and its first rows.
_BYTES_A_TRIAL, _BYTES_A_COORDINATE = 200_000, 4000


@dataclass(kw_only=True, eq=False)
class Neural(BaseAgent):
    """Learns Q with a network, and takes the action with the highest Q − ξσQ.

    Similar observations share a cell. Over the cells, the agent corrects what the network has not
    learned yet, and propagates σQ back from the actions that it has rarely tried:

        Q(s, a) = network(s, a) + correction(cell of s, a)

    The network is trained on Q − ξσQ, so it also shows the way to the unknown within a cell.

    Args:
        shape: The shape of one observation, or its length.
        n_states: In place of `shape`, for states that are indices. They become one-hot vectors.
        network: Maps (N, *shape) observations to (N, A) values. Each trial trains its own copy,
            on centred and scaled observations. The default has two hidden layers of 64 units.
        xi: The weight of σQ. Negative explores.
        cells: With more cells than this, they are made larger. More cells search more finely, and
            for longer.
        replan_every: The steps after which it learns and plans, if no episode has ended before.
        device, dtype: The network's. Planning takes place on the CPU.

    >>> import torchup as tu
    >>> agent = tu.online.Neural(shape=1, n_actions=2)
    >>> for _ in range(3):
    ...     action = agent.act([0.5])
    ...     agent.observe([0.5], action, 10.0 * action, [0.5], terminated=True)
    >>> round(float(agent.q([0.5])[0, 1]), 3)
    10.0
    """

    gamma: float = 0.99
    dtype: torch.dtype = torch.float32
    shape: int | tuple[int, ...] | None = None
    n_states: int | None = None
    network: nn.Module | None = None
    xi: float = -1.0
    learning_rate: float = 0.01
    cells: int = 64
    replan_every: int = 64

    registered_as = "neural"

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.shape is None) == (self.n_states is None):
            raise InputError(
                "Give either shape, that of one observation, or n_states, if states are indices."
            )
        if self.shape is None:
            self.n_states = check_int64("n_states", self.n_states)
        else:
            self.shape = check_shape(self.shape)
        self._shape = check_shape(self.shape or self.n_states)
        size = math.prod(self._shape)
        self.xi, self.cells = check_finite("xi", self.xi), check_int64("cells", self.cells)
        self.replan_every = check_int64("replan_every", self.replan_every)
        self.learning_rate = check_finite("learning_rate", self.learning_rate)
        if self.learning_rate < 0:
            raise InputError(f"learning_rate must not be negative, but is {self.learning_rate:g}.")
        check_fits(
            self.trials * (_BYTES_A_TRIAL + _BYTES_A_COORDINATE * size),
            f"Making {self.trials:,} neural agents for {size:,} coordinates",
            "Run fewer trials, or make the observations smaller.",
        )
        self._draws = Draws(self.seed, self.trials, _CPU)
        self._trials = [self._new_trial(index) for index in range(self.trials)]

    def act(self, state: Any, available: Any = None) -> Any:
        """The action with the highest Q − ξσQ; a random one among ties. It changes nothing.

        `state` is (N, *shape), and gives an (N,) tensor. A single trial may pass one observation,
        and then gets an int. `available` is the state's (N, A) or (A,) action mask.
        """
        points, single = self._points("state", state, self.trials)
        estimates = (each.estimate(x[None]) for each, x in zip(self._trials, points, strict=True))
        scores = torch.from_numpy(np.concatenate([q - self.xi * std for q, std in estimates]))
        allowed = self._allowed(self._read_mask(available))
        action = pick_best(scores, allowed, self._draws.at(self.steps, ACTION))
        return int(action) if single else action.to(self.device)

    def end_episode(self, ended: Any = True) -> None:
        """Learn and plan, since an episode has ended or was cut off in these of the (N,) trials."""
        for index in self._indices("ended", ended, 2).nonzero():
            self._trials[index].end_episode()

    def q(self, states: Any, trial: int = 0) -> Tensor:
        """(M, A) Q at M states. An action not yet tried near a state has the others' mean."""
        return self._estimate(states, trial)[0]

    def q_std(self, states: Any, trial: int = 0) -> Tensor:
        """(M, A) σQ at M states. It steers exploration, and is no calibrated error bar."""
        return self._estimate(states, trial)[1]

    def policy(self, states: Any, trial: int = 0) -> Tensor:
        """(M, A) probabilities that take the tried action with the highest Q, and do not explore.

        `torchup.neural` takes this method as a policy.
        """
        points, _ = self._points("states", states)
        best = self.trial(trial).preferences(points).argmax(1)
        return torch.from_numpy(np.eye(self.n_actions)[best])

    def transitions(self, trial: int = 0) -> Transitions:
        """One trial's observations with vector states, as `torchup.neural` takes them."""
        return storing.transitions(self.trial(trial))

    def trial(self, index: int) -> Trial:
        """What one trial has learned. It is the engine's own."""
        return self._trials[self._check_trial(index)]

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that make this agent, with only the class name of a user's network."""
        own = None if self.network is None else type(self.network).__name__
        return super().settings | {"network": own}

    def state_dict(self) -> dict[str, Tensor]:
        state: dict[str, Tensor] = {}
        for index, trial in enumerate(self._trials):
            state |= formats.prefixed(f"trial{index}", storing.state_of(trial))
        return state

    def load_state_dict(self, saved: dict[str, Tensor]) -> None:
        for index, trial in enumerate(self._trials):
            storing.restore(trial, formats.group_of(f"trial{index}", saved))

    @classmethod
    def _settings_from(cls, simulator: Any, settings: dict[str, Any]) -> dict[str, Any]:
        if has_vectors(simulator):
            return {"shape": simulator.shape, "n_states": None}
        return {"shape": None, "n_states": simulator.n_states}

    def _points(self, name: str, states: Any, count: int | None = None) -> tuple[np.ndarray, bool]:
        return as_points(name, states, self._shape, self.shape is None, count)

    def _read_states(self, name: str, states: Any) -> np.ndarray:
        return self._points(name, states, self.trials)[0]

    def _learn(self, *transition: Any) -> None:
        points, action, reward, next_points, terminated, mask = transition
        columns = points, action.tolist(), reward.tolist(), next_points, terminated.tolist()
        for trial, *row in zip(self._trials, *columns, self._allowed(mask).numpy(), strict=True):
            trial.observe(*row)
        self.steps += 1

    def _new_trial(self, index: int) -> Trial:
        network, shape = self.network, self._shape
        if network is None:
            seed = int(np.random.default_rng([self.seed, index]).integers(2**63))
            numbers = dict.fromkeys(map(str, range(math.prod(shape))))
            network = DefaultNetwork(numbers, (), (*_HIDDEN, self.n_actions), seed)
        check_network(network)
        network = copy.deepcopy(network).eval().to(self._device, self.dtype)
        some = torch.zeros((2, *shape), dtype=self.dtype, device=self._device)
        check_outputs(network, [some], self.n_actions)
        return Trial(self, index, network, shape)

    def _estimate(self, states: Any, index: int) -> list[Tensor]:
        points, _ = self._points("states", states)
        return [*map(torch.from_numpy, self.trial(index).estimate(points))]

    def _allowed(self, mask: Tensor | None) -> Tensor:
        everything = torch.ones((self.trials, self.n_actions), dtype=torch.bool, device=_CPU)
        return everything if mask is None else mask.cpu()
