"""The flags that say what is asked of a log: the criterion, the policies and what else to show."""

import copy
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from torchup.errors import InputError, TorchupWarning, first_few

if TYPE_CHECKING:
    from torchup.data.labels import Labels
    from torchup.inference.side_results import Further
    from torchup.io.policies import Stated


def _flag(name: str, explanation: str, metavar: str | None = None, **more: Any) -> Any:
    panel = "The question"
    return typer.Option(name, help=explanation, metavar=metavar, rich_help_panel=panel, **more)


@dataclass(frozen=True)
class GoalFlags:
    """What a return is, and how its σ is found."""

    gamma: Annotated[
        float | None,
        _flag("--gamma", "The discount, from 0 to 1. At 1, episodes must end, or have a horizon."),
    ] = None
    horizon: Annotated[
        int | None,
        _flag(
            "--horizon",
            "Count this many steps; 1 is one decision a row. --gamma is 1 unless given.",
            "H",
        ),
    ] = None
    average: Annotated[bool, _flag("--average", "Measure the long-run reward a step.")] = False
    start: Annotated[
        list[str] | None,
        _flag(
            "--start",
            "The start state; repeat it for several. By default the episodes' first states, or "
            "the states as often as they occur.",
            "LABEL",
        ),
    ] = None
    method: Annotated[
        str | None,
        _flag(
            "--method",
            "How σ is propagated: full (the default), autodiff, or the diagonal duipi.",
            "NAME",
        ),
    ] = None
    action_names: Annotated[
        str | None,
        _flag("--action-names", "Names for numbered actions: 0=keep,1=replace.", "NAMES"),
    ] = None

    def problem(self, usual_gamma: float | None) -> dict[str, Any]:
        """The keyword arguments of `evaluate`. The `--start` states are equally likely."""
        from torchup.data.policies import check_horizon

        if self.average and (self.horizon is not None or self.gamma not in (None, 1)):
            other = "--gamma" if self.horizon is None else "--horizon"
            raise InputError(f"--average is the reward a step in the long run. Leave out {other}.")
        if self.horizon is not None:
            check_horizon(self.horizon)
        discounted = self.horizon is None and not self.average
        gamma = usual_gamma if discounted and self.gamma is None else self.gamma
        if discounted and gamma is None:
            raise InputError(
                "Say what counts: --horizon H for the total of H steps, --average for the "
                "long-run reward a step, or --gamma G for a discounted total."
            )
        labels = self.start or []
        return {
            "gamma": gamma,
            "horizon": self.horizon,
            "average": self.average,
            "start": {label: labels.count(label) / len(labels) for label in labels} or None,
            "method": self.method or "full",
        }

    def named(self, actions: "Labels") -> "Labels":
        """The actions with their `--action-names`, which may also just list one name for each."""
        from torchup.data.labels import Labels

        if self.action_names is None:
            return actions
        items = [item.rpartition("=") for item in self.action_names.split(",")]
        names = [actions.text(i) for i in range(len(actions))]
        if all(label for label, _, _ in items):
            places = actions.indices([x[0].strip() for x in items], "action in --action-names")
        elif len(items) == len(actions):
            places = [*range(len(actions))]
        else:
            raise InputError(
                f"--action-names needs a name for each of {first_few(actions)}, or pairs such as "
                f"{actions.text(0)}=keep."
            )
        for place, (_, _, name) in zip(places, items, strict=True):
            names[place] = name.strip()
        taken = (actions.find(name) not in (None, i) for i, name in enumerate(names))
        if len({*names} - {"", "logged"}) < len(names) or any(taken):
            raise InputError("--action-names must give each action a name that no other has.")
        return Labels(actions, actions.columns, names)


@dataclass(frozen=True)
class PolicyFlags:
    """How a policy file is taken."""

    otherwise: Annotated[
        str | None,
        _flag("--otherwise", "What to do where a policy file says nothing.", "logged|ACTION"),
    ] = None
    skip_unknown_states: Annotated[
        bool,
        _flag("--skip-unknown-states", "Ignore a policy file's states that the log does not have."),
    ] = False


def without_unknown_states(policy: "Stated", path: str, states: "Labels") -> "Stated":
    if not isinstance(policy, dict | list):
        return policy
    steps = policy if isinstance(policy, list) else [policy]
    named = dict.fromkeys(state for each in steps for state in each)
    skipped = dict.fromkeys(s for s in named if s not in states and s not in (states.current or ()))
    if len(skipped) == len(named):
        raise InputError(
            f"None of the states in {path} is in the log: it has {first_few(named)}, and the "
            f"log has {first_few(states)}."
        )
    if skipped:
        warnings.warn(
            f"Skipped {len(skipped):,} of the {len(named):,} states in {path}, which the log "
            f"does not have: {first_few(skipped)}.",
            TorchupWarning,
            stacklevel=2,
        )
    known = [*map(copy.copy, steps)]
    for each in known:
        for state in skipped:
            each.pop(state, None)
    return known if isinstance(policy, list) else known[0]


@dataclass(frozen=True)
class LimitFlags:
    """What a search may choose."""

    forbid: Annotated[
        list[str] | None,
        _flag("--forbid", "Never choose this: \"action == 'keep' and miles >= 9\".", "FORMULA"),
    ] = None
    min_count: Annotated[
        int | None,
        _flag(
            "--min-count", "Choose only actions seen so often in their state or rule.", "N", min=0
        ),
    ] = None
    depth: Annotated[
        int | None,
        _flag("--depth", "Learn a tree with up to so many conditions a rule.", "D", min=0),
    ] = None
    limit: Annotated[
        list[str] | None,
        _flag("--limit", 'Give an action to at most this share: "treat<=20%".', "ACTION<=SHARE"),
    ] = None

    def options(self) -> dict[str, Any]:
        """The keyword arguments of `compare`. Each `--forbid` forbids its own pairs."""
        texts = self.forbid or []
        forbid = " or ".join(f"({text})" if len(texts) > 1 else text for text in texts)
        return vars(self) | {"forbid": forbid or None, "limit": self.limit or None}


@dataclass(frozen=True)
class FurtherFlags:
    also: Annotated[
        list[str] | None,
        _flag("--also", "A further outcome, a formula, or a ratio: 'cost per sale'.", "COLUMN"),
    ] = None
    by: Annotated[
        str | None, _flag("--by", "Report each subgroup of this column or formula.", "COLUMN")
    ] = None

    def further(self) -> "Further":
        from torchup.data.derived import is_formula
        from torchup.inference.side_results import Further

        each = (
            [text] if is_formula(text) and " per " not in text else text.split(",")
            for text in self.also or ()
        )
        return Further.of((text.strip() for texts in each for text in texts), self.by)


@dataclass(frozen=True)
class FeatureFlags:
    features: Annotated[
        str | None,
        _flag(
            "--features",
            "Columns of numbers or categories to learn from, in place of --state.",
            "COLUMNS",
        ),
    ] = None
    learner: Annotated[
        str,
        _flag(
            "--learner",
            "With --features: auto, which mixes several by their held-out error; or linear, "
            "kernel, boosting, forest or network.",
            "NAME",
        ),
    ] = "auto"
