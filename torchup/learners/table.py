"""The table as a learner: Q and the weights come from the estimated model, and need no folds."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import torch

from torchup.data.fingerprint import chosen_on
from torchup.data.statistics import Statistics
from torchup.data.streamed import StreamedLog, transformed
from torchup.data.study_end import pays_at_the_end, study_length, with_study_end_as_cut
from torchup.data.transitions import Transitions
from torchup.errors import InputError, TorchupWarning
from torchup.learners.unseen import filled_by_pair
from torchup.models.estimation import estimate, fit_model
from torchup.models.model import Model
from torchup.numerics.buffers import trim_heap
from torchup.numerics.torch_private import outside_transforms
from torchup.planning.evaluation import evaluate, read_problem
from torchup.planning.policies import resolve_policy
from torchup.planning.solution import Solution
from torchup.planning.solving import solve

Data = Transitions | StreamedLog | Statistics | Model
# Fewer episodes may well end at one length by chance.
_LEAST_EQUAL_ENDS = 5


@dataclass(frozen=True, eq=False)
class Table:
    """A model, the rows behind it, and what counts in a return.

    Attributes:
        log: the rows behind the model, if they are at hand.
        options, problem: the keyword arguments of `estimate` and of `evaluate`.
        given: the same rows before unseen rewards are filled in.
        whole: where `log` is a part, the learner of the whole log.
    """

    model: Model
    log: StreamedLog | None
    options: dict[str, Any]
    problem: dict[str, Any]
    given: StreamedLog | None
    whole: "Table | None" = None

    @staticmethod
    def of(
        data: Data,
        options: dict[str, Any],
        problem: dict[str, Any],
    ) -> "Table":
        given = log = None
        if isinstance(data, StreamedLog):
            log = data if problem["horizon"] is None else with_study_end_as_cut(data)
            given, log = log, _filled(log)
            data = log.statistics()
        if isinstance(data, Model) and options:
            raise InputError(f"A model is already estimated, so it takes no {', '.join(options)}.")
        model = data if isinstance(data, Model) else estimate(data, **options)
        trim_heap(model.centred_reward)
        return Table(model, log, options, problem, given)

    def on(self, part: Transitions) -> "Table":
        assert self.model.statistics is not None
        found = self._on(part, self.model.statistics.start_counts)
        endless = self.problem["horizon"] is None and not self.problem["average"]
        lost_its_ends = self.model.episodic and not found.model.episodic
        if lost_its_ends and endless and self.problem["gamma"] == 1:
            raise InputError(
                "A part of the log has no episode that ends, which gamma = 1 needs. Too few "
                "episodes end to learn on one part and assess on another: use a gamma below 1."
            )
        return found

    def anew(self, log: StreamedLog) -> "Table":
        assert self.log is not None and self.model.statistics is not None
        # A further outcome has all the rows, and so starts where the main one does.
        return self._on(
            log, self.model.statistics.start_counts if len(log) == len(self.log) else None
        )

    def _on(self, log: StreamedLog, start_counts: torch.Tensor | None) -> "Table":
        """A state that only the rest of the log acts in is unknown, and no dead end."""
        whole = self.model
        if whole.dead_ends == "terminal":
            final = whole.terminal.cpu()
            log = transformed(
                log,
                lambda x: x.with_fields(
                    terminated=x.terminated | final[x.next_state], marks_termination=True
                ),
            )
        given, log = log, _filled(log)
        statistics = log.statistics()
        if start_counts is not None:
            statistics = replace(statistics, start_counts=start_counts)
        options: dict[str, Any] = self.options | {"dead_ends": "unknown"}
        model = estimate(replace(statistics, actions=whole.actions), **options)
        if model.table is not None and model.episodic and whole.terminal.any():
            ending, labels = (
                replace(model.table, live=~whole.terminal),
                (model.states, model.actions),
            )
            fitted = fit_model(
                ending, model.estimator, *labels, options.get("available"), model.start
            )
            model = replace(fitted, statistics=model.statistics, dead_ends=whole.dead_ends)
        return replace(self, model=model, log=log, given=given, whole=self.whole or self)

    def from_all_states(self) -> "Table":
        """The same, with every state that was acted in as an equally likely start."""
        seen = self.model.statistics
        start = torch.ones_like(self.model.start) if seen is None else seen.visits.sum(-1) > 0
        return replace(self, problem=self.problem | {"start": start.double() / start.sum()})

    def evaluate(self, policy: Any) -> Solution:
        learned_here = chosen_on(policy, (self.whole or self).given or self.model.statistics)
        if self.whole is not None:
            # A part of the log may lack states that the policy has to cover, or that a rule names.
            whole = self.whole.model
            criterion, start = read_problem(whole, **self.problem)
            policy = resolve_policy(whole, policy, start, criterion.horizon)
        found = evaluate(self.model, policy, **self.problem)
        return replace(found, learned_here=True) if learned_here else found

    def solve(self, **search: Any) -> Solution:
        self.check_can_choose()
        return solve(self.model, **(self.problem | search))

    def check_can_choose(self) -> None:
        if pays_at_the_end(self.log, self.problem["horizon"]):
            raise InputError(
                "The outcome comes on each episode's last row, and the state does not show when "
                "that is. To choose a policy, use --features in place of --state, or add the "
                "step's column to the state."
            )

    def advise_horizon(self) -> None:
        """Warn if the model takes the end of a study, which the state does not show, for a risk."""
        if (seen := self.model.statistics) is None:
            return
        ends = seen.outcome == len(seen.states)
        ended, horizon = int(seen.count[ends].sum()), self.problem["horizon"]
        by_chance = (seen.count[ends] < seen.visits.flatten()[seen.pair[ends]]).any()
        if not by_chance or ended < _LEAST_EQUAL_ENDS:
            return
        with outside_transforms():
            length = self.log is not None and horizon is None and study_length(self.log)
        if length and length > 1:
            _warn(
                f"Every episode that ends does so after {length:,} steps, and the model takes that "
                f"end for a risk of the last action. Pass --horizon {length} (horizon={length} in "
                "Python)."
            )
        length, rest = divmod(int(seen.count.sum()), ended)
        if self.log is None and horizon and not rest and ended == seen.start_counts.sum():
            _warn(
                f"The episodes behind this model seem all to end after {length:,} steps, and it "
                "takes that end for a risk of the last action. Pass the log itself, whose ends "
                "count as cuts under a horizon."
            )


def _filled(log: StreamedLog) -> StreamedLog:
    return log if next(log.pieces()).unseen is None else transformed(log, filled_by_pair)


def _warn(message: str) -> None:
    warnings.warn(message, TorchupWarning, stacklevel=4)
