"""The candidates on a table: its cautious policy, that policy without chance, and trees."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchup.data.formula import columns_of
from torchup.data.other_columns import Column
from torchup.data.transitions import Transitions
from torchup.errors import InputError, TorchupError
from torchup.inference.wishes import FLEXIBLE, RANDOM, Wishes
from torchup.learners.table import Table
from torchup.learners.task import MOST_STAGES
from torchup.planning.evaluation import evaluate
from torchup.planning.mappings import never_acted_in
from torchup.planning.policies import ResolvedPolicy, by_label, first_of, logged_policy
from torchup.planning.restrictions import restricted
from torchup.planning.solution import Solution
from torchup.policies.bans import Bans
from torchup.policies.forms import ByStep
from torchup.policies.limits import Attempt, read_limits, within_limits
from torchup.policies.rulings import as_rules, best_ruling
from torchup.policies.trees import Scores

Array = np.ndarray


@dataclass(frozen=True, eq=False)
class TableSearch:
    """The candidates of a table whose rows know their fold. `FeatureSearch` is its like."""

    table: Table
    log: Transitions
    wishes: Wishes
    _known: dict[str, Array] = field(default_factory=dict)

    @property
    def cautious(self) -> str | None:
        """The kind that seldom does harm even where its gain cannot be shown, if there is one."""
        return RANDOM if self.wishes.xi > 0 and not self._one_decision else None

    @property
    def logged_at_random(self) -> bool:
        """Whether the logged policy only mixes single actions, so that one of them is as good."""
        from scipy.stats import chi2_contingency

        visits = _array(self.table.model.visits)
        visits = visits[visits.any(1)][:, visits.any(0)]
        return self._one_decision and chi2_contingency(visits).pvalue > 0.05

    @property
    def judge(self) -> Table:
        return self.table

    def handed_over(self, policy: Any) -> Any:
        """A candidate in the form that a user can keep: probabilities go by label."""
        if not isinstance(policy, ResolvedPolicy):
            return policy
        steps = policy.table if policy.by_step else policy.table[None]
        if (steps == steps[0]).all():
            return by_label(self.table.model, steps[0])
        return ByStep([by_label(self.table.model, each) for each in steps])

    def candidates(self, fold: int | None) -> dict[str, Any]:
        """Each kind that can keep the wishes, the simplest first, from all rows but the fold's."""
        wishes, part = self.wishes, self.table
        if fold is not None:
            part = part.on(self.log[self.log.fold != fold])
        if wishes.search is not None:
            return {RANDOM: self._completed(part.solve(**wishes.of_solve, **wishes.search))}
        options = wishes.of_solve | {"method": "full", "scheme": "safe" if wishes.xi > 0 else None}

        @cache
        def solved(*prices: float) -> Solution:
            reward = part.model.centred_reward
            charged = reward - reward.new_tensor(prices) * ~part.model.terminal[:, None]
            priced = replace(part, model=replace(part.model, centred_reward=charged))
            return (priced if any(prices) else part).solve(**options)

        def kept(policy_at: Callable[[Array], Any]) -> Any:
            return self._kept(part, policy_at, float(_array(solved(*free).point.centred_q).std()))

        free = np.zeros(part.model.n_actions)
        found = {}
        if isinstance(wishes.forbid, str | None):
            stages = self._scores(solved(*free))
            for kind, depth in wishes.trees.items():
                found[kind] = kept(lambda prices, depth=depth: self._tree(stages, depth, prices))  # type: ignore[misc]
        elif wishes.depth is not None:
            raise InputError("A tree needs forbid as a formula, which its rules can repeat.")
        if wishes.depth is None:
            found[FLEXIBLE] = kept(lambda prices: self._completed(solved(*prices), drawn=False))
        if wishes.depth is None and wishes.xi:
            found[RANDOM] = kept(lambda prices: self._completed(solved(*prices)))
        return {kind: policy for kind, policy in found.items() if policy is not None}

    def _kept(self, part: Table, policy_at: Callable[[Array], Any], scale: float) -> Any:
        """The policy at the lowest prices that keep the limits in the part's own model."""
        most = read_limits(self.wishes.limit, part.model.actions)
        if (most == 1).all():
            return policy_at(0 * most)

        def attempt(prices: Array) -> Attempt[Any]:
            if (policy := policy_at(prices)) is not None:
                try:
                    found = evaluate(part.model, policy, **part.problem)
                except TorchupError:  # Its episodes never end.
                    pass
                else:
                    visits = _array(found.occupancy())[self._acted_in].sum(0)
                    worth = float(found.expected_return().value)
                    return Attempt(policy, visits / visits.sum(), worth)
            return Attempt(None, 1 + most, -np.inf)

        found = within_limits(most, attempt, scale)
        return found and found.policy

    def _completed(self, found: Solution, *, drawn: bool = True) -> ResolvedPolicy:
        """Where the part shows nothing, it does as the log, as far as that is allowed."""
        whole, policy = self.table.model, found.point.policy.detach()
        usual = logged_policy(whole) * self._allowed
        usual = torch.where(usual.any(-1, keepdim=True), usual, self._allowed)
        unknown = never_acted_in(found.model)[:, None]
        policy = torch.where(unknown, usual / usual.sum(-1, keepdim=True), policy)
        if not drawn:
            policy = first_of(whole, policy == policy.amax(-1, keepdim=True))
        return ResolvedPolicy(policy, None, found.horizon is not None)

    def _scores(self, found: Solution) -> list[tuple[Scores, Array]]:
        """d(s) Q(s,a) of the states, with the logged policy's: for each of a few steps, or in all.

        Luck shrinks a pair's own σ, so its variance comes from its count and a pooled spread.
        """
        steps, rows = found.point.criterion.steps, self._acted_in
        d = _array(steps(found.breakdown().state_occupancies[0]))[:, rows, None].clip(min=0)
        q, variance = (
            _array(steps(each))[:, rows]
            for each in (found.point.centred_q, found.point.pair_variance)
        )
        count = _array(found.model.visits)[rows]
        pooled = (variance.mean(0) * count**2)[count > 1].sum() / count.sum()
        each = [(x / d.sum(), y / d.sum()) for x, y in zip(d, d * q, strict=True)]
        if len(each) > MOST_STAGES:
            each = [(d.sum(0) / d.sum(), (d * q).sum(0) / d.sum())]
        usual = _array(logged_policy(self.table.model))[rows]
        return [
            (
                Scores(
                    columns=self._columns,
                    value=value,
                    variance=mass**2 * pooled / count.clip(min=1),
                    count=count,
                    mass=mass[:, 0],
                    ordered=True,
                    uncut=self._uncut,
                    known=self._known,
                ),
                usual,
            )
            for mass, value in each
        ]

    def _tree(self, stages: list[tuple[Scores, Array]], depth: int, prices: Array) -> Any:
        actions, rulings = self.table.model.actions, []
        for scores, usual in stages:
            value = scores.value - scores.mass[:, None] * prices
            priced = scores.valued(value, scores.variance, scores.count)
            terms = self.wishes.leaf_terms(actions)
            if not (
                ruling := best_ruling(priced, (usual * value).sum(1), self._bans, depth, terms)
            ):
                return None
            rulings.append(ruling)
        return as_rules(rulings, actions)

    @cached_property
    def _allowed(self) -> Tensor:
        return restricted(self.table.model, self.wishes.forbid, self.wishes.min_count).available

    @cached_property
    def _acted_in(self) -> Array:
        return ~never_acted_in(self.table.model).cpu().numpy()

    @cached_property
    def _columns(self) -> dict[str, Column]:
        columns = columns_of(self.table.model.states)
        return {name: column[self._acted_in] for name, column in columns.items()}

    @property
    def _uncut(self) -> list[str]:
        """The whole label serves only where its parts have no names."""
        return ["state"] if len(self._columns) > 1 else []

    @cached_property
    def _bans(self) -> Bans:
        impossible, actions = ~self._allowed.cpu().numpy()[self._acted_in], self.log.actions
        return Bans.of(self.wishes.forbid, impossible, self._columns, actions, self._uncut)

    @property
    def _one_decision(self) -> bool:
        problem = self.table.problem
        return problem["horizon"] == 1 or problem["gamma"] == 0 or bool(self.log.terminated.all())


def _array(values: Any) -> Array:
    return values.detach().cpu().double().numpy()
