"""Many steps, or continuous actions: learned values and learned dynamics, which check each other.

Two unlike learners estimate the return. One is V at the starts. The other runs the policy in the
learned dynamics, and adds the temporal-difference errors δ that it meets there. The dynamics also
predict δ in each held-out row, as b, and λ is the chance that they predict it better than 0 does:

    J = V(s₀) + λ Σ_runs γᵗ δ + Σ_rows w (δ − λ b)

The weights w make the held-out rows resemble the runs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from torchup.errors import InputError
from torchup.learners.dynamics import Rows
from torchup.learners.encoding import Array
from torchup.learners.halves import Half, mass_of
from torchup.learners.leaving import leaving_cautions
from torchup.learners.q_functions import OfHalves, OfNetwork
from torchup.learners.rollouts import ROUGH, Pilot, Runs, choices_at, joined
from torchup.learners.sources import Network, Regression, Source
from torchup.learners.stages import best_of, stage_weights
from torchup.learners.task import HeldOut, QFunction, Task
from torchup.learners.training import level_of
from torchup.learners.values import Valuation, Values, drawn, lessons
from torchup.policies.choices import Choices, Policy

# The simulated steps of each half: at first, and at most.
_FIRST_STEPS, _MOST_STEPS = 8000, 40_000
# The runs are dealt to so many groups, whose spread shows their chance.
_GROUPS = 16
# Where the runs decide the error, they go on until this share of their weight is left.
_FINE = 5e-4


class _Part(NamedTuple):
    """One half's figures at its held-out rows.

    Attributes:
        q: r + γV(s′) as the dynamics expect it.
        foreseen: (N, 2) two independent draws of b.
        signed: the weights before they were made positive.
        start_missed: (M,) Σ γᵗ δ of the runs from each start.
        chance: (groups,) the runs' error, as a vector whose squares add up to its variance.
    """

    q: Array
    v: Array
    next_v: Array
    error: Array
    foreseen: Array
    weight: Array
    signed: Array
    start_v: Array
    start_missed: Array
    chance: Array
    valuation: Valuation
    runs: Runs


@dataclass(frozen=True, eq=False)
class ManySteps:
    """The `Learner` for a long horizon, a discount, or continuous actions.

    Attributes:
        source: who guesses Q first. Without one, every step to come earns the mean reward, and the
            default network finds a greedy policy.
    """

    source: Source | None = None

    def held_out(self, task: Task, policy: Policy | None) -> HeldOut:
        halves = Half.both(task)
        parts, each_choices = zip(*(self._part(task, half, policy) for half in halves), strict=True)
        place = np.concatenate([half.held_out for half in halves]).argsort()
        q, v, next_v, error, foreseen, weight, signed = (
            np.concatenate(each)[place] for each in list(zip(*parts, strict=True))[:7]
        )
        choices, count = choices_at(joined(each_choices), place), len(parts)
        weight, signed = weight / count, signed / count
        trust = _trust(error, foreseen, weight)
        shift = trust * foreseen.mean(1)
        start_v = np.mean([part.start_v + trust * part.start_missed for part in parts], 0)
        returns, added = np.transpose([_returns(task, part, trust) for part in parts])
        chance = trust * np.mean([part.chance for part in parts], 0)
        disagreement = np.array(
            [
                *chance,
                (returns[0] - returns[-1]) / 2,
                np.sqrt(trust * (1 - trust)) * added.mean(),
                (signed - weight) @ (error - shift),
            ]
        )
        method = f"learned dynamics ({trust:.0%}) and learned values ({1 - trust:.0%})"
        unsupported, cautions = leaving_cautions(task, halves[0], [part.runs for part in parts])
        unseen = np.mean([part.runs.unseen.sum() for part in parts])
        if _is_the_log_itself(task, choices):
            weight, start_v = stage_weights(task, choices)[1], v[task.start_rows]
            method, shift, disagreement = "the log's own episodes", 0 * shift, 0 * disagreement
            unsupported, unseen, cautions = 0.0, 0.0, ()
        valuations = [part.valuation for part in parts]
        return HeldOut(
            method=method if self.source is None else f"{method}, with Q by {self.source.name}",
            choices=choices,
            q=np.where(choices.logged.numpy(), q, q - (1 - trust) * foreseen.mean(1)),
            v=v + shift * choices.logged.numpy(),
            next_v=next_v,
            start_v=start_v,
            weight=weight,
            q_function=lambda: self.q_function(task, policy, valuations),
            disagreement=disagreement,
            unsupported=unsupported,
            guess=unseen**2 * np.var(task.log.reward.numpy() + task.gamma * next_v - v),
            cautions=cautions,
            chance=None if task.log.propensity is not None else halves[0].habits.taken,
        )

    def q_function(
        self, task: Task, policy: Policy | None, valuations: Sequence[Valuation] = ()
    ) -> QFunction:
        """The halves' `valuations` serve, unless a source is fitted once more, to all rows."""
        source = self._source(task, policy)
        if source is None or (isinstance(source, Regression) and policy is not None):
            return OfHalves(lambda: valuations)
        rows = _by_mass(task, np.arange(len(task.log)))
        onward = None if policy is None else Half.both(task)[0].pilot(policy).onward(rows)
        trained = source.recorded(task, rows, onward) if isinstance(source, Network) else None
        values = trained.network.values if trained else source.fit(task, rows, onward)

        @cache
        def checks() -> list[Valuation]:
            own = policy or _greedy(values)
            return [_valued(task, half, own, lambda *_: values)[0] for half in Half.both(task)]

        return OfNetwork(trained, checks) if trained else OfHalves(checks, values)

    def _source(self, task: Task, policy: Policy | None) -> Source | None:
        if policy is None and task.log.continuous_actions:
            raise InputError(
                "Learning a policy needs discrete actions. Continuous ones are evaluated."
            )
        return self.source or (Network() if policy is None else None)

    def _part(self, task: Task, half: Half, policy: Policy | None) -> tuple[_Part, Choices]:
        rows, source = half.unseen, self._source(task, policy)
        if policy is None:
            assert source is not None
            values = source.fit(task, _by_mass(task, half.seen), None)
            valuation, runs, begun = _valued(task, half, _greedy(values), lambda *_: values)
        else:
            guess = _mean_rewards if source is None else source.fit
            valuation, runs, begun = _valued(task, half, policy, guess)
        pilot = valuation.pilot
        choices = pilot.choices(rows.state, rows.step, half.code)
        logged, next_v = choices.logged.numpy(), valuation.next_v(rows)
        q, v = (valuation(rows.state, rows.step, each) for each in (rows.action, choices))
        error = rows.reward + task.gamma * next_v - np.where(logged, v, q)
        mended, foreseen = _foreseen(valuation, choices, q)
        weight, signed = half.weights(runs.visits, logged)

        # More runs, until their chance adds about an eighth to the variance from the log's noise.
        missed, noise = valuation.missed(runs), np.sum((weight * (error - foreseen.mean(1))) ** 2)
        times = min(8 * missed.var() * len(missed) / (noise + 1e-300), _MOST_STEPS / len(runs.run))
        if times > 2:
            runs, begun = _from_starts(task, half, pilot, times * len(missed), _FINE)
            missed = valuation.missed(runs)
            weight, signed = half.weights(runs.visits, logged)
        starts = task.starts.flatten(1).numpy(), np.zeros(len(task.starts), np.int64)
        start_v = valuation(*starts, pilot.choices(*starts))
        start_missed = np.bincount(begun, missed, len(start_v)) / task.start_shares.clip(1e-300)
        groups = np.bincount(np.arange(len(missed)) % _GROUPS, missed - missed.mean())
        chance = groups * np.sqrt(_GROUPS / (_GROUPS - 1))
        figures = (
            q + mended,
            v,
            next_v,
            error,
            foreseen,
            weight,
            signed,
            start_v,
            start_missed,
            chance,
        )
        return _Part(*figures, valuation, runs), choices


