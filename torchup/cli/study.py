"""What evaluate, solve, compare, rank and budget share: from their flags to a question."""

import inspect
import re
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
    from torchup.data.evaluated import Evaluated
    from torchup.inference.evaluators import CrossFit
    from torchup.inference.measuring import Standards
    from torchup.inference.wording import Outcome
    from torchup.learners.table import Data, Table

_GROUPS: dict[str, Callable[..., Any]] = {
    "goal": GoalFlags,
    "stated": PolicyFlags,
    "limits": LimitFlags,
    "extras": FurtherFlags,
    "inputs": FeatureFlags,
    "checking": AuditFlags,
    "flags": ModelFlags,
}
_ALWAYS = re.compile(r"\s*always\s*=", re.IGNORECASE)


def is_file(policy: str) -> bool:
    return policy not in ("logged", "learn") and not _ALWAYS.match(policy)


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
    seed: int = 0
    warned: list[str] = field(default_factory=list)

    @staticmethod
    def open(source: LogSource, **groups: Any) -> "Study":
        """The question decides how the log is read."""
        study = Study(source, **groups)
        horizon, gamma = study.problem["horizon"], study.problem["gamma"]
        reading: dict[str, Any] = {
            "keep": study.extras.further().columns or None,
            "study_end_is_cut": horizon is not None,
            "one_decision": horizon == 1 or gamma == 0,
        }
        if study.has_features:
            study.check_no_table_flags()
            reading |= {"state": study.inputs.features, "features": True, "vector": None}
        elif source.options.continuous_actions:
            raise InputError("--continuous-actions needs --features in place of --state.")
        return replace(study, source=replace(source, options=replace(source.options, **reading)))

    @property
    def has_features(self) -> bool:
        return self.inputs.features is not None

    def check_no_table_flags(self, **more: Any) -> None:
        """`more` are a command's own flags that need a table."""
        goal, given = (
            self.goal,
            more or {x: getattr(self.source.options, x) for x in ("state", "bins")},
        )
        given |= {"average": goal.average or None, "start": goal.start, "method": goal.method}
        given["skip_unknown_states"] = self.stated.skip_unknown_states or None
        given |= {k: v for k, v in vars(self.flags).items() if v != vars(ModelFlags())[k]}
        if flag := next((name for name, value in given.items() if value is not None), None):
            raise InputError(f"--{flag.replace('_', '-')} is for a table, not for --features.")
        if not self.source.paths or self.source.saved:
            raise InputError("--features needs the rows of a log, not a model.")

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
    def standards(self) -> "Standards":
        from torchup.inference.measuring import Standards

        return self.extras.further().passing_over_outcomes(Standards(**self.checking.options()))

    @property
    def outcome(self) -> "Outcome":
        from torchup.inference.wording import Outcome

        return Outcome(*self.source.outcome)

    @property
    def is_exact(self) -> bool:
        """Whether the model is given, so that nothing has a σ."""
        return isinstance(self.data, tu.Model) and self.data.visits is None

    @cached_property
    def data(self) -> "Data":
        """The rows, or else the statistics or the model. It reads the files, once."""
        from torchup.data.streamed import transformed

        given = None if self.has_features else self._given_model()
        if self.has_features:
            log = self.source.transitions()
            return log.with_fields(actions=self.goal.named(log.actions))
        if given is not None or (rows := self.source.log()) is None:
            found: Any = given or self.source.statistics()
            return replace(found, actions=self.goal.named(found.actions))
        if self.goal.action_names is None:
            return rows
        actions = self.goal.named(rows.sample().actions)
        return transformed(rows, lambda piece: piece.with_fields(actions=actions))

    @property
    def setting(self) -> dict[str, Any]:
        """The arguments of `compare` and `rank` that say how a policy is evaluated."""
        of_table = {} if self.has_features or self.is_exact else self.flags.options(self.source)
        how = {"learner": self.inputs.learner, "randomised": self.checking.randomised}
        return self.problem | of_table | how | {"seed": self.seed}

    def evaluator(self, progress: Any = None) -> "Table | CrossFit":
        from torchup.inference.evaluators import evaluator_for

        return evaluator_for(self.data, progress=progress, **self.setting)

    def policy(self, text: str) -> Any:
        """A policy file, which may use the log's column names and encoding; or a word."""
        from torchup.io.container import is_container
        from torchup.io.policies import completed, read_policy_beside

        if not is_file(text):
            return self._logged() if text == "logged" else text
        if self.has_features and is_container(Path(text).expanduser()):
            return tu.neural.load_policy(text)
        policy = read_policy_beside(text, self.source.options, self.goal.horizon)
        if self.stated.skip_unknown_states:
            data: Any = self.data
            states = data.states if hasattr(data, "states") else data.sample().states
            policy = without_unknown_states(policy, text, states)
        return completed(policy, self.stated.otherwise)

    def audited(self, evaluator: "Table | CrossFit", policy: "Evaluated") -> "tu.Audit":
        from torchup.inference.comparison import warn_of_cautions
        from torchup.inference.guards import standing_guards
        from torchup.inference.measuring import measure
        from torchup.inference.questions import advise_horizon

        self.standards.check(self.data)
        measured = measure(evaluator.log, [policy], self.standards)
        audit = measured.audit
        for guard in standing_guards(measured):
            if guard.name == "one unit" and guard.applies:
                audit = replace(audit, supported=False, advice=guard.sentence)
        warn_of_cautions({"The policy": policy})
        advise_horizon(evaluator, audit)
        return audit

    def compare(self, new: str, old: str, **more: Any) -> "tu.Comparison":
        """`more` are further arguments of `tu.compare`."""
        from torchup.data.streamed import PiecewiseLog

        self.check_limits(new)
        after, before = self.policy(new), self.policy(old)
        data, further = self.data, self.extras.further()
        if new == "learn" and isinstance(data, PiecewiseLog):
            data = self.source.transitions()
        more |= self.setting | self.checking.options() | {"also": further.also, "by": further.by}
        more |= self.limits.options()
        with output.progress_bar("Learning" if new == "learn" else "Comparing") as progress:
            return tu.compare(data, after, before, progress=progress, **more)

    def check_policy_file(self, out: Path | None, *, learns: bool) -> None:
        if out is not None and self.has_features and not learns:
            raise InputError(
                "With --features, --out writes the policy that solve or --new learn finds. "
                "torchup apply then gives its action for any rows."
            )

    def check_limits(self, new: str) -> None:
        if new != "learn" and self.limits != LimitFlags():
            raise InputError(
                "--depth, --limit, --forbid and --min-count restrict what is learned. "
                "Use --new learn."
            )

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

    def _given_model(self) -> "tu.Model | None":
        options = self.flags.options(self.source)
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
        model, source = self.data, self.source
        if not (self.is_exact and isinstance(model, tu.Model)):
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
