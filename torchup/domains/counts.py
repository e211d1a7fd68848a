"""Many logs at once, as the dense statistics that batched models are estimated from."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchup.data.scalars import check_whole
from torchup.domains.domain import Domain, TabularEnvironment
from torchup.domains.draws import CategoricalRows, RandomStream
from torchup.domains.limits import check_entries
from torchup.domains.sampling import behaviour, tries_per_pair
from torchup.errors import InputError


class Counts(NamedTuple):
    """Each is (logs, S, A, S), or S + 1 with the terminal outcome last for an episodic domain."""

    counts: Tensor
    reward_mean: Tensor
    reward_ss: Tensor


def sample_counts(
    domain: Domain,
    *,
    logs: int,
    steps: int | None = None,
    per_pair: Any = None,
    policy: Any = None,
    seed: int,
) -> Counts:
    """The statistics of `logs` independent logs, on the domain's device.

    Each log is a run of `steps` steps, as from `sample`, or `per_pair` tries of each pair, as
    from `sample_pairs`. Memory does not grow with the length of the logs.
    """
    if (steps is None) == (per_pair is None):
        raise InputError("Give either steps or per_pair.")
    if per_pair is not None and policy is not None:
        raise InputError("per_pair chooses the actions itself. Leave out policy, or give steps.")
    n_states, n_actions, width = domain.successor.shape
    entries = check_whole("logs", logs) * n_states * n_actions * max(n_states + 1, width)
    remedy = "Draw fewer logs at a time, or single logs."
    check_entries("These counts", entries, remedy, bytes_each=24, device=domain.device)
    noise = RandomStream(seed, domain.device, logs)
    if steps is None:
        taken = _multinomial(domain, tries_per_pair(domain, per_pair), logs, noise)
    else:
        taken = _run(domain, behaviour(domain, policy), logs, check_whole("steps", steps), noise)
    return _by_outcome(domain, taken.view(logs, n_states, n_actions, width), noise)


def _run(domain: Domain, policy: Tensor, logs: int, steps: int, noise: RandomStream) -> Tensor:
    """(logs, S * A * K) how often each branch is taken in a run."""
    # One draw picks the action and its branch.
    moves = CategoricalRows((policy[..., None] * domain.probability).flatten(1))
    trials = TabularEnvironment(domain, noise)
    taken = domain.successor.new_zeros(logs, domain.successor.numel())
    once = taken.new_ones(logs, 1)
    for _ in range(steps):
        branch = moves.entry(trials.state, noise(logs))
        taken.scatter_add_(1, branch[:, None], once)
        trials.arrive(domain.successor.take(branch), domain.terminated.take(branch))
    return taken


def _multinomial(domain: Domain, tries: Tensor, logs: int, noise: RandomStream) -> Tensor:
    """(logs, S * A, K) how often each branch is taken, as a chain of binomial draws."""
    probability = domain.probability.flatten(0, 1)
    share = (probability / probability.flip(-1).cumsum(-1).flip(-1)).nan_to_num(0.0)
    left = tries.double().repeat(logs, 1)
    taken = []
    for chance in share.unbind(-1):
        taken.append(torch.binomial(left, chance.expand_as(left), generator=noise.generator))
        left = left - taken[-1]
    return torch.stack(taken, dim=-1).long()


def _by_outcome(domain: Domain, taken: Tensor, noise: RandomStream) -> Counts:
    """Merge the (logs, S, A, K) branches that share an outcome."""
    outcome = domain.successor.masked_fill(domain.terminated, domain.n_states)
    n_outcomes = domain.n_states + domain.episodic
    outcome = outcome.clamp(max=n_outcomes - 1).expand_as(taken)

    def total(values: Tensor) -> Tensor:
        return values.new_zeros(*taken.shape[:-1], n_outcomes).scatter_add_(-1, outcome, values)

    counts = total(taken)
    share = taken.double() / counts.gather(-1, outcome).clamp_(min=1)
    reward, within = _reward_moments(domain, taken, noise)
    mean = total(share * reward)
    return Counts(counts, mean, total(within + taken * (reward - mean.gather(-1, outcome)) ** 2))


def _reward_moments(
    domain: Domain, taken: Tensor, noise: RandomStream
) -> tuple[Tensor, Tensor | float]:
    """The mean and the centred sum of squares of each branch's rewards.

    For n Gaussian rewards they are independent: one is normal, and the other σ² χ²(n − 1).
    """
    if (std := domain.reward_std) is None:
        return domain.reward, 0.0
    mean = domain.reward + std * noise.normal(*taken.shape) / taken.clamp(min=1).double().sqrt()
    freedom = (taken - 1).clamp(min=0).cpu().numpy()
    squares = np.random.default_rng(noise.generator.initial_seed()).gamma(freedom / 2, 2)
    return mean, std**2 * torch.from_numpy(squares).to(std)
