"""For whom a policy takes an action that the log all but never takes."""

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from torchup.data.evaluated import Caution
from torchup.data.features import features_of
from torchup.data.names import quoted
from torchup.data.transitions import Transitions
from torchup.learners.encoding import MOST_INDICATORS, Array
from torchup.planning.thin import NOTABLE_SHARE, WIDESPREAD

_MOST_ROWS = 20_000


def overlap_cautions(log: Transitions, missing: Array, total: float) -> tuple[Caution, ...]:
    """`missing` is the (N, A) part of the policy's `total` visits that goes to such actions."""
    if (share := missing.sum() / total) < NOTABLE_SHARE:
        return ()
    action = int(missing.sum(0).argmax())
    marked, taken = missing[:, action] > 0, log.action.numpy() == action
    # Outcomes that were not seen mark only the action's own rows, so they are set against those.
    whom = for_whom(log, marked) if (marked & ~taken).any() else for_whom(log[taken], marked[taken])
    sentence = (
        f"In {share:.0%} of its decisions, the policy takes an action whose outcome the log all "
        f"but never shows in such a case, above all {log.actions.text(action)}"
        f"{whom and ' where '}{whom}. Leave those cases as they are logged, or gather data on them."
    )
    return (Caution("overlap", sentence, blocks=share > WIDESPREAD),)


def for_whom(log: Transitions, marked: Array) -> str:
    """A formula of up to two conditions that fits most of the marked rows, and few others."""
    rows = slice(None, None, 1 + len(log) // _MOST_ROWS)
    columns, wordings = [], list[tuple[str, str | None]]()
    states = log.state.flatten(1).numpy()[rows]
    for (name, labels), values in zip(features_of(log).items(), states.T, strict=True):
        if labels is None:
            columns.append(values)
            wordings.append((quoted(name), None))
            continue
        levels, counts = np.unique(values[marked[rows] & ~np.isnan(values)], return_counts=True)
        for level in levels[np.argsort(-counts)[:MOST_INDICATORS]]:
            columns.append(values == level)
            wordings.append((quoted(name), labels.text(int(level))))
    if not columns:
        return ""
    inputs = np.stack(columns, 1)
    model = DecisionTreeRegressor(max_depth=2, random_state=0).fit(inputs, marked[rows])
    tree = model.tree_
    # The marked rows less the others: the node that describes them best, with no needless split.
    node = int((tree.n_node_samples * (2 * tree.value[:, 0, 0] - 1)).argmax())
    conditions: list[str] = []
    while node:
        parent = int(np.argmax((tree.children_left == node) | (tree.children_right == node)))
        name, level = wordings[tree.feature[parent]]
        below, cut = node == tree.children_left[parent], tree.threshold[parent]
        if np.isinf(cut):
            conditions.insert(0, f"not empty({name})" if below else f"empty({name})")
        elif level is None:
            conditions.insert(0, f"{name} {'<=' if below else '>'} {cut:.4g}")
        else:
            conditions.insert(0, f"{name} {'!=' if below else '=='} {level!r}")
        node = parent
    return " and ".join(conditions)
