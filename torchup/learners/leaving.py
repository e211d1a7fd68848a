"""Where a policy's simulated runs leave what the log has seen."""

import numpy as np

from torchup.data.evaluated import Caution
from torchup.data.features import features_of
from torchup.learners.halves import Half
from torchup.learners.overlap import for_whom, overlap_cautions
from torchup.learners.rollouts import Runs
from torchup.learners.task import Task
from torchup.planning.thin import NOTABLE_SHARE
from torchup.policies.amounts import action_names

_ADVICE = "Log more data there, or assess a policy that is closer to the logged one."


def leaving_cautions(task: Task, half: Half, runs: list[Runs]) -> tuple[float, tuple[Caution, ...]]:
    """The share of the policy's steps that the log does not cover, and what to say of them."""
    space, leaf, log = half.space, half.habits.leaves.own, task.log
    total = sum(each.weight.sum() for each in runs)
    outside = np.sum([each.outside for each in runs], 0) / total
    unseen = np.sum([each.unseen for each in runs], 0) / total
    cautions: list[Caution] = []
    if outside.max(initial=0) > NOTABLE_SHARE:
        side, place = np.unravel_index(outside.argmax(), outside.shape)
        name = list(features_of(log))[space.numbers[place]]
        sentence = (
            f"In {outside.max():.0%} of its steps, the policy takes {name} "
            f"{'above' if side else 'below'} the logged range of {space.low[place]:.4g} to "
            f"{space.high[place]:.4g}. {_ADVICE}"
        )
        cautions.append(Caution("leaves the log", sentence, blocks=True))
    by_row = unseen[leaf] / np.bincount(leaf)[leaf, None]
    if not log.continuous_actions:
        cautions += overlap_cautions(log, by_row, 1.0)
    elif unseen.sum(0).max() > NOTABLE_SHARE:
        place = unseen.sum(0).argmax()
        marked = by_row[:, place] > by_row[:, place].mean() / 2
        name = action_names(log)[place]
        logged, whom = log.action.numpy()[marked, place], for_whom(log, marked)
        sentence = (
            f"In {unseen.sum(0).max():.0%} of its steps, the policy sets {name} far from the "
            f"logged range of {logged.min():.4g} to {logged.max():.4g}"
            f"{whom and ' where '}{whom}. {_ADVICE}"
        )
        cautions.append(Caution("leaves the log", sentence, blocks=True))
    if task.gamma == 1 and any(each.endless for each in runs):
        sentence = "The policy's episodes do not seem to end. Give a gamma below 1, or a horizon."
        cautions.append(Caution("never ends", sentence, blocks=True))
    return min(outside.max(initial=0) + unseen.sum(), 1.0), tuple(cautions)
