"""How the commands and the report name states, actions and what is measured."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torchup.data.estimate import Estimate, rounded
from torchup.data.labels import Labels, label_text
from torchup.errors import counted
from torchup.inference.wishes import FLEXIBLE, LOGGED, RANDOM, SINGLE
from torchup.planning.solution import Solution
from torchup.policies.forms import is_logged
from torchup.policies.rules import Rules


def shorten(label: object, width: int = 28) -> str:
    """A label on one line, with its middle left out if it is long."""
    text = "".join(c if c.isprintable() else " " for c in label_text(label))
    if len(text) <= width:
        return text
    return text[: width // 2] + "…" + text[len(text) - (width - 1) // 2 :]


def percent(share: Any) -> str:
    """A share, which shows as 0% or 100% only if it is."""
    share = float(share)
    if 1e-9 < share < 0.001:
        return "<0.1%"
    if 0.999 < share < 1 - 1e-6:
        return ">99.9%"
    return (
        f"{share:.1%}" if 0.001 <= share < 0.0995 or 0.99 < share <= 0.999 else f"{abs(share):.0%}"
    )


def heading(labels: Labels, kind: str) -> str:
    """What to write above a column of states or actions."""
    return label_text(labels.columns if len(labels.columns) > 1 else (*labels.columns, kind)[0])


def state_text(states: Labels, index: int) -> str:
    """A state with the names of its columns, as in `drug methadone, test clean`."""
    label = states[index]
    parts = label if isinstance(label, tuple) else (label,)
    if len(parts) != len(states.columns):
        return f"state {label_text(label)}"
    named = zip(states.columns, parts, strict=True)
    return ", ".join(f"{column} {label_text(part)}" for column, part in named)


def action_text(actions: Labels, index: int) -> str:
    """An action's name. A bare number says little, so it comes with its column's name."""
    text = actions.text(index)
    if isinstance(actions[index], tuple) and actions.columns and not actions.names:
        return state_text(actions, index)
    is_number = not any(map(str.isalpha, text))
    return f"{(*actions.columns, 'action')[0]} {text}" if is_number else text


def rule_lines(rules: Rules, actions: Labels) -> list[tuple[str, str]]:
    """Each rule's condition and what is done there."""

    def text(choice: Any) -> str:
        if is_logged(choice, actions):
            return "as logged"
        if isinstance(choice, Mapping):
            return ", ".join(f"{text(action)} ({share:.0%})" for action, share in choice.items())
        return action_text(actions, actions.index(choice))

    lines = [(f"if {when}", text(choice)) for when, choice in rules.rules]
    if rules.otherwise is not None:
        lines.append(("otherwise" if lines else "always", text(rules.otherwise)))
    return lines


def learned_text(learning: Any) -> str:
    """What kind of policy was learned, in a sentence."""
    return {
        LOGGED: "Nothing that was learned beats the logged policy by enough, so that one stays.",
        SINGLE: "One action serves wherever it may be taken: no finer rule did clearly better.",
        FLEXIBLE: "No short rule is shown to do as well as this flexible policy.",
        RANDOM: "The policy leaves some choices to chance, as no firmer one is proven to gain.",
    }.get(learning.kind, f"The rule is a {learning.kind}. The first line that holds decides.")


def split_text(split: Any) -> str:
    by = "row" if split.by == "transition" else split.by
    return (
        f"The log was dealt by {by} to {split.folds} parts. Each part judged what the others had "
        "taught, so the figures are those of this way of learning. The policy comes from all parts."
    )


def method_text(evaluated: Any) -> str:
    """What supplied a policy's Q and weights."""
    return "a table" if isinstance(evaluated, Solution) else evaluated.method


def is_exact(evaluated: Any) -> bool:
    """Whether a policy was evaluated on a model that is given, and has no uncertainty."""
    model = getattr(evaluated, "model", None)
    return model is not None and model.visits is None and not evaluated.expected_return().std.any()


def figure(estimate: Estimate, exact: bool) -> str:
    """A value ± σ, or the value alone if it is exact."""
    return rounded(estimate.value.item(), 0) if exact else str(estimate)


def span(estimate: Estimate, level: float) -> str:
    low, high = (rounded(end.item(), estimate.std.item()) for end in estimate.interval(level))
    return f"{low} to {high}"


def sigma(std: Any) -> str:
    return rounded(float(std), float(std))


def level_text(level: float) -> str:
    return f"{100 * level:g}%"


def start_text(solution: Any) -> str:
    if not isinstance(solution, Solution):
        if solution.task.start_rows is None:
            return counted(len(solution.task.starts), "given state")
        if solution.log.first.all() or not solution.log.first.any():
            return "each row's own case"
        return f"as the log's {counted(len(solution.task.starts), 'episode')} begin"
    starts, model = solution.start > 0, solution.model
    if (count := int(starts.sum())) > 1 and model.statistics and solution.start is model.start:
        if model.statistics.start_counts.any():
            return f"as the log's episodes begin, in {count:,} states"
        return f"the log's {count:,} states, as often as they occur"
    return "all states equally" if count == len(starts) > 1 else model.states.first_few(starts)


def restarts(evaluated: Any) -> str:
    """What the long-run average makes of episodes."""
    applies = isinstance(evaluated, Solution) and evaluated.average and evaluated.model.episodic
    return "An episode that ends starts again." if applies else ""


def period_text(evaluated: Any) -> str:
    """What stretch of time a return covers, to follow the name of an outcome."""
    gamma = float(evaluated.gamma)
    discount = f"discounted by {gamma:.7g} a step"
    if getattr(evaluated, "average", False):
        return "a step, in the long run"
    if (horizon := evaluated.horizon) == 1 or gamma == 0:
        return "per decision"
    if horizon is not None:
        return f"over {counted(horizon, 'step')}" + (f", {discount}" if gamma < 1 else "")
    return "over an episode" if gamma == 1 else f"in total, {discount}"


@dataclass(frozen=True)
class Outcome:
    """What the reward stands for. The reward of a cost is its negative."""

    name: str = "reward"
    is_cost: bool = False

    def text(self, evaluated: Any) -> str:
        """Such as `the cost “repairs” over 24 steps`."""
        kind = "cost" if self.is_cost else "reward"
        named = self.noun if self.noun == f"the {kind}" else f"the {kind} {self.noun}"
        return f"{named} {period_text(evaluated)}"

    @property
    def noun(self) -> str:
        """Its name in quotes, unless that is a mere `reward` or `cost`."""
        kind = "cost" if self.is_cost else "reward"
        return f"the {kind}" if self.name.lower() in (kind, f"{kind}s") else f"“{self.name}”"

    def amount(self, estimate: Estimate) -> Estimate:
        """A return in the outcome's own sign."""
        return -estimate if self.is_cost else estimate
