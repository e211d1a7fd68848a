"""What evaluate, solve, compare, rank and budget share: from their flags to a `Learner`."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torchup as tu
from torchup.cli import output
from torchup.cli.auditing import AuditFlags
from torchup.cli.flag_groups import Command, flag_group
from torchup.cli.given_models import DomainSource, open_log_or_domain
from torchup.cli.options import ModelFlags
from torchup.cli.questions import (
    FeatureFlags,
    FurtherFlags,
    GoalFlags,
    LimitFlags,
    PolicyFlags,
    without_unknown_states,
)
from torchup.cli.reading import LogSource
from torchup.errors import InputError, first_few

if TYPE_CHECKING:
    from torchup.inference.measuring import AuditOptions
    from torchup.inference.table_learner import TableLearner
    from torchup.inference.wording import Outcome
    from torchup.data.evaluated import Evaluated

_GROUPS: dict[str, Callable[..., Any]] = {
    "goal": GoalFlags,
    "stated": PolicyFlags,
    "limits": LimitFlags,
    "extras": FurtherFlags,
    "inputs": FeatureFlags,
    "checking": AuditFlags,
    "flags": ModelFlags,
}


def is_file(policy: str) -> bool:
    return policy not in ("logged", "learn")


@dataclass(frozen=True)
class Study:
    """A log or a model, and what is asked of it. `warned` has the warnings shown so far."""

    source: LogSource
    goal: GoalFlags
    flags: ModelFlags
    checking: AuditFlags
    stated: PolicyFlags = field(default_factory=PolicyFlags)
    limits: LimitFlags = field(default_factory=LimitFlags)
    extras: FurtherFlags = field(default_factory=FurtherFlags)
    inputs: FeatureFlags = field(default_factory=FeatureFlags)
    warned: list[str] = field(default_factory=list)

    @staticmethod
    def open(source: LogSource, **groups: Any) -> "Study":
        """The question decides how the log is read."""
        study = Study(source, **groups)
        keep, cut = study.extras.further().columns or None, study.problem["horizon"] is not None
        options = replace(source.options, keep=keep, study_end_is_cut=cut)
        return replace(study, source=replace(source, options=options))

    @property
    def problem(self) -> dict[str, Any]:
        """A domain has a usual discount, and in a bandit none matters."""
        source, usual = self.source, None
        if isinstance(source, DomainSource):
            usual = source.domain.gamma
        elif source.options.is_bandit:
            usual = 1.0
        return self.goal.problem(usual)

    @property
    def audit(self) -> "AuditOptions":
        return self.extras.further().passing_over_outcomes(self.checking.options())

    @property
    def outcome(self) -> "Outcome":
        from torchup.inference.wording import Outcome

        return Outcome(*self.source.outcome)

    @cached_property
    def is_exact(self) -> bool:
        """Whether the model is given, so that nothing has a σ."""
        return self.learner.model.visits is None

    @cached_property
    def learner(self) -> "TableLearner":
        """It reads the files, once."""
        from torchup.inference.table_learner import TableLearner

        options = self.flags.options(self.source)
        model, log = self._given_model(options), None
        if model is None:
            log, model = self.source.log(), tu.estimate(self.source.statistics(), **options)
        model = replace(model, actions=self.goal.named(model.actions))
        return TableLearner(model, log, options, self.problem, self.limits.options())

    def policy(self, text: str) -> Any:
        """A policy file, which may use the log's column names and encoding; or a word."""
        from torchup.io.policies import completed, read_policy_beside

        if not is_file(text):
            return self._logged() if text == "logged" else text
        policy = read_policy_beside(text, self.source.options, self.goal.horizon)
        if self.stated.skip_unknown_states:
            policy = without_unknown_states(policy, text, self.learner.model.states)
        return completed(policy, self.stated.otherwise)

    def audited(self, policy: "Evaluated") -> "tu.Audit":
        from torchup.inference.measuring import measure

        audit = measure(self.learner.log, [policy], self.audit).audit
        self.learner.advise_horizon(audit)
        return audit

    def compare(self, new: str, old: str, *, xi: float, seed: int, level: float) -> "tu.Comparison":
        from torchup.inference.comparison import judge

        self.check_limits(new)
        policies, learner = (self.policy(new), self.policy(old)), self.learner
        if new == "learn" and not isinstance(learner.log, tu.Transitions):
            if learner.log is None:
                what = "a saved model" if self.source.saved else "a model. For that, use solve"
                raise InputError(f"learn splits the log, so it needs the log itself, not {what}.")
            learner = replace(learner, log=self.source.transitions())
        asked: dict[str, Any] = {"audit": self.audit, "further": self.extras.further()}
        with output.progress_bar("Learning" if new == "learn" else "Comparing") as progress:
            learner = replace(learner, search=learner.search | {"xi": xi, "progress": progress})
            result = judge(learner, *policies, level=level, seed=seed, **asked)
        learner.advise_horizon(result.audit)
        return result

    def check_policy_file(self, out: Path | None, *, learns: bool) -> None:
        """Any policy of a table can be written."""

    def write_policy(self, out: Path, result: "tu.Comparison") -> None:
        tu.write_policy(out, result.policy_by_label())

    def check_limits(self, new: str) -> None:
        if new != "learn" and self.limits != LimitFlags():
            raise InputError("--forbid and --min-count restrict what is learned. Use --new learn.")

    def check_outputs(self, policies: Iterable[str], out: Path | None, report: Path | None) -> None:
        """Refuse, before any work, to overwrite an input, or one output with the other."""
        from torchup.io import check_output

        for path in (out, report):
            check_output(path, [*self.source.paths, *filter(is_file, policies)])
        if out and report and out.expanduser().resolve() == report.expanduser().resolve():
            raise InputError(f"--out and --report both name {out}. Give each its own file.")

    @contextmanager
    def noting_warnings(self) -> Iterator[None]:
        """So that a report can repeat them."""
        show = warnings.showwarning

        def note(message: Warning | str, *args: Any, **kwargs: Any) -> None:
            if str(message) not in self.warned:
                self.warned.append(str(message))
            show(message, *args, **kwargs)

        with warnings.catch_warnings():
            warnings.showwarning = note
            yield

    def write_report(
        self, result: Any, path: Path | None, about: str, notes: Iterable[str] = (), **more: Any
    ) -> None:
        if path is None:
            return
        source, outcome = self.source, self.outcome
        origin = f"Log: {first_few([each.name for each in source.paths])}"
        if isinstance(source, DomainSource):
            origin = f"Domain: {source.spelling}"
        more["unit"] = source.options.unit or source.options.episode
        more["cost" if outcome.is_cost else "reward"] = outcome.name
        tu.write_report(
            result, path, source=f"{origin} · {about}", notes=[*self.warned, *notes], **more
        )

    def _given_model(self, options: dict[str, Any]) -> "tu.Model | None":
        unused = replace(self.flags, device="cpu", dtype="float64")
        model: tu.Model | None
        if isinstance(self.source, DomainSource):
            model = self.source.model(dtype=options["dtype"], device=options["device"])
        else:
            model = self.source.exact_model(options["device"])
            unused = replace(self.flags, device="cpu")
        given = [name for name, value in vars(unused).items() if value != vars(ModelFlags())[name]]
        if model is not None and given:
            flag = given[0].replace("_", "-")
            raise InputError(f"This model is given, not estimated, so it takes no --{flag}.")
        return model

    def _logged(self) -> Any:
        """A model that is given has no log, but may have a usual policy, or only one."""
        model, source = self.learner.model, self.source
        if model.visits is not None:
            return "logged"
        if isinstance(source, DomainSource) and source.domain.logging_policy is not None:
            return source.domain.logging_policy
        if (model.available.sum(-1) > 1).any():
            raise InputError("This is a model, not a log, so it has no logged policy. Give a file.")
        return model.available.to(model.dtype)


def asks(*optional: str) -> Callable[[Command], Command]:
    """Give a command LOG... and the shared flags in place of its parameter `study`.

    `optional` names those of `stated`, `limits`, `extras` and `inputs` that it takes.
    """
    names = [name for name in _GROUPS if name in (*optional, "goal", "checking", "flags")]

    def open_study(**groups: Any) -> Study:
        return Study.open(**groups)

    fields = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in (*names, "source")
    ]
    vars(open_study)["__signature__"] = inspect.Signature(fields)

    def decorate(command: Command) -> Command:
        command = flag_group("study", open_study)(command)
        for name in names:
            command = flag_group(name, _GROUPS[name])(command)
        return flag_group("source", open_log_or_domain)(command)

    return decorate
