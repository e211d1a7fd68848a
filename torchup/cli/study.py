"""What evaluate, solve, compare, rank and budget share: from their flags to a call."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torchup as tu
from torchup.cli import output
from torchup.cli.flag_groups import given_flags
from torchup.cli.given_models import DomainSource
from torchup.cli.options import ModelFlags
from torchup.cli.questions import Question
from torchup.cli.reading import LogSource
from torchup.cli.stated import is_file, named, without_unknown_states
from torchup.data.derived import columns_behind, is_formula
from torchup.data.streamed import PiecewiseLog, transformed
from torchup.errors import InputError, first_few
from torchup.inference.evaluators import evaluator_for
from torchup.inference.measuring import Standards
from torchup.inference.side_results import outcome_columns
from torchup.inference.wording import Outcome
from torchup.io.container import is_container
from torchup.io.files import check_output
from torchup.io.policies import completed, read_policy_beside
from torchup.learners.table import Data
from torchup.policies.forms import check_horizon

_OF_TABLES = ("--state", "--bins", "--average", "--start", "--method", "--skip-unknown-states")


@dataclass(frozen=True, kw_only=True)
class Study(Question):
    """A question, with the log or the model that it is put to."""

    source: LogSource
    flags: ModelFlags

    def ready_to_read(self) -> Self:
        """The question decides how the log is read."""
        source, problem = self.source, self.problem
        kept = outcome_columns(self.outcomes) + (columns_behind(self.by) if self.by else [])
        reading: dict[str, Any] = {
            "keep": [*dict.fromkeys(kept)] or None,
            "study_end_is_cut": self.horizon is not None,
            "one_decision": self.horizon == 1 or problem["gamma"] == 0,
        }
        if self.has_features:
            given = [x for x in given_flags(source.options) + given_flags(self) if x in _OF_TABLES]
            if given := given + given_flags(self.flags):
                raise InputError(f"{given[0]} is for a table, not for --features.")
            if not source.paths or source.saved:
                raise InputError("--features needs the rows of a log, not a model.")
            reading |= {"state": self.features, "features": True, "vector": None}
        elif source.options.continuous_actions:
            raise InputError("--continuous-actions needs --features in place of --state.")
        return replace(self, source=replace(source, options=replace(source.options, **reading)))

    @property
    def has_features(self) -> bool:
        return self.features is not None

    @property
    def is_exact(self) -> bool:
        """Whether the model is given, so that nothing has a σ."""
        return isinstance(self.data, tu.Model) and self.data.visits is None

    @property
    def outcome(self) -> Outcome:
        return Outcome(*self.source.outcome)

    @property
    def outcomes(self) -> list[str]:
        """The further ones. Commas separate them, unless they are a formula's own."""
        each = (
            [x] if is_formula(x) and " per " not in x else x.split(",") for x in self.also or ()
        )
        return [text.strip() for texts in each for text in texts]

    @property
    def problem(self) -> dict[str, Any]:
        """The keyword arguments of `evaluate`. The `--start` states are equally likely."""
        gamma, labels = self.gamma, self.start or []
        if self.average and (self.horizon is not None or gamma not in (None, 1)):
            other = "--gamma" if self.horizon is None else "--horizon"
            raise InputError(f"--average is the reward a step in the long run. Leave out {other}.")
        if self.horizon is not None:
            check_horizon(self.horizon)
        elif gamma is None and not self.average:
            gamma = self._usual_gamma()
        start = {label: labels.count(label) / len(labels) for label in labels}
        criterion = {"gamma": gamma, "horizon": self.horizon, "average": self.average}
        return criterion | {"start": start or None, "method": self.method or "full"}

    @property
    def setting(self) -> dict[str, Any]:
        """The arguments of `compare` and `rank` that say how a policy is evaluated."""
        of_table = {} if self.has_features or self.is_exact else self.flags.options(self.source)
        how = {"learner": self.learner, "randomised": self.randomised, "seed": self.seed}
        return self.problem | of_table | how

    @property
    def auditing(self) -> dict[str, Any]:
        """The arguments of `compare` and `rank` that say what an interval allows for."""
        memory = self.memory.strip().lower()
        ignore = [*filter(None, map(str.strip, (self.ignore or "").split(",")))]
        try:
            ends: Any = self.reward_range and tuple(map(float, self.reward_range.split(",")))
        except ValueError as error:
            message = f"--reward-range takes LOW,HIGH; got {self.reward_range!r}."
            raise InputError(message) from error
        steps = int(memory) if memory.isdecimal() else memory
        ignore += outcome_columns(self.outcomes)
        return {"audit": not self.no_audit, "ignore": ignore, "memory": steps, "reward_range": ends}

    @property
    def standards(self) -> Standards:
        return Standards(**self.auditing)

    @property
    def wishes(self) -> dict[str, Any]:
        """The arguments of `compare` that restrict "learn". Each `--forbid` has its own pairs."""
        texts = self.forbid or []
        forbid = " or ".join(f"({text})" if len(texts) > 1 else text for text in texts)
        limits = {"min_count": self.min_count, "depth": self.depth, "limit": self.limit}
        return limits | {"forbid": forbid or None}

    @cached_property
    def data(self) -> Data:
        """The rows, or else the statistics or the model. It reads the files, once."""
        given = None if self.has_features else self._given_model()
        read = self.source.transitions if self.has_features else self.source.log
        if given is not None or (rows := read()) is None:
            found: Any = given or self.source.statistics()
            return replace(found, actions=named(found.actions, self.action_names))
        if self.action_names is None:
            return rows
        actions = named(rows.sample().actions, self.action_names)
        return transformed(rows, lambda piece: piece.with_fields(actions=actions))

    def policy(self, text: str) -> Any:
        """A policy file, which may use the log's column names and encoding; or a word."""
        if not is_file(text):
            return self._logged() if text == "logged" else text
        if self.has_features and is_container(Path(text).expanduser()):
            return tu.neural.load_policy(text)
        policy = read_policy_beside(text, self.source.options, self.horizon)
        if self.skip_unknown_states:
            data: Any = self.data
            states = data.states if hasattr(data, "states") else data.sample().states
            policy = without_unknown_states(policy, text, states)
        return completed(policy, self.otherwise)

    def evaluator(self, progress: Any = None) -> Any:
        return evaluator_for(self.data, progress=progress, **self.setting)

    def compare(self, new: str, old: str, **options: Any) -> tu.Comparison:
        """`options` are further arguments of `tu.compare`."""
        after, before, data = self.policy(new), self.policy(old), self.data
        if new == "learn" and isinstance(data, PiecewiseLog):
            data = self.source.transitions()
        options |= self.setting | self.auditing | self.wishes
        options |= {"also": self.outcomes, "by": self.by}
        with output.progress_bar("Learning" if new == "learn" else "Comparing") as progress:
            return tu.compare(data, after, before, progress=progress, **options)

    def check_outputs(self, policies: Iterable[str], out: Path | None) -> None:
        """Refuse, before any work, to overwrite an input, or one output with the other."""
        for path in (out, self.report):
            check_output(path, [*self.source.paths, *filter(is_file, policies)])
        if out and self.report and out.expanduser().resolve() == self.report.expanduser().resolve():
            raise InputError(f"--out and --report both name {out}. Give each its own file.")

    def check_without_learning(self, policy_out: Path | None = None) -> None:
        """Refuse the flags that mean something only where a policy is learned."""
        if policy_out is not None and self.has_features:
            raise InputError(
                "With --features, --out writes the policy that solve or --new learn finds. "
                "torchup apply then gives its action for any rows."
            )
        if any(value is not None for value in self.wishes.values()):
            raise InputError(
                "--depth, --limit, --forbid and --min-count restrict what is learned. "
                "Use --new learn."
            )

    def write_report(self, result: Any, about: str, **more: Any) -> None:
        """It repeats the warnings that were shown so far."""
        if self.report is None:
            return
        source, outcome = self.source, self.outcome
        origin = f"Log: {first_few([each.name for each in source.paths])}"
        if isinstance(source, DomainSource):
            origin = f"Domain: {source.spelling}"
        more["unit"] = source.options.unit or source.options.episode
        more["cost" if outcome.is_cost else "reward"] = outcome.name
        tu.write_report(
            result, self.report, source=f"{origin} · {about}", notes=output.warned, **more
        )

    def _usual_gamma(self) -> float:
        """A domain has a usual discount, and in a bandit none matters."""
        if isinstance(self.source, DomainSource):
            return self.source.domain.gamma
        if self.source.options.is_bandit:
            return 1.0
        raise InputError(
            "Say what counts: --horizon H for the total of H steps, --average for the "
            "long-run reward a step, or --gamma G for a discounted total."
        )

    def _given_model(self) -> tu.Model | None:
        options, allowed = self.flags.options(self.source), {"--device"}
        model: tu.Model | None
        if isinstance(self.source, DomainSource):
            model = self.source.model(dtype=options["dtype"], device=options["device"])
            allowed.add("--dtype")
        else:
            model = self.source.exact_model(options["device"])
        given = [flag for flag in given_flags(self.flags) if flag not in allowed]
        if model is not None and given:
            raise InputError(f"This model is given, not estimated, so it takes no {given[0]}.")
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
