"""Logs drawn from a domain."""

import warnings
from array import array
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchup.data.scalars import check_whole
from torchup.data.transitions import Transitions
from torchup.domains.domain import Domain
from torchup.domains.draws import CategoricalRows, RandomStream
from torchup.domains.environment import allowing_some
from torchup.domains.hidden.world import HiddenWorld
from torchup.domains.limits import check_entries
from torchup.errors import InputError, TorchupWarning, first_few
from torchup.models.arguments import as_tensor
from torchup.planning.policies import as_policy

_BYTES_A_ROW = 80
_NOISE_BLOCK = 1 << 16
_STEPS_BETWEEN_CHECKS = 1000


def sample(
    domain: Domain | HiddenWorld,
    *,
    steps: int | None = None,
    episodes: int | None = None,
    policy: Any = None,
    horizon: int | None = None,
    seed: int,
) -> Transitions:
    """A log of `steps` transitions, or of `episodes` whole episodes, in the order of time.

    Args:
        policy: As `evaluate` takes it, or "uniform". By default the domain's logging policy,
            or else uniform.
        horizon: Cut episodes off after so many steps, in place of the domain's own horizon.
    """
    if isinstance(domain, HiddenWorld):
        size = {"steps": steps, "episodes": episodes, "horizon": horizon}
        return domain.sample(**size, policy=policy, seed=seed)
    if (steps is None) == (episodes is None):
        raise InputError("Give either steps or episodes.")
    domain = domain.to("cpu")
    horizon = domain.horizon if horizon is None else check_whole("horizon", horizon)
    probabilities, noise = behaviour(domain, policy), RandomStream(seed, "cpu")
    if episodes is None:
        branch, episode = _one_run(domain, probabilities, horizon, _rows("steps", steps), noise)
    else:
        branch, episode = _episodes(
            domain, probabilities, horizon, _rows("episodes", episodes), noise
        )
    last = episode.diff(append=episode[-1:] + 1) != 0
    truncated = last & ~domain.terminated.take(branch)
    return _log(domain, branch, noise, episode=episode, truncated=truncated)


def sample_pairs(domain: Domain, per_pair: Any, *, seed: int) -> Transitions:
    """A log of `per_pair` independent tries of each pair: a whole number, or (S, A) of them."""
    domain = domain.to("cpu")
    tries = tries_per_pair(domain, per_pair)
    noise, rows = RandomStream(seed, "cpu"), _rows("The sum of per_pair", int(tries.sum()))
    branch = domain.branch_draws.entry(torch.repeat_interleave(tries), noise(rows))
    return _log(domain, branch, noise)


def behaviour(domain: Domain, policy: Any) -> Tensor:
    """The (S, A) probabilities that the `policy` argument of a sampler stands for."""
    shape = (domain.n_states, domain.n_actions)
    if policy is None and domain.logging_policy is not None:
        return domain.logging_policy
    if policy is None or (isinstance(policy, str) and policy == "uniform"):
        mask = domain.available
        allowed = domain.start.new_ones(shape) if mask is None else allowing_some(mask)
        return allowed / allowed.sum(-1, keepdim=True, dtype=torch.float64)
    if isinstance(policy, str):
        raise InputError(
            f'Unknown policy {policy!r}. Pass "uniform", or a policy as evaluate does.'
        )
    if isinstance(policy, Mapping):
        policy = _completed(domain, policy)
    table = as_policy(domain.cached_model, policy, domain.start).detach()
    if table.shape != shape:
        raise InputError(f"Sample under one policy of shape {shape}, not {tuple(table.shape)}.")
    return table.clamp(min=0)


