"""How compare and solve show and write what was learned."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torchup as tu
from torchup.cli import auditing, output


def is_network_file(path: Path) -> bool:
    return path.suffix.lower() == ".safetensors"


def write_learned(path: Path, result: "tu.Comparison", *, as_rule: bool) -> None:
    """A table by its states, unless a rule was asked for; a network with any rule inside."""
    if isinstance(result.new, tu.Fit) and is_network_file(path):
        if isinstance(policy := result.learned, tu.Rules):
            network = tu.neural.LearnedPolicy.like(result.new.task, result.new.q_function, 0)
            policy = replace(network, rules=policy, learned_on=policy.learned_on)
        policy.save(path)
    elif as_rule:
        tu.write_policy(path, result.learned)
    else:
        tu.write_policy(path, result.policy_by_label())


def learned_json(result: "tu.Comparison") -> dict[str, Any] | None:
    if (learning := result.learning) is None:
        return None
    rules = None
    if isinstance(policy := learning.policy, tu.Rules):
        each = (*policy.rules, ("otherwise", policy.otherwise))
        rules = [{"when": when, "action": action} for when, action in each]
    gains = {kind: auditing.estimate_json(gain) for kind, gain in learning.candidates.items()}
    return {"kind": learning.kind, "rules": rules, "candidates": gains}


def show_learned(result: "tu.Comparison") -> None:
    from torchup.inference.wording import learned_text, rule_lines, split_text

    if (learning := result.learning) is None:
        return
    if learned_text(learning) != result.reason:
        output.say(f"\n{learned_text(learning)}", bold=True)
    if isinstance(learning.policy, tu.Rules) and learned_text(learning) != result.reason:
        actions = (result.new.log if isinstance(result.new, tu.Fit) else result.new.model).actions
        for when, action in rule_lines(learning.policy, actions):
            output.say(f"  {when}: {action}")
    output.say()
    rows = [
        [kind, str(gain), "chosen" if kind == learning.kind else ""]
        for kind, gain in learning.candidates.items()
    ]
    header = ["kind of policy", "held-out gain over logged", ""]
    output.print_table(header, rows, right=header[1:2])
    output.say(split_text(learning.split))
