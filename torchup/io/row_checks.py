"""Hold a log's rows against each other, for signs that it was not understood as it was meant."""

import numpy as np

from torchup.io.database import Piece
from torchup.io.doubts import FEWEST
from torchup.io.episodes import EMPTY, absent, after, before, changes

_MOST_ENVIRONMENTS = 256
_FITTED_ROWS, _FITTED_VALUES = 5_000, 50
_GROUPS, _MOST_CUTS = 2**16, 1_000


def doubt_of_resets(rows: Piece, ids_are_streams: bool) -> str | None:
    """Recordings may have been joined, so ever shorter parts at both ends are searched too."""
    n_rows = len(rows["reward"])
    parts = [slice(None)] if (rows["terminated"] | rows["truncated"]).any() else []
    sizes = [n_rows // 8**i for i in (1, 2, 3) if parts and n_rows // 8**i >= 200]
    for part in parts + [end for size in sizes for end in (slice(size), slice(-size, None))]:
        evidence = RowEvidence({name: cells[part] for name, cells in rows.items()}, ids_are_streams)
        if evidence.resets_in_next_step():
            return (
                "the row after each end earns nothing and seems to start at the final state, as "
                "when a Gymnasium vector environment resets. To leave those rows out, pass "
                "--autoreset next-step; if they are real steps, --autoreset disabled."
            )
        # Sorting the moves is slow, and so many cuts show as well in the shorter parts.
        is_few = np.count_nonzero(rows["truncated"][part]) <= _MOST_CUTS
        if "next" in rows and is_few and evidence.resets_in_same_step():
            return (
                "the next state of each truncated row is where the following episode starts, as "
                "when a vector environment resets in the same step. If so, pass --autoreset "
                "same-step; if those moves are real, --autoreset disabled."
            )
    return None


class LastRewards:
    """Whether the rewards of rows without a next state differ from those of like rows.

    Like rows have the same state and action. No vector state recurs, so there the change from the
    row before is compared, among the rows with the same action.
    """

    def __init__(self) -> None:
        # For the other rows and for the last ones: the count, sum and sum of squares of each group.
        self._sums, self._offset = np.zeros((3, 2 * _GROUPS)), None

    def add(self, reward: np.ndarray, steps: Piece, own: slice) -> None:
        kind = steps["state"]
        if kind.ndim > 1:
            kind, reward = steps["first"], reward - np.where(steps["first"], 0, before(reward, 0))
        group = (kind.astype(np.int32) * 257 + steps["action"]) & (_GROUPS - 1)
        group[steps["lost"]] += _GROUPS
        known = ((steps["kept"] | steps["lost"]) & ~np.isnan(reward))[own]
        group, reward = group[own][known], reward[own][known]
        if self._offset is None and len(reward):
            self._offset = reward[0]
        group, reward = group.astype(np.intp), reward - (self._offset or 0)
        for sums, weights in zip(self._sums, (None, reward, reward * reward), strict=True):
            sums += np.bincount(group, weights, 2 * _GROUPS)

    def stand_out(self, flagged: bool) -> bool:
        """By 2σ, or by 3σ where the file says that they were cut off."""
        (n, m), (total, last), (squares, last_squares) = self._sums.reshape(3, 2, -1)
        if not n.any():
            return bool(m.any())
        usual = np.where(n > 0, total / np.maximum(n, 1), total.sum() / n.sum())
        spread = (squares - usual * total).sum() / max(n.sum() - np.count_nonzero(n), 1)
        variance = max(spread, 0) * (m + m**2 / np.maximum(n, 1)).sum()
        # One large reward may fall on a last row by chance, unless no other row has any.
        if flagged or squares.any():
            variance += (last_squares - 2 * usual * last + m * usual**2).sum()
        rounding = 1e-12 * m.sum() * last_squares.sum()
        return bool(
            (last - m * usual).sum() ** 2 > (3 if flagged else 2) ** 2 * variance + rounding
        )


class RowEvidence:
    """Some rows of a log. A vector state counts as a label, which equal vectors share."""

    def __init__(self, rows: Piece, ids_are_streams: bool) -> None:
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
        plain = len(breaks) >= FEWEST and not self._count(self._state)[breaks].any()
        return plain and self._chained[self._goes_on].mean() >= 0.4

    def mostly_chained(self) -> bool:
        """Whether most moves lead to the next row's state, as shuffled or sorted rows do not."""
        moves = self._goes_on & (self._next != self._state)
        if (n_moves := moves.sum()) < 4 * FEWEST:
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
            if len(rows) >= 4 * FEWEST and (self._next[rows] == self._state[rows + k]).all():
                return k
        return None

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

    def resets_in_next_step(self) -> bool:
        rows, state = self._rows, self._state
        follows = before(self._ended & self._seen_after, False) & (rows["action"] >= 0)
        busy = self._ended | (rows["reward"] != 0)
        if follows.sum() < FEWEST or busy[follows].mean() > 0.1:
            return False
        if self._is_vector:
            return bool(busy[~follows].all())
        if self._has_next and self._chained[after(follows, False)].mean() < 0.9:
            return False
        # Elsewhere these states do earn; or else they are not starts, and lead to one. An end or
        # its reward tells nothing here, as a limit on steps never falls on a first row.
        earns = busy & ~self._ended & ~follows
        rate = self._count(state[earns]) / np.maximum(self._count(state[~follows]), 1)
        if rate[state[follows]].sum() > FEWEST + 10 * busy[follows].sum():
            return True
        finals = state[follows & before(rows["terminated"], False)]
        # Where recordings were joined without ids, a true start may follow an end.
        strays = np.count_nonzero(finals == state[0])
        leads_to_start = np.count_nonzero(self._next[follows] == state[0]) > 10 * strays
        only_idle_rows = self._has_next and busy[~follows].all() and len(finals) > 10 * strays
        return len(finals) > 0 and bool(leads_to_start or only_idle_rows)

    def resets_in_same_step(self) -> bool:
        rows = self._rows
        cut = rows["truncated"] & ~rows["terminated"] & ~absent(rows["next"]) & self._seen_after
        if cut.sum() < FEWEST or self._chained[cut].mean() < 0.9 or self._ended.all():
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
    return int(lengths[-1]) if lengths[-1] >= max(2 * FEWEST, 3 * inner.max(initial=0)) else 0
