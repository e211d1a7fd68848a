"""Outcomes that were not seen.

Staying in the log is one more action, which the policy always takes. With r̂ the expected reward and
p the chance of seeing it, both given the state and the action, every row gets the reward

    r̂ + seen · (r − r̂) / p

Its mean is right if either r̂ or p is, provided that who is seen depends on nothing else.
"""

from dataclasses import replace

import numpy as np
import torch

from torchup.data.transitions import Transitions
from torchup.learners.task import Task
from torchup.numerics.safe import safe_divide


def filled_by_pair(log: Transitions) -> Transitions:
    """For a table. A pair without any reward stays unseen."""
    if log.unseen is None:
        return log
    pair, count = log.state * log.n_actions + log.action, log.repeats.double()
    seen, every = pair.bincount(count * ~log.unseen)[pair], pair.bincount(count)[pair]
    expected = safe_divide(pair.bincount(count * ~log.unseen * log.reward)[pair], seen)
    reward = expected + ~log.unseen * (log.reward - expected) * safe_divide(every, seen)
    return log.with_fields(reward=reward, unseen=seen == 0)


def filled_by_features(task: Task) -> Task:
    """r̂ and p are cross-fitted, with the action as more inputs, and 1/p is `balanced`."""
    if (unseen := task.log.unseen) is None or not unseen.any():
        return task
    from torchup.learners.balancing import balanced
    from torchup.learners.logging_policy import evidence_of, least_chance
    from torchup.learners.members import Sample
    from torchup.learners.stack import CLASSIFIERS, REGRESSIONS, classify, regress

    log, seen = task.log, ~unseen.numpy()
    action, reward, one_arm = log.action.numpy(), log.reward.numpy(), np.zeros(len(log), np.int64)
    taken = action if log.continuous_actions else np.eye(log.n_actions)[action]
    inputs = task.inputs.beside((taken - taken.mean(0)) / taken.std(0).clip(min=1e-12))
    expected = regress(REGRESSIONS, Sample(inputs, one_arm, reward, 1, task.seed), task.folds, seen)
    staying = classify(CLASSIFIERS, Sample(inputs, 1 * seen, reward, 2, task.seed), task.folds)
    chance = staying.held_out[:, 1].clip(min=least_chance(len(log)))
    group, weight = one_arm if log.continuous_actions else action, np.zeros(len(log))
    evidence = evidence_of(np.where(seen, chance, 1 - chance).clip(1 / len(log)), 1 * seen)
    for mass in (task.mass * (group == each) for each in np.unique(group)):
        weight += balanced(task, mass * seen / chance, mass, evidence) / np.where(mass, mass, 1)
    filled = expected.held_out[:, 0] + (reward - expected.held_out[:, 0]) * weight
    never_seen = (chance > staying.held_out[:, 1]) | (np.bincount(group, seen) == 0)[group]
    log = log.with_fields(reward=torch.from_numpy(filled), unseen=None)
    return replace(task, order=replace(task.order, log=log), never_seen=never_seen)
