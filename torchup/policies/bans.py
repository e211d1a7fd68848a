"""Where a learned policy may not take an action, said in formulas that hold for new rows too."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchup.data.formula import Formula, columns_of, given
from torchup.data.labels import Labels
from torchup.data.other_columns import Column
from torchup.errors import InputError
from torchup.numerics.kernels.trees import LeafTerms
from torchup.policies.cuts import MOST_BINS, Array
from torchup.policies.trees import Leaf, Scores, best_tree

# A region is where all of some formulas hold. Without any, it is everywhere.
Region = tuple[str, ...]

_DEPTH = 3
# One more condition in a ban must set this share of the cases free.
_WORTH_A_CONDITION = 0.02


class Bans(NamedTuple):
    """For each action, the regions where the user forbids it, and those where the log lacks it."""

    forbidden: Sequence[Sequence[Region]]
    unseen: Sequence[Sequence[Region]]

    @staticmethod
    def of(
        forbid: str | None,
        impossible: Array,
        columns: Mapping[str, Column],
        actions: Labels,
        uncut: Collection[str] = (),
    ) -> "Bans":
        """An action's `unseen` regions cover all the cases where it is `impossible`, (N, A)."""
        forbidden: list[list[Region]] = []
        for i in range(len(actions)):
            own = {name: column[[i]] for name, column in columns_of(actions, "action").items()}
            left = forbid is not None and given(forbid, own)
            forbidden.append([(f"({left})",)] if isinstance(left, str) else [()] if left else [])
        barred = inside(forbidden, columns)
        if stuck := int(barred.all(1).sum()):
            raise InputError(f"forbid leaves no action in {stuck:,} of the log's cases.")
        cut = {name: column for name, column in columns.items() if name not in uncut}
        return Bans(forbidden, [_cover(marked, cut) for marked in (impossible & ~barred).T])

    def allowed(self, columns: Mapping[str, Column]) -> Array:
        """(N, A). Where the log shows no action, it chooses, unless it could take a barred one."""
        barred, unseen = (inside(regions, columns) for regions in self)
        allowed = ~(barred | unseen)
        return np.where((barred.any(1) & ~allowed.any(1))[:, None], ~barred, allowed)


def allowed_at(bans: Sequence[Bans], columns: Mapping[str, Column], step: Array) -> Array:
    """(N, A) by the bans of each case's step. The last of them hold from there on."""
    stage, found = step.clip(max=len(bans) - 1), np.zeros((len(step), len(bans[0].unseen)), bool)
    for t in np.unique(stage):
        found[stage == t] = bans[t].allowed({k: x[stage == t] for k, x in columns.items()})
    return found


def best_allowed(values: Array, allowed: Array) -> Array:
    """(N,) the allowed action of the highest value, or A where there is none."""
    return np.where(allowed.any(1), np.where(allowed, values, -np.inf).argmax(1), values.shape[1])


def as_chances(choices: Array, own: Labels, actions: Labels) -> tuple[Tensor, Tensor]:
    """Indices into a policy's `own` actions, in the form of `Rules.probabilities`."""
    places = actions.indices(own, "action of the learned policy")
    chances = np.eye(len(actions) + 1)[[*places, -1], :-1]
    return torch.from_numpy(chances[choices]), torch.from_numpy(choices == len(own))


def inside(regions: Sequence[Sequence[Region]], columns: Mapping[str, Column]) -> Array:
    """(N, K) whether each case lies in any region of each of K lists."""
    found = np.zeros((len(next(iter(columns.values()))), len(regions)), bool)
    for column, each in zip(found.T, regions, strict=True):
        for region in each:
            column |= Formula(" and ".join(region) or "True").holds(columns)
    return found


def withheld(taken: Array, floor: float, columns: Mapping[str, Column]) -> Array:
    """(N,) the cases in leaves where an action is `taken` less often than the `floor`.

    A classifier smooths over such a border. A leaf counts only if it is so large that, at the
    action's usual share, no leaf of any tree of depth 2 would lack it but once in twenty logs.
    """
    share, found = taken.mean(), np.zeros(len(taken), bool)
    if 0 < share < 1:
        least = np.log(20 * (2 * MOST_BINS * len(columns)) ** 2) / -np.log1p(-share)
        for leaf in _marked_leaves(0 * taken, floor - taken, columns, 2, least):
            choice = sum(_log_subsets(each, leaf.cases) for each in columns.values())
            found[leaf.cases] = len(leaf.cases) >= least + choice / -np.log1p(-share)
    return found


def _log_subsets(column: Column, cases: Array) -> float:
    """The log of the number of ways to pick as many categories as these cases have."""
    if column.labels is None:
        return 0.0
    return math.log(math.comb(len(column.values.unique()), len(column.values[cases].unique())))


def _cover(marked: Array, columns: Mapping[str, Column]) -> list[Region]:
    """Leaves that hold all the marked cases and few others, of as shallow a tree as will do."""
    best: list[Leaf] = []
    spare = np.inf
    for depth in range(1, _DEPTH + 1) if marked.any() else ():
        leaves = _marked_leaves(-len(marked) * marked, marked - 1, columns, depth)
        if (others := sum(len(x.cases) for x in leaves) - marked.sum()) < spare:
            best, spare = leaves, others - _WORTH_A_CONDITION * len(marked)
        if spare <= 0:
            break
    return [leaf.conditions for leaf in best]


def _marked_leaves(
    plain: Array, marked: Array, columns: Mapping[str, Column], depth: int, least: float = 0
) -> list[Leaf]:
    """Of the best tree for these (N,) scores. A marked leaf has at `least` so many cases."""
    value = np.stack([plain, marked], 1).astype(float)
    ones = np.ones_like(value)
    scores = Scores(
        columns=columns, value=value, variance=ones, count=ones, mass=ones[:, 0] / len(ones)
    )
    leaves = best_tree(scores, depth, LeafTerms(0.0, np.array([0.0, least]), np.ones(2)))
    return [leaf for leaf in leaves if leaf.action == 1]
