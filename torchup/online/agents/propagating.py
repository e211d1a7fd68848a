"""The three agents of Hans and Udluft (2010), which act on Q − ξσQ with ξ < 0."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from torchup.data.scalars import check_finite
from torchup.domains.draws import POLICY
from torchup.errors import ConvergenceError, TooLargeError, check_choice
from torchup.models.dirichlet import Dirichlet
from torchup.models.model import check_dense_size
from torchup.models.noise import ParameterNoise
from torchup.numerics.safe import safe_sqrt
from torchup.online import posterior
from torchup.online.agent import Agent
from torchup.online.compiled.tables import DUIPI, DUIPI_QM, FULL
from torchup.online.picking import pick_best
from torchup.propagation import autodiff
from torchup.propagation.criterion import Criterion
from torchup.propagation.fixed_point import MAX_EXACT_STATES, FixedPoint

_DENSE_TABLES = 5


@dataclass(kw_only=True, eq=False)
class _DirichletAgent(Agent):
    """
    Args:
        xi: The weight of σQ. Negative values explore.
        alpha: The prior count of every outcome. With it, the estimator is the paper's: a reward
            is certain once it has been seen. Without it, each pair has one prior observation in
            all, and rewards may be noisy.
    """

    xi: float = -1.0
    alpha: float | None = None

    q_std: Tensor = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.xi = check_finite("xi", self.xi)
        if self.alpha is not None:
            self.alpha = check_finite("alpha", self.alpha)
        super().__post_init__()
        self.q_std = torch.zeros_like(self.q)
        self._n_outcomes = self.n_states + self.episodic
        self._estimator = Dirichlet(
            1 / self._n_outcomes if self.alpha is None else self.alpha,
            max(map(abs, self.reward_bounds)),
            deterministic_rewards=self.alpha is not None,
        )
        self._posterior: ParameterNoise | None = None

    def scores(self) -> Tensor:
        return self.q - self.xi * self.q_std

    def load_state_dict(self, saved: dict[str, Tensor]) -> None:
        super().load_state_dict(saved)
        self._posterior = None

    def _fitted(self) -> ParameterNoise:
        # Built on first use: the compiled loops need no dense model, and a loaded agent has none.
        if self._posterior is None:
            remedy = "Run fewer trials, or use the agent auto, which keeps only what it has seen."
            entries = _DENSE_TABLES * self.q.numel() * self._n_outcomes
            check_dense_size(entries, "These agents' dense models", remedy)
            self._posterior = self._fit(self.experience.tables().values())
        return self._posterior

    def _fit(self, slots: Iterable[Tensor]) -> ParameterNoise:
        return posterior.fit(slots, self._estimator, self._n_outcomes, self.dtype)

    def _remember(self, state: Tensor, action: Tensor, reward: Tensor, outcome: Tensor) -> None:
        super()._remember(state, action, reward, outcome)
        if self._posterior is not None:
            rows, tables = self.experience.pair_row(state, action), self.experience.tables()
            fitted = self._fit(table.flatten(0, 2)[rows, None, None] for table in tables.values())
            self._posterior = posterior.with_rows(self._posterior, rows, fitted)

    def _twin_settings(self) -> dict[str, Any]:
        return {
            "xi": self.xi,
            "prior": self._estimator.alpha,
            "unseen_std": self._estimator.reward_max,
            "certain_rewards": self._estimator.deterministic_rewards,
        }


@dataclass(kw_only=True, eq=False)
class Full(_DirichletAgent):
    """Full-matrix uncertainty propagation: σQ comes from the whole covariance.

    A sweep is one round of policy iteration: the policy becomes greedy for Q − ξσQ, and Q and σQ
    become its exact fixed point. `method` is "full", the closed form, or "autodiff", the paper's
    recursion on Jacobians from `torch.func`, which gives the same far more slowly.
    """

    sweeps: int = 1
    method: str = "full"
    registered_as = "full"

    def __post_init__(self) -> None:
        check_choice("method of the agent full", self.method, ("full", "autodiff"))
        self._twin = FULL if self.method == "full" else None
        super().__post_init__()
        if self.n_states > MAX_EXACT_STATES:
            raise TooLargeError(
                f"The agent full inverts a matrix over all {self.n_states:,} states; the limit is "
                f"{MAX_EXACT_STATES:,}. Use the agent auto."
            )
        self._discount = Criterion(self.q.new_full((), self.gamma))
        if self.method == "autodiff":
            autodiff.check_affordable(posterior.as_model(self._fitted()), self._discount)
            self._posterior = None

    def plan(self) -> None:
        model, noise = (
            posterior.as_model(self._fitted()),
            self._draws.at(self.steps, POLICY)[:, None],
        )
        for _ in range(self.sweeps):
            action = pick_best(self.scores(), self.available, noise)
            policy = torch.zeros_like(self.q).scatter_(-1, action[..., None], 1)
            point = FixedPoint(model, policy, self._discount)
            if self.method == "autodiff":
                variance = autodiff.covariances(point, model.start)[0].diagonal(dim1=-2, dim2=-1)
            else:
                variance = point.variances()[0]
            self.q, self.q_std = point.q, safe_sqrt(variance).reshape(self.q.shape)


@dataclass(kw_only=True, eq=False)
class Duipi(_DirichletAgent):
    """DUIPI: σQ from the diagonal of the covariance alone."""

    registered_as, _twin = "duipi", DUIPI

    def plan(self) -> None:
        model = self._fitted()
        squared, no_offset = model.frequencies**2, self.q.new_zeros(self.trials)
        for _ in range(self.sweeps):
            action = self.best_action(self.scores())
            v, v_std = (self.gamma * x.gather(-1, action)[..., 0] for x in (self.q, self.q_std))
            spread = model.layout.outcomes(v_std**2)
            carried = model.layout.apply(squared, spread[..., None])[..., 0]
            local = model.diagonal_variance(v, no_offset)
            self._keep(model.mean_target(v), (local + carried).sqrt())

    def _keep(self, q: Tensor, q_std: Tensor) -> None:
        self.q, self.q_std = q, q_std


@dataclass(kw_only=True, eq=False)
class DuipiQM(Duipi):
    """DUIPI with Q-modification: every sweep adds −ξσQ to Q, which carries it along.

    `xi` is −0.98 (1 − γ) by default, the paper's −0.049 at γ = 0.95.
    """

    xi: float = None  # type: ignore[assignment]
    q_is_return = False
    registered_as, _twin = "duipi-qm", DUIPI_QM

    def __post_init__(self) -> None:
        given, self.xi = self.xi, 0.0 if self.xi is None else self.xi
        super().__post_init__()
        safe = 1 - self.gamma
        if given is None:
            self.xi = float(f"{-0.98 * safe:.12g}")
        # The σQ of an untried pair is γ|V| / √(1 + its prior count), and it feeds back into V.
        room = safe * math.sqrt(1 + self._estimator.alpha * self._n_outcomes)
        if abs(self.xi) * self.gamma >= room:
            raise ConvergenceError(
                f"duipi-qm diverges at ξ = {self.xi:g}: with this γ and α, |ξ| must stay below "
                f"{room / self.gamma:.3g}. Use a smaller |xi|, such as {-0.98 * safe:.3g}, or "
                "the agent full or auto."
            )

    def scores(self) -> Tensor:
        return self.q

    def _keep(self, q: Tensor, q_std: Tensor) -> None:
        self.q, self.q_std = q - self.xi * q_std, q_std
