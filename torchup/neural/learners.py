"""How the judge fits networks: a user's own, or the default one on features."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from torch import nn

from torchup.data.transitions import Transitions
from torchup.errors import InputError, TorchupWarning
from torchup.networks.corrected import Corrected
from torchup.networks.fit import Fit
from torchup.networks.fitting import evaluate, solve
from torchup.networks.learned import LearnedPolicy
from torchup.networks.training import Progress, Training
from torchup.neural.features import Features


def warn_of_cautions(fits: Mapping[str, Corrected]) -> None:
    for name, fit in fits.items():
        for caution in fit.cautions:
            warnings.warn(f"{name}: {caution.sentence}", TorchupWarning, stacklevel=3)


@dataclass(frozen=True, eq=False, kw_only=True)
class NetworkLearner:
    """The `Learner` that fits a copy of one network for each policy.

    `options` are those that `evaluate` and `solve` share. `progress` counts the `stages`.
    """

    network: nn.Module
    log: Transitions
    options: dict[str, Any]
    start_states: Any = None
    logdir: str | Path | None = None
    stages: tuple[str, ...] = ("old", "learn", "new")
    progress: Progress | None = None

    def on(self, part: Transitions) -> Self:
        starts, log = self.start_states, self.log
        if starts is None and log.first.any():
            # The first state of a single long run may fall into the other half.
            starts = log.state[log.first].repeat_interleave(log.repeats[log.first], 0)
        return replace(self, log=part, start_states=starts)

    def anew(self, log: Any) -> Self:
        return replace(self, log=log)

    def evaluate(self, policy: Any, role: str) -> Fit:
        fit = evaluate(self.network, self.log, policy, **self._begin(role))
        return fit.starting_at(self.start_states).quietly()

    def learn(self, old: Fit) -> Any:
        options = self._begin("learn")
        options["training"] = replace(options["training"] or Training(), cross_fit=False)
        return solve(self.network, self.log, **options).greedy()

    def by_label(self, evaluated: Fit) -> dict[Any, dict[Any, float]]:
        raise InputError("Vector states have no labels. Call new.policy(states) instead.")

    def _begin(self, stage: str) -> dict[str, Any]:
        if self.progress is not None:
            self.progress(self.stages.index(stage), len(self.stages))
        return self.options | {"logdir": None if self.logdir is None else Path(self.logdir) / stage}


@dataclass(frozen=True, eq=False, kw_only=True)
class FeatureLearner(NetworkLearner):
    """It takes the policies of `Features.policy`, and keeps those that it has `learned`."""

    features: Features
    xi: float = 0.0
    learned: list[LearnedPolicy] = field(default_factory=list)

    @staticmethod
    def of(features: Features, gamma: float, seed: int) -> "FeatureLearner":
        options = {"gamma": gamma, "seed": seed, "training": features.training}
        network = features.network(seed)
        return FeatureLearner(network=network, log=features.log, options=options, features=features)

    def evaluate(self, policy: Any, role: str) -> Fit:
        fit = super().evaluate(self.features.policy(policy), role)
        fit = replace(fit, horizon=self.features.horizon)
        warn_of_cautions({"The old policy" if role == "old" else "The policy": fit})
        return fit

    def learn(self, old: Fit | None = None) -> LearnedPolicy:
        options = self._begin("learn")
        settings = {name: options[name] for name in ("gamma", "seed")}
        self.learned.append(self.features.learn(xi=self.xi, rows=self.log, **settings))
        return self.learned[-1]

    def from_all_states(self) -> Self:
        """The same, with every row's state as an equally likely start."""
        if self.features.horizon is not None:
            raise InputError("On features, a horizon starts where the episodes do.")
        return replace(self, start_states=self.log.state)

    def advise_horizon(self, audit: object) -> None:
        """The audit's check of the clock does that."""
