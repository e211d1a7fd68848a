"""At γ = 1, values exist only for policies whose episodes end."""

import warnings

import torch
from torch import Tensor

from torchup.errors import InputError, TorchupWarning
from torchup.models.model import Model
from torchup.numerics.transforms import anywhere

# A loop that only the prior leaves, with less than this a step, is taken to be closed.
_LEAST_LEAK = 1e-6


def _borrowed_share(model: Model) -> Tensor:
    return 1 - model.dynamics.own_share


@torch.no_grad()
def _routes(model: Model, allowed: Tensor, *, observed_only: bool) -> tuple[Tensor, Tensor]:
    """Where `allowed` (..., S, A) actions can end an episode, and the first step of a way there.

    Observed moves come first. The prior's count only after them, or for pairs never seen.
    """
    dynamics, layout = model.dynamics, model.layout
    everywhere = dynamics.base_distribution.new_ones(layout.n_outcomes)
    stops = dynamics.expect(everywhere) == 0
    ends = torch.zeros_like((allowed & stops)[..., 0])
    action = torch.zeros_like(ends, dtype=torch.int64)
    for least in (1.0,) if observed_only else (1.0, _LEAST_LEAK):
        leaky = _borrowed_share(model) >= least
        while anywhere(~ends):
            goal = 1 - layout.outcomes((~ends).to(model.dtype))[..., None]
            seen = layout.apply(dynamics.frequencies, goal)
            base = (dynamics.base_distribution[..., None, :] @ goal).squeeze(-2)
            chance = torch.where(leaky, dynamics.mix(seen, base)[..., 0], seen[..., 0])
            best, choice = ((chance + stops) * allowed).max(-1)
            found = (best > 0) & ~ends
            if not anywhere(found):
                break
            action, ends = torch.where(found, choice, action), ends | found
    return ends, action


def ending_actions(model: Model) -> Tensor:
    """(*batch, S) available actions under which every episode ends."""
    ends, action = _routes(model, model.available, observed_only=False)
    if anywhere(~ends):
        raise InputError(_endless(model, ~ends, "no policy ever ends"))
    return action


def endless_states(model: Model, policy: Tensor) -> Tensor:
    """(*batch, S) true where the policy's episodes cannot end."""
    return ~_routes(model, policy > 0, observed_only=False)[0]


def made_to_end(model: Model, policy: Tensor, fallback: Tensor) -> Tensor:
    """The policy, with the rows of `fallback`, which ends, wherever it was not seen to end."""
    ends = _routes(model, policy > 0, observed_only=True)[0]
    return torch.where(ends[..., None], policy, fallback)


@torch.no_grad()
def reached_states(model: Model, policy: Tensor, start: Tensor) -> Tensor:
    """(*batch, S) true where observed moves take the policy from the start."""
    reached = (start > 0) & torch.ones_like(policy[..., 0], dtype=torch.bool)
    while anywhere(found := next_states(model, policy, reached) & ~reached):
        reached = reached | found
    return reached


@torch.no_grad()
def next_states(model: Model, policy: Tensor, states: Tensor) -> Tensor:
    """(*batch, S) true where one observed move takes the policy from these states."""
    taken = (states[..., None] & (policy > 0)).to(model.dtype)
    arrivals = model.layout.apply_transposed(model.dynamics.frequencies, taken[..., None])
    return arrivals[..., : model.n_states, 0] > 0


def check_policy_ends(model: Model, policy: Tensor, start: Tensor) -> None:
    """Raise if the return is unbounded or undefined; warn if only the prior keeps it finite."""
    looping = ~_routes(model, policy > 0, observed_only=True)[0]
    if not anywhere(looping):
        return
    if anywhere(endless := endless_states(model, policy)):
        raise InputError(_endless(model, endless, "the policy never ends"))
    looping = looping & reached_states(model, policy, start)
    if model.table is not None:
        table = model.table
        pays = model.layout.per_pair(table.count * table.reward.abs()) > 0
        if anywhere(paying := looping & (pays & (table.visits > 1) & (policy > 0)).any(-1)):
            raise InputError(_endless(model, paying, "the policy was never seen to end"))
    if anywhere(looping):
        warnings.warn(
            f"The policy was never seen to end from state {model.states.first_few(looping)}. "
            "At gamma = 1, its value there rests on the estimator's prior alone.",
            TorchupWarning,
            stacklevel=4,
        )


def _endless(model: Model, states: Tensor, problem: str) -> str:
    remedy = "Use a gamma below 1, a horizon or the average"
    if not model.episodic and model.table is None:
        remedy += ", or give p a terminal outcome, after the S states, in place of absorbing states"
    elif not model.episodic:
        remedy += (
            ", or mark where episodes end: with a terminal column, with --terminal-states for "
            "states that are final, or with --dead-ends terminal for those never acted in"
        )
    return (
        f"gamma = 1 needs episodes that end, but {problem} from state "
        f"{model.states.first_few(states)}. {remedy}."
    )
