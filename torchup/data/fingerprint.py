"""A short text by which a learned policy knows the log that chose it.

It has two parts. The *totals* of the rewards survive shuffling, other state columns and pooling
into a model. The *marks* are hashes of a few rewards or episodes that occur only once, and are
found again among other rows.
"""

import base64
import copy
import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from torchup.data.statistics import Statistics
from torchup.data.streamed import StreamedLog
from torchup.data.transitions import Transitions
from torchup.errors import InputError

Array = np.ndarray

_MARKS = 16
# The chance with which a fresh log may pass for the old one, by its marks or by its totals.
_FALSE_MATCH = 1e-4
_HEAD = struct.Struct(">IQd2f?f")


class _Totals(NamedTuple):
    """A hash of the actions' counts; the rewards' mean, and spread within and between actions."""

    counts: int
    size: int
    mean: float
    within: float
    between: float

    @staticmethod
    def of(action: Array, count: Array, mean: Array, squares: Array | float = 0.0) -> "_Totals":
        counts, size = np.bincount(action, count), max(count.sum(), 1)
        overall = count @ mean / size
        excess = np.bincount(action, count * (mean - overall)) / counts.clip(min=1)
        within = (count @ (mean - overall - excess[action]) ** 2 + np.sum(squares)) / size
        name = zlib.crc32(np.sort(counts[counts > 0]).round().astype(">i8").tobytes())
        return _Totals(name, round(size), overall, within**0.5, (counts @ excess**2 / size) ** 0.5)

    def match(self, other: "_Totals") -> bool:
        """Rounded rewards move each figure by a sliver of its standard error."""
        slack = _FALSE_MATCH**0.5 * self.within / self.size**0.5
        return self[:2] == other[:2] and np.allclose(self[2:], other[2:], 1e-7, slack)


def fingerprint(data: StreamedLog | Statistics) -> str:
    """What a policy that was learned on these data carries as `learned_on`.

    >>> import types, torchup as tu
    >>> log = tu.Transitions([0, 0, 1, 1], ["a", "b", "a", "b"], [0.3, 1.2, 0.7, 0.1])
    >>> policy = types.SimpleNamespace(learned_on=fingerprint(log))
    >>> chosen_on(policy, log[[3, 1, 0, 2]]), chosen_on(policy, log[:2])
    (True, False)
    """
    rows = data if isinstance(data, Statistics) else data.sample()
    options = []
    for whole in (False, True):
        keys, counts = np.unique(_keys(rows, whole), return_counts=True)
        once, size = keys[counts == 1], max(counts.sum(), 1)
        # Good and Turing's chance that a new row is one that was seen once.
        chance = 2 * ((counts == 2).sum() + 1) / (max(len(once), 1) * size) + 2.0**-32
        marks = once[:_MARKS]
        options.append((_found_by_luck(chance, size, whole) ** len(marks), whole, chance, marks))
    _, whole, chance, marks = min(options, key=lambda option: option[:2])
    packed = _HEAD.pack(*next(_totals(data, 0)), whole, chance) + marks.astype(">u4").tobytes()
    return "log:" + base64.urlsafe_b64encode(packed).decode()


def stamped(policy: Any, data: StreamedLog | Statistics) -> Any:
    """A copy that knows the data which chose it."""
    policy = copy.copy(policy)
    vars(policy)["learned_on"] = fingerprint(data)
    return policy


def chosen_on(policy: Any, data: StreamedLog | Statistics | None) -> bool:
    """Whether the data hold rows from which the policy was learned."""
    text = getattr(policy, "learned_on", None)
    if not text or data is None:
        return False
    from scipy.special import bdtrc

    try:
        packed = base64.urlsafe_b64decode(text.removeprefix("log:"))
        *figures, whole, chance = _HEAD.unpack_from(packed)
        marks = np.frombuffer(packed[_HEAD.size :], ">u4")
    except (ValueError, struct.error):
        raise InputError(
            f"The policy's learned_on should record its log, but is damaged: {text!r:.40}."
        ) from None
    totals = _Totals(*figures)
    if any(totals.match(other) for other in _totals(data, totals.size)):
        return True
    found, size = np.zeros(len(marks), bool), 0
    for piece in [data] if isinstance(data, Statistics) else data.pieces():
        keys = _keys(piece, whole)
        found, size = found | np.isin(marks, keys), size + len(keys)
    luck = _found_by_luck(chance, size, whole)
    return bool(found.any() and bdtrc(found.sum() - 1, len(marks), luck) < _FALSE_MATCH)


def _found_by_luck(chance: float, size: int, whole: bool) -> float:
    """A fresh log may hold the same people, of whom half get the same action again."""
    return max(-np.expm1(-chance * size), whole / 2)


def _totals(data: StreamedLog | Statistics, size: int) -> Iterator[_Totals]:
    """Those of all the data, and of the first and last `size` observations of a log in memory."""
    if not isinstance(data, Transitions):
        pooled = data if isinstance(data, Statistics) else data.statistics()
        parts = pooled.action, pooled.count, pooled.reward_mean, pooled.reward_ss
        yield _Totals.of(*(part.detach().cpu().numpy() for part in parts))
        return
    action = np.zeros(len(data), int) if data.continuous_actions else data.action.numpy()
    reward, count = data.reward.numpy(), data.counted.numpy()
    before = count.cumsum()
    first, last = count * (before <= size), count * (before > count.sum() - size)
    for counts in (count, data.repeats.numpy(), first, last):
        yield _Totals.of(action, counts, reward)


def _keys(data: Transitions | Statistics, whole: bool) -> Array:
    """32-bit hashes of the rewards, or of whole episodes with their states and actions."""
    if isinstance(data, Statistics):
        alone = data.reward_mean[data.count == 1].detach().cpu().numpy()
        return _mixed(_bits(alone[:0] if whole else alone)).astype(np.uint32)
    keys = _mixed(_bits(data.reward.numpy()))
    if not whole:
        return keys.astype(np.uint32)
    for values, labels in ((data.action, data.actions), (data.state, data.states)):
        if values.ndim == 1:
            keys = _mixed(keys + _named(labels)[values.numpy()])
    if data.has_vector_states:
        kinds = list(data.features.values())
        for i, column in enumerate(data.state.flatten(1).numpy().T):
            if not (kinds and kinds[i]):  # New rows may renumber a category.
                keys = _mixed(keys + _bits(column))
    if data.episode is not None:
        episodes, episode = np.unique(data.episode.numpy(), return_inverse=True)
        rows, keys = keys, np.zeros(len(episodes), np.uint64)
        np.add.at(keys, episode, rows)
    return keys.astype(np.uint32)


def _named(labels: Sequence[Any]) -> Array:
    return np.array([zlib.crc32(str(label).encode()) for label in labels], np.uint64)


def _bits(values: Array) -> Array:
    """In single precision, which survives being saved again."""
    with np.errstate(over="ignore"):
        return (np.nan_to_num(values).astype(np.float32) + 0).view(np.uint32).astype(np.uint64)


def _mixed(keys: Array) -> Array:
    """The output function of SplitMix64 (Steele, Lea and Flood, 2014)."""
    keys = (keys ^ (keys >> 30)) * 0xBF58476D1CE4E5B9
    keys = (keys ^ (keys >> 27)) * 0x94D049BB133111EB
    return keys ^ (keys >> 31)
