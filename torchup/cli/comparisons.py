"""How compare and solve write and show a comparison."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torchup as tu
from torchup.cli import describing, output
from torchup.cli.describing import estimate_json
from torchup.cli.study import Study
from torchup.inference.wishes import USUAL_DEPTH
from torchup.inference.wording import figure, learned_text, rule_lines
from torchup.report import listings


def compare_and_write(
    study: Study, new: str, old: str, out: Path | None, **options: Any
) -> tu.Comparison:
    """`out` gets a table by its states, unless a rule was asked for; or a network."""
    study.check_outputs((new, old), out)
    if new != "learn":
        study.check_without_learning(out)
    as_network = study.has_features and out is not None and out.suffix.lower() == ".safetensors"
    if out is not None and study.has_features and not as_network and study.depth is None:
        # Only a rule fits in a table.
        study = replace(study, depth=USUAL_DEPTH)
    result = study.compare(new, old, **options)
    if as_network:
        if isinstance(policy := result.learned, tu.Rules):
            network = tu.neural.LearnedPolicy.like(result.new.task, result.new.q_function, 0)
            policy = replace(network, rules=policy, learned_on=policy.learned_on)
        policy.save(out)
    elif out is not None:
        tu.write_policy(out, result.policy_by_label() if study.depth is None else result.learned)
    study.write_report(result, f"new: {new} · old: {old}")
    return result


def deliver(study: Study, result: tu.Comparison, new: str, old: str, **keys: Any) -> None:
    """`keys` are further ones for the JSON."""
    keys |= _as_json(result) | describing.side_json(result.also, result.by)
    notes = [*result.doubts, *describing.reuse_notes(study, new, old)]
    policies = result.new, result.old
    describing.deliver(study, policies, keys, lambda: _show(study, result, new, old), notes)


def _as_json(result: tu.Comparison) -> dict[str, Any]:
    def side(policy: Any, estimate: tu.Estimate) -> dict[str, Any]:
        return {"return": estimate_json(estimate, result.level), **describing.thin_json(policy)}

    return {
        "verdict": result.verdict,
        "reason": result.reason,
        "gain": estimate_json(result.gain, result.level),
        **describing.audit_json(result.audit, result.level),
        "guards": [guard.name for guard in result.guards if guard.applies],
        "robustness": result.robustness and asdict(result.robustness),
        "level": result.level,
        "optimistic": result.optimistic,
        "split": result.split and asdict(result.split),
        "learned": result.learning and _learned_json(result.learning),
        "new": side(result.new, result.new_return),
        "old": side(result.old, result.old_return),
    }


def _learned_json(learning: tu.Learning) -> dict[str, Any]:
    rules = None
    if isinstance(policy := learning.policy, tu.Rules):
        each = (*policy.rules, ("otherwise", policy.otherwise))
        rules = [{"when": when, "action": action} for when, action in each]
    gains = {kind: estimate_json(gain) for kind, gain in learning.candidates.items()}
    return {"kind": learning.kind, "rules": rules, "candidates": gains}


def _show(study: Study, result: tu.Comparison, new: str, old: str) -> None:
    condition = describing.IF_MARKOV if result.audit.assumes_markov and result.direction else ""
    output.say(f"Verdict: {result.verdict}{condition}", bold=True)
    if not study.is_exact:
        output.say(result.reason)
    elif result.verdict == "cannot tell":
        output.say("The two policies are equally good.")
    output.say(describing.describe_audited(study, "Gain", result.audit, result.level))
    describing.show_audit(study, result.audit, said=result.reason)
    output.say()
    returns, thin = (result.new_return, result.old_return), (result.new_thin, result.old_thin)
    columns = {"": ["new", "old"], "policy": [new, old]}
    columns["return"] = [figure(each, study.is_exact) for each in returns]
    if study.outcome.is_cost:
        columns["cost"] = [figure(-each, study.is_exact) for each in returns]
    if study.has_features:
        columns["outside the log"] = [f"{each.never:.1%}" for each in thin]
    elif not study.is_exact:
        columns["on pairs never seen"] = [f"{each.never:.1%}" for each in thin]
        columns["seen once"] = [f"{each.once:.1%}" for each in thin]
    output.print_table([*columns], zip(*columns.values(), strict=True), right=[*columns][2:])
    if (learning := result.learning) is not None:
        # Where nothing was learned, the verdict's reason has said so.
        if not any(x.name == "nothing learned" and x.applies for x in result.guards):
            output.say(f"\n{learned_text(learning)}", bold=True)
            if isinstance(learning.policy, tu.Rules):
                actions = (result.new.log if study.has_features else result.new.model).actions
                for when, action in rule_lines(learning.policy, actions):
                    output.say(f"  {when}: {action}")
        describing.show_listing(listings.candidates(learning))
    describing.show_side_results(result.also, result.by, paired=True)
    output.say()
    describing.show_setting(study, [result.new], [result.audit])
