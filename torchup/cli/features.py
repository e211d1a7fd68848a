"""--features: evaluate, solve, compare and rank with a network in place of a table."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torchup as tu
from torchup.cli import auditing, describing, output
from torchup.cli.options import ModelFlags
from torchup.cli.questions import LimitFlags
from torchup.cli.side_results import show_side_results, side_json
from torchup.cli.solutions import OPTIMISTIC, Outputs
from torchup.cli.study import Study, is_file
from torchup.errors import InputError

if TYPE_CHECKING:
    from torchup.networks.fit import Fit
    from torchup.neural.learners import FeatureLearner


def with_features(study: Study, seed: int = 0, **table_flags: Any) -> Study:
    """Without --features, the study itself. `table_flags` are the command's that need a table."""
    if study.inputs.features is None:
        return study
    options, goal = study.source.options, study.goal
    given = table_flags | {name: getattr(options, name) for name in ("state", "bins")}
    given |= {"average": goal.average or None, "start": goal.start, "method": goal.method}
    given["skip_unknown_states"] = study.stated.skip_unknown_states or None
    for own, usual in ((study.flags, ModelFlags()), (study.limits, LimitFlags())):
        given |= {name: value for name, value in vars(own).items() if value != vars(usual)[name]}
    if flag := next((name for name, value in given.items() if value is not None), None):
        raise InputError(f"--{flag.replace('_', '-')} is for a table, not for --features.")
    if not study.source.paths or study.source.saved:
        raise InputError("--features needs the rows of a log, not a model.")
    options = replace(options, state=study.inputs.features, features=True, study_end_is_cut=False)
    fields: dict[str, Any] = vars(study) | {"source": replace(study.source, options=options)}
    return FeatureStudy(**fields, seed=seed)


@dataclass(frozen=True)
class FeatureStudy(Study):
    seed: int = 0

    @cached_property
    def is_exact(self) -> bool:
        return False

    @cached_property
    def learner(self) -> "FeatureLearner":  # type: ignore[override]
        from torchup.neural.learners import FeatureLearner

        log, gamma = self.source.transitions(), self.problem["gamma"]
        log = log.with_fields(actions=self.goal.named(log.actions))
        features = tu.neural.Features(log, horizon=self.goal.horizon)
        return FeatureLearner.of(features, 1.0 if gamma is None else gamma, self.seed)

    def policy(self, text: str) -> Any:
        from torchup.io.container import is_container

        if not is_file(text):
            return text
        if is_container(Path(text).expanduser()):
            return tu.neural.load_policy(text)
        return super().policy(text)

    def compare(self, new: str, old: str, *, xi: float, seed: int, level: float) -> "tu.Comparison":
        from torchup.inference.comparison import judge

        policies = self.policy(new), self.policy(old)
        asked: dict[str, Any] = {"audit": self.audit, "further": self.extras.further()}
        with output.progress_bar("Fitting") as progress:
            learner = replace(self.learner, xi=xi, progress=progress)
            return judge(learner, *policies, level=level, seed=seed, **asked)

    def check_policy_file(self, out: Path | None, *, learns: bool) -> None:
        if out is not None and not (learns and out.suffix.lower() == ".safetensors"):
            raise InputError(
                "With --features, --out takes a .safetensors file, for the policy that solve or "
                "--new learn finds. torchup apply then gives its action, Q and σQ for any rows."
            )

    def write_policy(self, out: Path, result: "tu.Comparison | None" = None) -> None:
        self.learner.learned[-1].save(out)

    def run(self, policy: str, outputs: Outputs, about: str, xi: float = 0.0) -> None:
        """All of evaluate, or with the policy "learn" all of solve."""
        self.check_policy_file(outputs.out, learns=policy == "learn")
        with self.noting_warnings(), output.progress_bar("Fitting") as progress:
            given, further = self.policy(policy), self.extras.further()
            learner = replace(self.learner, xi=xi, progress=progress)
            further.check(learner.log)
            given = learner.learn() if policy == "learn" else given
            fit = replace(learner.evaluate(given, "new"), optimistic=policy == "learn")
            audit, asked = self.audited(fit), (learner, [given], 0.95, self.audit)
            also, by = further.results(*asked)
        if outputs.out is not None:
            self.write_policy(outputs.out)
        self.write_report(fit, outputs.report, about, audit=audit, also=also, by=by)
        notes = [OPTIMISTIC] if fit.optimistic else describing.reuse_notes(self, policy)
        if outputs.json:
            found = _as_json(fit, audit) | describing.question_json(self) | side_json(also, by)
            output.print_json(found | {"features": learner.features.encoding.names, "notes": notes})
            return
        self._show(fit, audit)
        show_side_results(also, by, self.extras.by, paired=False)
        for note in notes:
            output.say(f"\n{note}")

    def _show(self, fit: "Fit", audit: "tu.Audit") -> None:
        if any(caution.blocks for caution in fit.cautions):
            audit = replace(audit, supported=False)
        output.say(describing.describe_audited(self, "Return", audit), bold=True)
        auditing.show_audit(audit)
        output.say(describing.describe_outcome(self, fit))
        output.say(f"{describing.describe_setting(fit)} {describing.describe_units(self, audit)}")
        output.say(
            f"A network on {', '.join(self.learner.features.encoding.names)} was fitted to "
            f"{int(fit.log.repeats.sum()):,} transitions. The log corrects its return by "
            f"{fit.correction:+.3g}, with the weight of {fit.effective_rows:,.0f} rows."
        )


def _as_json(fit: "Fit", audit: "tu.Audit") -> dict[str, Any]:
    return {
        "return": auditing.estimate_json(audit.estimate),
        **auditing.audit_json(audit),
        "thin": describing.thin_json(fit.thin),
        "gamma": fit.gamma,
        "optimistic": fit.optimistic,
        "correction": fit.correction,
        "effective_rows": fit.effective_rows,
        "cautions": [caution._asdict() for caution in fit.cautions],
    }