def _greedy(values: Values) -> Policy:
    return lambda states, step: best_of(values(states, step, None))


def _by_mass(task: Task, rows: Array) -> Rows:
    random = np.random.default_rng(task.seed)
    return Rows.of(task).at(rows[drawn(mass_of(task)[rows], len(rows), random)])


def _valued(
    task: Task, half: Half, policy: Policy, guess: Callable[[Task, Rows, Choices], Values]
) -> tuple[Valuation, Runs, Array]:
    """A policy's learned values, the first runs that taught them, and the start of each."""
    pilot = half.pilot(policy)
    runs, begun = _from_starts(task, half, pilot, _FIRST_STEPS / task.length)
    taught = lessons(half, pilot, runs)
    return Valuation(half, pilot, guess(task, *taught), *taught), runs, begun


def _mean_rewards(task: Task, *_: object) -> Values:
    level, width = level_of(task), max(task.log.n_actions, 1)
    return lambda _, step, __: level[step.clamp(max=len(level) - 1), None].expand(-1, width)


def _from_starts(
    task: Task, half: Half, pilot: Pilot, size: float, last: float = ROUGH
) -> tuple[Runs, Array]:
    """Runs, and the start of each."""
    begun = drawn(task.start_shares, max(round(size), 2 * _GROUPS), pilot.random)
    states = task.starts.flatten(1).numpy()[begun]
    return pilot.run(half.dynamics, states, np.zeros_like(begun), last=last), begun


def _foreseen(valuation: Valuation, choices: Choices, q: Array) -> tuple[Array, Array]:
    """(N,) b of each row's own action, and (N, 2) draws of b as it counts for the policy.

    Where the log chooses, δ includes the chance in its choice, and so the replays draw an action.
    """
    half, pilot, logged = valuation.half, valuation.pilot, choices.logged.numpy()
    own = each = np.array([valuation.backup(replay) - q for replay in half.replayed])
    if logged.any():
        replays = (half.replay(pilot.draw(choices), pilot.random) for _ in own)
        each = np.where(logged, [*map(valuation.errors, replays)], own)
    return own.mean(0), each.reshape(2, -1, len(q)).mean(1).T


def _trust(error: Array, foreseen: Array, weight: Array) -> float:
    """λ, from δ² − (δ − b)² in each row. The product of two draws leaves their noise out of b²."""
    gains = weight * (error * foreseen.sum(1) - foreseen.prod(1))
    return float(ndtr(gains.sum() / np.linalg.norm(gains))) if gains.any() else 1.0


def _returns(task: Task, part: _Part, trust: float) -> tuple[float, float]:
    """A half's return, and what its dynamics would add to that of its values."""
    values = task.start_shares @ part.start_v + part.weight @ part.error
    added = task.start_shares @ part.start_missed - part.weight @ part.foreseen.mean(1)
    return values + trust * added, added


def _is_the_log_itself(task: Task, choices: Choices) -> bool:
    """Whether the log's own episodes are whole runs of the policy, whose mean needs no model."""
    stops = ~np.append(task.order.follows.numpy()[1:], False)
    is_whole = task.order.in_time and task.log.terminated.numpy()[stops].all()
    has_starts = task.start_rows is not None and task.log.first.any()
    return bool(is_whole and has_starts and choices.logged.all())
