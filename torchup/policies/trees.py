"""The decision tree with the highest sum of scores (Zhou, Athey and Wager, 2023)."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from torchup.data.formula import Formula
from torchup.data.other_columns import Column
from torchup.numerics.kernels.trees import LeafTerms, best_leaf, best_root
from torchup.policies.cuts import Array, Axis, axes_of

MOST_DEPTH = 6
# The search takes time for each pair of axes, so past this many it keeps the most promising.
MOST_AXES = 48


@dataclass(frozen=True, eq=False, kw_only=True)
class Scores:
    """What each action would add to the return in each of N cases, which are rows or states.

    Attributes:
        columns: what a rule may ask of a case.
        value, variance: (N, A) the score and its variance. Both add up over cases.
        count: (N, A) how often the log took the action there.
        mass: (N,) each case's share of the decisions.
        ordered: whether labels that are numbers count as numbers.
        uncut: the columns that a tree does not ask for.
        known: where the formulas hold that were asked of these cases so far.
    """

    columns: Mapping[str, Column]
    value: Array
    variance: Array
    count: Array
    mass: Array
    ordered: bool = False
    uncut: Collection[str] = ()
    known: dict[str, Array] = field(default_factory=dict)

    @cached_property
    def axes(self) -> list[Axis]:
        cut = {name: column for name, column in self.columns.items() if name not in self.uncut}
        return axes_of(cut, self.value, self.mass, self.ordered)

    def where(self, formulas: Sequence[str]) -> Array:
        """(N,) whether all of them hold."""
        found = np.ones(len(self.mass), bool)
        for text in formulas:
            if text not in self.known:
                self.known[text] = Formula(text).holds(self.columns)
            found &= self.known[text]
        return found

    def valued(self, value: Array, variance: Array, count: Array) -> "Scores":
        """Other figures for the same cases, which are cut in the same places."""
        changed = replace(self, value=value, variance=variance, count=count)
        vars(changed)["axes"] = self.axes
        return changed


class Leaf(NamedTuple):
    """The formulas that lead to it, the cases in it, and its action: −1 if it may take none."""

    conditions: tuple[str, ...]
    cases: Array
    action: int


def best_tree(scores: Scores, depth: int, terms: LeafTerms) -> list[Leaf]:
    """It is exact up to depth 2. A deeper one takes each cut from the best tree of depth 2 there.

    >>> import torch
    >>> age = torch.arange(20.0, 80.0)
    >>> value = np.stack([np.zeros(60), np.where((age >= 35) & (age < 50), 1.0, -1.0)], 1)
    >>> scores = Scores(columns={"age": Column(age)}, value=value, variance=0 * value,
    ...                 count=1 + 0 * value, mass=np.full(60, 1 / 60))
    >>> tree = best_tree(scores, 2, LeafTerms(0.0, np.zeros(2), np.ones(2)))
    >>> [leaf.conditions for leaf in tree if leaf.action == 1]
    [('age >= 35', 'age < 50')]
    """
    amounts = np.hstack([scores.value, scores.variance, scores.count, scores.mass[:, None]])
    axes = scores.axes if depth else []
    bins = np.array([axis.bins for axis in axes], np.uint8).reshape(len(axes), len(amounts))
    # A cut must gain more than the sums' rounding.
    noise = 1e-12 * abs(scores.value).sum()
    terms = terms._replace(most_mass=terms.most_mass + 1e-9)

    def grow(cases: Array, levels: int, path: dict[tuple[int, int], str]) -> list[Leaf]:
        own = amounts[cases]
        value, action = best_leaf(own.sum(0), terms)
        whole = [Leaf(tuple(path.values()), cases, action)]
        if not (levels and axes):
            return whole
        tried = _promising(bins[:, cases], own) if levels > 1 else np.arange(len(axes))
        places = np.ascontiguousarray(bins[tried][:, cases])
        roots = best_root(places, 1 + bins[tried].max(1).astype(int), own, terms, levels > 1)
        # Only a cut with cases on both sides is one.
        cut = np.arange(roots.shape[1])
        roots[(cut < places.min(1)[:, None]) | (cut >= places.max(1)[:, None])] = -np.inf
        if not roots.max() > value + noise:
            return whole
        p, b = np.unravel_index((roots >= roots.max() - noise).argmax(), roots.shape)
        sides = zip((places[p] <= b, places[p] > b), axes[tried[p]].sides(int(b)), strict=True)
        # A later cut on the same side of an axis says all that the earlier one did.
        leaves = [
            leaf
            for side, (inside, text) in enumerate(sides)
            for leaf in grow(cases[inside], levels - 1, path | {(int(tried[p]), side): text})
        ]
        return whole if {leaf.action for leaf in leaves} == {action} else leaves

    return grow(np.arange(len(amounts)), depth, {})


def _promising(bins: Array, amounts: Array) -> Array:
    """The axes along which the actions' advantages stray furthest from their mean."""
    if len(bins) <= MOST_AXES:
        return np.arange(len(bins))
    value = amounts[:, : amounts.shape[1] // 3]
    gains = value - value.mean(1, keepdims=True)
    gains = gains - gains.mean(0)
    strays = [max(np.ptp(np.bincount(b, gain).cumsum()) for gain in gains.T) for b in bins]
    return np.sort(np.argsort(strays)[-MOST_AXES:])
