"""An estimate of the policy that made a log."""

from typing import Any

from torch import Tensor
from torch.distributions import Normal
from torch.nn.functional import cross_entropy, mse_loss, one_hot

from torchup.data.transitions import Transitions
from torchup.networks.probe import Probe, standardiser


def is_logged(policy: Any) -> bool:
    return isinstance(policy, str) and policy == "logged"


class LoggedPolicy:
    """Action probabilities, or a Gaussian around the mean action.

    It only shapes the network's values. The corrected return follows the logged actions themselves.
    """

    def __init__(self, log: Transitions, seed: int) -> None:
        states, self._spread = log.state.flatten(1), None
        if log.continuous_actions:
            self._mean, self._size = log.action.mean(0), log.action.std(0, correction=0)
            targets = (log.action - self._mean) * standardiser(log.action)[1]
            self._probe = Probe(states, targets, log.repeats, mse_loss, seed)
            self._spread = (targets - self._probe(states)).square().mean(0).sqrt() * self._size
        else:
            targets = one_hot(log.action, log.n_actions)
            self._seen = log.repeats @ targets > 0
            self._probe = Probe(states, targets, log.repeats, cross_entropy, seed)

    def __call__(self, states: Tensor) -> Tensor | Normal:
        outputs = self._probe(states.flatten(1).cpu().double())
        if self._spread is None:
            return outputs.masked_fill(~self._seen, -1e9).softmax(1)
        return Normal(self._mean + self._size * outputs, self._spread, validate_args=False)