def _completed(domain: Domain, policy: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """A policy learned on a log says nothing of the states that the log never reached."""
    named = set(domain.states.indices(policy, "state in the policy"))
    left_out = [state for state in range(domain.n_states) if state not in named]
    if left_out:
        warnings.warn(
            f"The policy leaves out the states {first_few(left_out)}. It acts at random there.",
            TorchupWarning,
            stacklevel=4,
        )
    rows = behaviour(domain, "uniform")[left_out].tolist()
    return {**policy, **{s: dict(enumerate(row)) for s, row in zip(left_out, rows, strict=True)}}


def tries_per_pair(domain: Domain, per_pair: Any) -> Tensor:
    """(S * A,) int64. One number for all pairs leaves out the unavailable ones."""
    shape = (domain.n_states, domain.n_actions)
    tries = as_tensor("per_pair", per_pair, domain.start).detach()
    if tries.shape not in ((), shape) or not ((tries >= 0) & (tries % 1 == 0)).all():
        raise InputError(f"per_pair must be a whole number of at least 0, or {shape} of them.")
    if tries.ndim == 0 and domain.available is not None:
        tries = tries * domain.available
    return tries.expand(shape).long().flatten()


def _rows(name: str, rows: int | None) -> int:
    whole = check_whole(name, rows)
    check_entries("This log", whole, "Draw several smaller logs.", bytes_each=_BYTES_A_ROW)
    return whole


def _log(domain: Domain, branch: Tensor, noise: RandomStream, **columns: Any) -> Transitions:
    pair, reward = branch // domain.successor.shape[-1], domain.reward.take(branch)
    if domain.reward_std is not None:
        reward += domain.reward_std.take(branch) * noise.normal(len(branch))
    return Transitions(
        state=pair // domain.n_actions,
        action=pair % domain.n_actions,
        reward=reward,
        next_state=domain.successor.take(branch),
        terminated=domain.terminated.take(branch),
        n_states=domain.n_states,
        n_actions=domain.n_actions,
        **columns,
    )


def _one_run(
    domain: Domain, policy: Tensor, horizon: int | None, steps: int, noise: RandomStream
) -> tuple[Tensor, Tensor]:
    """The branch and the episode of each step. Plain Python beats tensors on one number."""
    first_state, choose, follow = (
        rows.scalar() for rows in (domain.start_draws, CategoricalRows(policy), domain.branch_draws)
    )
    successor = domain.successor.flatten().numpy().data
    terminated = domain.terminated.flatten().numpy().data
    branches, episodes = array("q"), array("q")
    state, episode, age, ended = 0, -1, 0, True
    for done in range(0, steps, _NOISE_BLOCK):
        block = noise(min(_NOISE_BLOCK, steps - done), 3).T.tolist()
        for for_start, for_action, for_branch in zip(*block, strict=True):
            if ended:
                state, episode, age = first_state(0, for_start), episode + 1, 0
            branch = follow(choose(state, for_action), for_branch)
            branches.append(branch)
            episodes.append(episode)
            state, age = successor[branch], age + 1
            ended = bool(terminated[branch]) or age == horizon
    return torch.from_numpy(np.array(branches)), torch.from_numpy(np.array(episodes))


def _episodes(
    domain: Domain, policy: Tensor, horizon: int | None, count: int, noise: RandomStream
) -> tuple[Tensor, Tensor]:
    """The branch and the episode of each step, with all episodes advancing together."""
    if not domain.episodic:
        if horizon is None:
            raise InputError(
                f"An episode of {domain.name} never ends. Ask for steps, or give a horizon."
            )
        _rows("episodes", count * horizon)
    actions = CategoricalRows(policy)
    running = torch.arange(count, dtype=torch.int64, device="cpu")
    state = domain.reset(noise(count))
    branches: list[Tensor] = []
    episodes: list[Tensor] = []
    rows, endless = 0, None
    while len(running) and len(branches) != horizon:
        rows = _rows("episodes", rows + len(running))
        for_action, for_branch = noise(2, len(running))
        branch = domain.branch_draws.entry(actions.entry(state, for_action), for_branch)
        branches.append(branch)
        episodes.append(running)
        goes_on = ~domain.terminated.take(branch)
        state, running = domain.successor.take(branch)[goes_on], running[goes_on]
        if horizon is None and len(branches) % _STEPS_BETWEEN_CHECKS == 0:
            endless = _endless_states(domain, policy) if endless is None else endless
            if endless[state].any():
                raise InputError(
                    f"This policy never ends an episode from state {state[endless[state]][0]}. "
                    "Ask for steps, or give a horizon."
                )
    episode, order = torch.cat(episodes).sort(stable=True)
    return torch.cat(branches)[order], episode


def _endless_states(domain: Domain, policy: Tensor) -> Tensor:
    """(S,) true where no path that `policy` can take leads to a termination."""
    possible = (domain.probability > 0) & (policy[..., None] > 0)
    ends = torch.zeros_like(domain.start, dtype=torch.bool)
    while True:
        grown = (possible & (domain.terminated | ends[domain.successor])).flatten(1).any(-1)
        if torch.equal(grown, ends):
            return ~ends
        ends = grown
