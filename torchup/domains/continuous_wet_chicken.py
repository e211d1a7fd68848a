"""Wet-chicken with a real-valued position, for Q-functions that are not tables."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from torchup.data.estimate import Estimate
from torchup.data.scalars import check_between, check_whole
from torchup.data.transitions import Transitions
from torchup.domains.draws import RandomStream
from torchup.domains.limits import check_entries
from torchup.models.arguments import as_tensor, check_shape, normalised

Policy = Callable[[Tensor], Any]

_TURBULENCE = 2.5
_CELLS = 400


@dataclass(frozen=True)
class ContinuousWetChicken:
    """A canoe at a position from 0 to 20, where the waterfall is. It starts at 0.

    The actions move it by +1, 0 and −1, and the river adds noise that is uniform in [−2.5, 2.5].
    Below 0 is 0, and from 20 on it falls and restarts. The reward is the new position.
    States are (N, 1) float64 tensors on the CPU, and a policy maps them to (N, 3) probabilities.
    """

    length: ClassVar[float] = 20.0
    action_names: ClassVar[tuple[str, ...]] = ("drift", "hold", "paddle")

    def step(self, position: Tensor, action: Tensor, noise: Tensor) -> Tensor:
        """The next positions, which are also the rewards. `noise` is uniform in [0, 1)."""
        landing = position + (1 - action) + _TURBULENCE * (2 * noise - 1)
        return torch.where(landing < self.length, landing.clamp(min=0), 0)

    def sample(self, steps: int, *, policy: Policy | None = None, seed: int = 0) -> Transitions:
        """One run from the start, under `policy` or uniform actions."""
        check_entries("The log", check_whole("steps", steps), "Draw fewer steps.", bytes_each=48)
        positions, actions = self._run(policy, steps, 1, seed)
        return Transitions(
            state=positions[:-1],
            action=actions[:, 0],
            reward=positions[1:, 0],
            next_state=positions[1:],
            episode=torch.zeros_like(actions[:, 0]),
            actions=self.action_names,
        )

    def simulate(
        self, policy: Policy, *, gamma: float, runs: int = 10_000, steps: int = 500, seed: int = 0
    ) -> Estimate:
        """The mean discounted return of `runs` runs from the start, and its standard error."""
        size = check_whole("runs", runs, least=2) * check_whole("steps", steps)
        check_entries("The simulation", size, "Use fewer runs or steps.", bytes_each=32)
        rewards = self._run(policy, steps, runs, seed)[0][1:]
        times = torch.arange(steps, dtype=torch.float64, device="cpu")
        returns = check_between("gamma", gamma, 0, 1) ** times @ rewards
        return Estimate(returns.mean(), returns.std() / runs**0.5)

    def mean_reward(self, policy: Policy) -> Tensor:
        """The long-run reward a step, by quadrature over cells of width 0.05."""
        edges = torch.linspace(0, self.length, _CELLS + 1, dtype=torch.float64, device="cpu")
        positions = torch.cat([edges[:1], (edges[:-1] + edges[1:]) / 2])
        aims = positions[:, None] + edges.new_tensor([1, 0, -1])
        below = ((edges - aims[..., None] + _TURBULENCE) / (2 * _TURBULENCE)).clamp(0, 1)
        into_cells = (self._ask(policy, positions)[..., None] * below.diff()).sum(1)
        chain = torch.cat([1 - into_cells.sum(1, keepdim=True), into_cells], 1)
        # The stationary distribution x solves x (I − chain + 11ᵀ) = 1.
        ones = torch.ones_like(positions)
        return torch.linalg.solve((ones.diag() - chain + 1).T, ones) @ positions

    def _run(
        self, policy: Policy | None, steps: int, runs: int, seed: int
    ) -> tuple[Tensor, Tensor]:
        noise = RandomStream(seed, "cpu")
        draws, turbulence = noise(steps, runs), noise(steps, runs)
        actions = (3 * draws).long()
        positions = draws.new_zeros(steps + 1, runs)
        for time in range(steps):
            if policy is not None:
                edges = self._ask(policy, positions[time]).cumsum(1)[:, :-1]
                actions[time] = (draws[time, :, None] >= edges).sum(1)
            positions[time + 1] = self.step(positions[time], actions[time], turbulence[time])
        return positions, actions

    def _ask(self, policy: Policy, positions: Tensor) -> Tensor:
        answer = as_tensor("The policy's answer", policy(positions[:, None].clone()), positions)
        check_shape("The policy's answer", answer, (len(positions), 3), ())
        return normalised(answer.detach(), lambda _: "The policy's probabilities")
