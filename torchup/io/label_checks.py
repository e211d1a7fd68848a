"""Labels that look alike, missing or continuous."""

import re
import unicodedata
from collections import Counter
from collections.abc import Hashable

import numpy as np

from torchup.data.labels import Labels
from torchup.data.streamed import PiecewiseLog, total_by_key
from torchup.data.transitions import Transitions
from torchup.errors import first_few
from torchup.io.doubts import note, weigh
from torchup.io.plain_cells import MISSING
from torchup.io.roles import ColumnRoles

_NUMBER = re.compile(r"[+-]?[0-9]*([.,][0-9]+)?([eE][+-]?[0-9]+)?")
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")
_FOR_NUMBERS = {
    "state": "Pass it to --features instead, or bin it, as in --bins {}=10",
    "action": "Round it first, or use --features with --continuous-actions",
}


def usual_spellings(
    log: PiecewiseLog, kind: str, labels: Labels, roles: ColumnRoles
) -> list[Hashable]:
    """Each label, with slips in a few rows spelled as in the rest.

    `kind` is state or action, or state0, state1 and so on for a feature's categories.
    """
    source, feature = roles.table.name, None if kind.isalpha() else int(kind.removeprefix("state"))
    columns = labels.columns if feature is None else [roles.names("state")[feature]]

    def codes(piece: Transitions) -> tuple[np.ndarray, None]:
        found = getattr(piece, kind) if feature is None else piece.state[:, feature]
        return found[found >= 0].long().numpy(), None

    parts: list = [*zip(*labels, strict=True)] if len(columns) > 1 else [list(labels)]
    for i, (column, part) in enumerate(zip(columns, parts, strict=False)):
        texts = [label for label in set(part) if isinstance(label, str)]
        if feature is None and _note_odd_labels(source, kind, column, set(part), len(log)):
            continue
        if not roles.options.exact_labels and (groups := _alike(texts)):
            rows: Counter = Counter()
            for text, count in zip(part, total_by_key(map(codes, log.pieces())), strict=False):
                rows[text] += int(count)
            usual = {text: max(group, key=rows.__getitem__) for group in groups for text in group}
            doubt = (
                f"some labels of {column!r} differ only in letter case, spacing or a final point: "
                f"{first_few(usual, 6)}. Spell them alike, or pass --exact-labels if they differ."
            )
            n_slips = sum(rows[text] for text in usual if usual[text] != text)
            weigh(source, doubt, max(n_slips, 1), len(log))
            parts[i] = [usual[x] if x in usual and rows[usual[x]] > 1 else x for x in part]
    return list(zip(*parts, strict=True)) if len(parts) > 1 else parts[0]


def _note_odd_labels(source: str, kind: str, column: str, labels: set, n_rows: int) -> bool:
    """Warns of labels that look missing, or continuous. True for the latter."""
    texts = [label for label in labels if isinstance(label, str)]
    gaps = sorted(t for t in texts if t in MISSING or _SPREADSHEET_ERROR.fullmatch(t))
    numbers = [text for text in texts if text not in gaps] if gaps else texts
    numeric = all(map(_NUMBER.fullmatch, numbers))
    # Among words, None is a usual name, and so is any of these for doing nothing.
    if gaps and ((numbers and numeric) or (kind == "state" and gaps != ["None"])):
        note(source, f"{column!r} has {first_few(gaps)}, which is one more {kind}.")
    most = max(min(n_rows / 10, 1_000), 19) if _has_fractions(numbers) else max(0.9 * n_rows, 1_000)
    if continuous := numeric and len(labels) > most:
        note(
            source,
            f"{column!r} looks continuous: it has {len(labels):,} different numbers in "
            f"{n_rows:,} rows, and each is a label. {_FOR_NUMBERS[kind].format(column)}.",
        )
    return continuous


def are_amounts(actions: Labels) -> bool:
    """Whether all their columns are numbers, and one has fractions and twenty or more values."""
    parts = zip(*actions, strict=True) if len(actions.columns) > 1 else [actions]
    texts = [[*map(str, set(part))] for part in parts]
    numeric = all(_NUMBER.fullmatch(text) for each in texts for text in each)
    return numeric and any(_has_fractions(each) and len(each) >= 20 for each in texts)


def _has_fractions(numbers: list[str]) -> bool:
    return any(re.search(r"[.,]0*[1-9]", text) for text in numbers)


def _alike(texts: list[str]) -> list[list[str]]:
    groups: dict[str, list[str]] = {}
    for text in sorted(texts):
        key = unicodedata.normalize("NFKC", text).casefold().removesuffix(".0").replace(", ", ",")
        groups.setdefault(re.sub(r"(?<=\w\w)\.$", "", key), []).append(text)
    return [group for group in groups.values() if len(group) > 1]
