"""One decision, or a few: a regression for each stage, and weights from the propensities.

Going backward, stage t's Q is the regression of r + γ V(s′) on the state, for each action. Going
forward, a row's weight is the product of the ratios π/b of its episode so far. For one decision,
J + Σ wδ is then the augmented inverse-propensity estimate.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from torchup.learners.balancing import balanced
from torchup.learners.encoding import Array
from torchup.learners.members import Member, Sample
from torchup.learners.overlap import overlap_cautions
from torchup.learners.stack import Stack, regress
from torchup.learners.task import HeldOut, QFunction, Task
from torchup.policies.choices import Choices, Policy

_NOTABLE_MEMBER = 0.05


@dataclass(frozen=True, eq=False)
class Stages:
    """The `Learner` for a short horizon with discrete actions.

    Attributes:
        members: the regressions to mix, by name.
        fixed: each stage's regression, where those of another policy are to serve.
    """

    members: Mapping[str, Member]
    fixed: Sequence[Stack] = ()

    def held_out(self, task: Task, policy: Policy | None) -> HeldOut:
        log, step, fold = task.log, task.step.numpy(), task.folds.fold
        follows, goes_on = task.order.follows.numpy(), ~log.terminated.numpy()
        last = int(step.max())
        q, next_v = np.zeros((len(log), log.n_actions)), np.zeros(len(log))
        stacks: list[Stack] = []
        for t in reversed(range(last + 1)):
            rows = step == t
            if t < last and len(on := np.flatnonzero(rows & goes_on)):
                states, later = log.next_state[on], task.step[on] + 1
                values, is_cut = q[(on + 1) % len(log)], ~follows[(on + 1) % len(log)]
                if is_cut.any():
                    values[is_cut] = stacks[0](task.encode(states[is_cut]), fold[on[is_cut]])
                chosen = _choices(task, policy, values, states, later, fold[on])
                next_v[on] = (chosen.chances.numpy() * values).sum(1)
            own = self.fixed[t] if self.fixed else self._stage(task, rows, next_v, shared=t == last)
            stacks.insert(0, own)
            q[rows] = stacks[0].held_out
        choices = _choices(task, policy, q, log.state, task.step, fold)
        found = weighed(task, _method(stacks), choices, q, next_v, lambda: _ByStage(task, stacks))
        return replace(found, stacks=stacks)

    def _stage(self, task: Task, rows: Array, next_v: Array, *, shared: bool) -> Stack:
        """The last stage's Q is the same for every policy."""
        log = task.log

        def fit() -> Stack:
            inputs = task.inputs if task.horizon == 1 else task.encode(log.state[rows])
            target = (log.reward.numpy() + task.gamma * next_v)[rows]
            sample = Sample(inputs, log.action.numpy()[rows], target, log.n_actions, task.seed)
            return regress(self.members, sample, task.folds[rows])

        return task.shared(self, fit) if shared else fit()


def weighed(
    task: Task,
    method: str,
    choices: Choices,
    q: Array,
    next_v: Array,
    q_function: Callable[[], QFunction],
) -> HeldOut:
    """From held-out (N, A) Q and (N,) V(s′), with the `stage_weights` and what they miss."""
    log, chances = task.log, choices.chances.numpy()
    taken, v = (np.arange(len(log)), log.action.numpy()), (chances * q).sum(1)
    arriving, weight = stage_weights(task, choices)
    own = (arriving * ~choices.logged.numpy())[:, None] * chances
    missing = own * task.logging.impossible if own.any() else own
    missing[taken] += weight * task.never_seen
    return HeldOut(
        method=method,
        choices=choices,
        q=q[taken],
        v=v,
        next_v=next_v,
        start_v=v[task.start_rows],
        weight=weight,
        q_function=q_function,
        unsupported=missing.sum() / arriving.sum(),
        guess=missing.sum() ** 2 * np.var(log.reward.numpy() + task.gamma * next_v),
        cautions=overlap_cautions(log, missing, arriving.sum()),
    )


def stage_weights(task: Task, choices: Choices) -> tuple[Array, Array]:
    """(N,) the policy's discounted visits to each row's state, and to its state and action.

    Learned propensities are `balanced`, for each stage and action.
    """
    log, step, follows = task.log, task.step.numpy(), task.order.follows.numpy()
    action, chances, own = log.action.numpy(), choices.chances.numpy(), ~choices.logged.numpy()
    ratio = np.ones(len(log))
    if own.any():
        ratio[own] = (chances[np.arange(len(log)), action] / task.logging.taken)[own]
    arriving, weight = np.zeros((2, len(log)))
    arriving[task.start_rows] = task.start_shares
    for t in range(int(step.max()) + 1):
        if t:
            later = np.flatnonzero((step == t) & follows)
            arriving[later] = task.gamma * weight[later - 1]
        weight[step == t] = (arriving * ratio)[step == t]
        rows = (step == t) & own & (not task.logging.is_known)
        for arm in np.unique(action[rows]):
            taken, visits = rows & (action == arm), rows * arriving * chances[:, arm]
            weight[taken] = balanced(task, taken * weight, visits, task.logging.confounding)[taken]
    return arriving, weight


def best_of(q: Array | Tensor) -> Choices:
    """The greedy choices for (N, A) values."""
    best = torch.from_numpy(np.eye(q.shape[1])[np.asarray(q).argmax(1)])
    return Choices(best, torch.zeros(len(best), dtype=torch.bool, device="cpu"))


def _choices(
    task: Task, policy: Policy | None, values: Array, states: Tensor, step: Tensor, fold: Array
) -> Choices:
    return best_of(values) if policy is None else task.choices(policy, states, step, fold)


def _method(stacks: list[Stack]) -> str:
    shares = {name: np.mean([x.shares[name] for x in stacks]) for name in stacks[0].shares}
    if len(shares) == 1:
        return next(iter(shares))
    notable = sorted((x for x in shares.items() if x[1] >= _NOTABLE_MEMBER), key=lambda x: -x[1])
    return f"a stack of regressions ({', '.join(f'{name} {x:.0%}' for name, x in notable)})"


@dataclass(frozen=True, eq=False)
class _ByStage:
    task: Task
    stacks: list[Stack]

    def q(self, states: Tensor, step: Tensor, actions: Tensor | None = None) -> Tensor:
        return self._each(Stack.__call__, states, step)

    def q_std(self, states: Tensor, step: Tensor, actions: Tensor | None = None) -> Tensor:
        return self._each(Stack.std, states, step)

    def _each(self, figure: Callable[..., Array], states: Tensor, step: Tensor) -> Tensor:
        found = np.zeros((len(states), self.task.log.n_actions))
        for t, stack in enumerate(self.stacks):
            if (rows := step == t).any():
                found[rows.numpy()] = figure(stack, self.task.encode(states[rows]))
        return torch.from_numpy(found)
