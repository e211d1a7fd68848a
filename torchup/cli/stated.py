"""Policies and actions, as the flags state them."""

import copy
import warnings

from torchup.data.labels import Labels
from torchup.errors import InputError, TorchupWarning, first_few
from torchup.io.policies import Stated
from torchup.policies.rules import spelled_out


def is_file(policy: str) -> bool:
    return policy not in ("logged", "learn") and spelled_out(policy) is policy


def named(actions: Labels, text: str | None) -> Labels:
    """The actions with their `--action-names`, which may also just list one name for each."""
    if text is None:
        return actions
    items = [item.rpartition("=") for item in text.split(",")]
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


def without_unknown_states(policy: Stated, path: str, states: Labels) -> Stated:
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
