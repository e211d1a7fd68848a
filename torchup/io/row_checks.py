"""Hold a log's rows against each other, for signs that it was not understood as it was meant.

These look at the first 100,000 rows.
"""

from collections.abc import Iterator

import numpy as np

from torchup.io.database import Piece
from torchup.io.episodes import EMPTY, absent, after, before, changes

# A pattern in fewer rows may be chance.
_FEWEST = 5
_MOST, _MOST_ENVIRONMENTS = 100_000, 256
_FITTED_ROWS, _FITTED_VALUES = 5_000, 50


class RowEvidence:
    """The first rows of a log. A vector state counts as a label, which equal vectors share."""

    def __init__(self, rows: Piece, ids_are_streams: bool) -> None:
        rows = {name: column[:_MOST] for name, column in rows.items()}
        self._rows, self._is_vector = rows, rows["state"].ndim > 1
        self._has_next = "next" in rows
        state = rows["state"]
        following = rows["next"] if self._has_next else np.concatenate([state[1:], state[-1:]])
        if self._is_vector:
            weights = np.random.default_rng(0).random(state.shape[1])
            both = np.concatenate([state, following])
            keys = np.where(both == EMPTY, np.pi, both) @ weights
            state, following = np.split(np.unique(keys, return_inverse=True)[1], 2)
        self._state, self._next = state.astype(int) + 1, following.astype(int) + 1
        self._n_states = max(self._state.max(), self._next.max()) + 1
        self._ended = rows["terminated"] | rows["truncated"]
        self._new_id = changes(rows["episode"]) if "episode" in rows else self._ended & False
        # What comes after an environment's last row is no reset.
        self._seen_after = ~after(self._new_id & ids_are_streams, True)
        self._chained = self._next == after(self._state, -1)
        self._goes_on = ~self._ended & ~after(self._new_id, True)

    def breaks_are_final(self) -> bool:
        """Whether many rows chain, and the chain breaks only at states never acted in."""
        breaks = self._next[self._goes_on & ~self._chained]
        plain = len(breaks) >= _FEWEST and not self._count(self._state)[breaks].any()
        return plain and self._chained[self._goes_on].mean() >= 0.4

    def mostly_chained(self) -> bool:
        """Whether most moves lead to the next row's state, as shuffled or sorted rows do not."""
        moves = self._goes_on & (self._next != self._state)
        if (n_moves := moves.sum()) < 4 * _FEWEST:
            return False
        chance = self._count(self._next[moves]) @ self._count(self._state) / n_moves / len(moves)
        share = min(self._chained[moves].mean(), self._chained[self._goes_on].mean())
        return share >= 0.75 and (share - chance) ** 2 * n_moves > 25 * chance * (1 - chance)

    def interleaved(self) -> int | None:
        """The k for which each row goes on k rows later, if there is one."""
        if self._chained[self._goes_on][:2000].mean() > 0.9:
            return None
        for k in range(2, min(_MOST_ENVIRONMENTS, len(self._state) // 10) + 1):
            rows = np.flatnonzero(~self._ended[:-k][:2000])
            if len(rows) >= 4 * _FEWEST and (self._next[rows] == self._state[rows + k]).all():
                return k
        return None

    def doubts_of_resets(self) -> Iterator[str]:
        if self._resets_in_next_step():
            yield (
                "the row after each end earns nothing and seems to start at the final state, as "
                "when a Gymnasium vector environment resets. To leave those rows out, pass "
                "--autoreset next-step; if they are real steps, --autoreset disabled."
            )
        elif self._has_next and self._resets_in_same_step():
            yield (
                "the next state of each truncated row is where the following episode starts, as "
                "when a vector environment resets in the same step. If so, pass --autoreset "
                "same-step; if those moves are real, --autoreset disabled."
            )

    def padded_rows(self) -> int:
        """How many rows follow an end under the same episode id, if they look like filling."""
        rows = self._rows
        follows = before(self._ended, False) & ~self._new_id & (rows["action"] >= 0)
        if "moment" in rows:
            follows &= rows["moment"] >= before(rows["moment"], 0)
        if not follows.any():
            return 0
        alike = (rows["reward"][follows] == 0).all() and np.ptp(rows["action"][follows]) == 0
        repeats = (self._ended & (self._state == before(self._state, -1)))[follows].all()
        return int(follows.sum()) if alike or (repeats and not self._ended.all()) else 0

    def _resets_in_next_step(self) -> bool:
        rows, state = self._rows, self._state
        follows = before(self._ended & self._seen_after, False) & (rows["action"] >= 0)
        busy = self._ended | (rows["reward"] != 0)
        if follows.sum() < _FEWEST or busy[follows].mean() > 0.1:
            return False
        if self._is_vector:
            return bool(busy[~follows].all())
        if self._has_next and self._chained[after(follows, False)].mean() < 0.9:
            return False
        # Elsewhere these states do earn; or else they are not starts, and lead to one. An end or
        # its reward tells nothing here, as a limit on steps never falls on a first row.
        earns = busy & ~self._ended & ~follows
        rate = self._count(state[earns]) / np.maximum(self._count(state[~follows]), 1)
        if rate[state[follows]].sum() > _FEWEST + 10 * busy[follows].sum():
            return True
        finals = state[follows & before(rows["terminated"], False)]
        # Where recordings were joined without ids, a true start may follow an end.
        strays = np.count_nonzero(finals == state[0])
        leads_to_start = np.count_nonzero(self._next[follows] == state[0]) > 10 * strays
        only_idle_rows = self._has_next and busy[~follows].all() and len(finals) > 10 * strays
        return len(finals) > 0 and bool(leads_to_start or only_idle_rows)

    def _resets_in_same_step(self) -> bool:
        rows = self._rows
        cut = rows["truncated"] & ~rows["terminated"] & ~absent(rows["next"]) & self._seen_after
        if cut.sum() < _FEWEST or self._chained[cut].mean() < 0.9 or self._ended.all():
            return False
        if self._is_vector:
            usual = ~self._ended & ~absent(rows["next"])
            return usual.any() and _jump(rows["state"], rows["next"], cut, usual)
        targets = self._next[cut]
        usual_share = (self._next[~self._ended] == targets[0]).mean()
        if np.ptp(targets) == 0 and usual_share ** len(targets) < 1e-3:
            return True
        move = self._state * self._n_states + self._next
        usual, times = np.unique(move[~self._ended], return_counts=True)
        # The moves seen once tell how often a real one would be new.
        return (~np.isin(move[cut], usual)).mean() > (1 + (times == 1).sum() / times.sum()) / 2

    def _count(self, states: np.ndarray) -> np.ndarray:
        return np.bincount(states, minlength=self._n_states)


def _jump(state: np.ndarray, following: np.ndarray, cut: np.ndarray, usual: np.ndarray) -> bool:
    """Whether most cut rows miss a linear law of motion by more than nearly all usual rows do."""
    rows = np.concatenate([np.flatnonzero(cut)[:100], np.flatnonzero(usual)[:_FITTED_ROWS]])
    known, ahead = state[rows, :_FITTED_VALUES], following[rows, :_FITTED_VALUES]
    known = np.column_stack([np.nan_to_num(known), np.ones(len(rows))])
    errors = np.abs(ahead - known @ np.linalg.lstsq(known, ahead, rcond=None)[0])
    # The floor keeps rounding from counting where the law is exact.
    scale = np.median(errors, axis=0) + 1e-6 * np.abs(ahead).max(axis=0) + 1e-300
    miss, is_cut = (errors / scale).sum(axis=1), cut[rows]
    bar = max(np.quantile(miss[~is_cut], 0.95), 2 * np.median(miss[~is_cut]), 1)
    return bool(np.median(miss[is_cut]) > bar)


def unfilled_rows(zero: np.ndarray, last: np.ndarray) -> int:
    """The length of a final run of rows of zeros, if no run inside an episode comes close."""
    edges = np.flatnonzero(np.diff(zero, prepend=False, append=False))
    lengths, stops = edges[1::2] - edges[::2], edges[1::2]
    if not zero[-1]:
        return 0
    inner = lengths[~last[stops - 1]]
    return int(lengths[-1]) if lengths[-1] >= max(2 * _FEWEST, 3 * inner.max(initial=0)) else 0


def is_uneven(gaps: np.ndarray) -> bool:
    """Whether many steps are much shorter or longer than the usual one. A weekend is not."""
    gaps = gaps[gaps > 0]
    if len(gaps) < 2 * _FEWEST:
        return False
    return (np.abs(np.log(gaps / np.median(gaps))) > np.log(3.5)).mean() > 0.1
