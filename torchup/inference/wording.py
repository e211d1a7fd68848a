"""How the commands and the report name states, actions and what is measured."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torchup.data.estimate import Estimate, rounded
from torchup.data.labels import Labels, label_text
from torchup.data.policies import is_logged
from torchup.data.rules import Rules
from torchup.errors import counted
from torchup.inference.side_results import SideResult
from torchup.inference.wishes import FLEXIBLE, LOGGED, RANDOM, SINGLE

RESTARTS = "An episode that ends starts again."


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
    return "a table" if hasattr(evaluated, "model") else evaluated.method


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


def side_table(
    results: Mapping[Any, SideResult], by: str | None, *, paired: bool
) -> tuple[list[str], list[list[str]], list[str]]:
    """The header, rows and notes of further outcomes, or of the subgroups of the column `by`."""
    level = next(iter(results.values())).level
    kinds = [
        "row" if each.audit.units.are_rows else each.audit.units.kind
        for each in results.values()
        if each.audit
    ]
    header = ["outcome"] if by is None else [by, f"{(*kinds, 'unit')[0]}s"]
    header += ["new", "old", "new − old"] if paired else ["return" if by else "amount"]
    header += [f"{100 * level:.4g}% interval"] + ["verdict"] * paired
    rows, remarks = [], dict[str, list[str]]()
    for label, each in results.items():
        cells = [label_text(label)] + ([] if by is None else [f"{each.size:,}"])
        if each.estimate is not None:
            trusted = each.audit is None or each.audit.supported
            cells += [*map(str, (each.returns or ("", "")) if paired else ()), str(each.estimate)]
            cells.append(span(each.estimate, level) if trusted else "unreliable")
        cells += [""] * (len(header) - paired - len(cells))
        rows.append(cells + [each.verdict] * paired)
        low, high = each.interval or (0, 0)
        is_withheld = paired and each.verdict == "cannot tell" and not low <= 0 <= high
        remarks.setdefault(each.remark or (each.reason if is_withheld else ""), []).append(
            label_text(label)
        )
    notes = [f"{', '.join(labels)}: {remark}" for remark, labels in remarks.items() if remark]
    if by is not None:
        notes.insert(0, "The intervals are widened for their number, so that they hold together.")
    return header, rows, notes


def period_text(evaluated: Any) -> str:
    """What stretch of time a return covers, to follow the name of an outcome."""
    gamma = float(evaluated.gamma)
    discount = f"discounted by {gamma:.7g} a step"
    if getattr(evaluated, "average", False):
        return "a step, in the long run"
    if (horizon := getattr(evaluated, "horizon", None)) == 1 or gamma == 0:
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
