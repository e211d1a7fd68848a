"""The best tree that keeps some bans, as a list of rules."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from torchup.data.labels import Labels
from torchup.numerics.kernels.trees import LeafTerms
from torchup.policies.bans import Bans, Region
from torchup.policies.cuts import Array
from torchup.policies.rules import Rules
from torchup.policies.trees import Scores, best_tree


class Ruling(NamedTuple):
    """Rules, of which the last holds everywhere, and the (N,) choices that they make.

    A choice is an action's index, or A for what the log does.
    """

    rules: list[tuple[Region, int]]
    choices: Array


def best_ruling(
    scores: Scores, usual: Array, bans: Bans, depth: int, terms: LeafTerms
) -> Ruling | None:
    """`usual` is the (N,) score of leaving a case to the log. None if no tree keeps the `terms`.

    Where a leaf's action is banned, a spare one takes over, and the tree is chosen knowing that.
    """
    n_actions = scores.value.shape[1]
    ranked = np.argsort(-scores.value.sum(0), kind="stable").tolist()
    exceptions = [_exceptions(action, ranked, bans) for action in range(n_actions)]
    taken = np.tile(np.arange(n_actions), (len(usual), 1))
    for column, own in zip(taken.T, exceptions, strict=True):
        for region, spare in reversed(own):
            column[scores.where(region)] = spare
    value, variance = (
        np.take_along_axis(np.column_stack(each), taken, 1)
        for each in ((scores.value, usual), (scores.variance, 0 * usual))
    )
    leaves = best_tree(scores.valued(value, variance, scores.count), depth, terms)
    if leaves[0].action < 0:
        return None
    choices, size = np.zeros(len(usual), np.int64), Counter[int]()
    for leaf in leaves:
        choices[leaf.cases] = taken[leaf.cases, leaf.action]
        size[leaf.action] += len(usual) + len(leaf.cases)
    # The action with the most leaves needs no conditions, and is what is done with the unforeseen.
    common = size.most_common(1)[0][0]
    named = [(leaf.conditions, leaf.action) for leaf in leaves if leaf.action != common]
    rules: list[tuple[Region, int]] = []
    left = np.ones(len(usual), bool)
    for conditions, action in (*named, ((), common)):
        for region, choice in (*exceptions[action], ((), action)):
            whole = tuple(dict.fromkeys(conditions + region))
            own = left & scores.where(whole)
            if own.any() or not whole or any(bans.forbidden):
                rules.append((whole, choice))
            left &= ~own
            if not region:
                break
    return Ruling(rules, choices)


def as_rules(stages: Sequence[Ruling], actions: Labels, step: str = "step") -> Rules:
    """One ruling for each step, or one for all. `step` is what rules call the step."""
    lists = [stage.rules for stage in stages]
    found = lists[0]
    if any(each != found for each in lists):
        found = [((f"{step} == {t}", *r), c) for t, each in enumerate(lists) for r, c in each]
    *rules, (_, otherwise) = found
    while rules and rules[-1][1] == otherwise:
        rules.pop()
    options = [*actions, "logged"]
    texts = [(" and ".join(region), options[choice]) for region, choice in rules]
    return Rules(texts, otherwise=options[otherwise])


def _exceptions(action: int, ranked: list[int], bans: Bans) -> list[tuple[Region, int]]:
    """Where something else is done in place of an action. The first region that holds decides."""
    regions = [*bans.forbidden[action], *bans.unseen[action]]
    others = [other for other in ranked if other != action]
    free = [other for other in others if not (bans.forbidden[other] or bans.unseen[other])]
    if free or not any(bans.forbidden):
        return [(region, [*free, len(ranked)][0]) for region in regions]
    # The log might take a forbidden action, so each other one has its turn.
    found = []
    for region in regions:
        for other in others:
            barred = [" and ".join(each) or "True" for each in bans.forbidden[other]]
            if barred != ["True"]:
                found.append((region + tuple(f"not {each}" for each in barred), other))
            if not barred:
                break
    return found
