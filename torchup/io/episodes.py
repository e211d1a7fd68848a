"""Put ordered rows into episodes, and give each its next state.

Labels are indices here, with −1 for none. The steps have the columns of the rows, and:

    first    the row starts an episode
    last     it ends one
    closes   it is its episode's last transition
    kept     it stays in the log: it has a next state, is terminal, or is `open_ended`
    lost     it is a cut-off episode's last action, whose next state the log does not show
    new_id   its id is not that of the row before it
    restarts only a fall in time makes it the first
    broken   it does not start where the row before it ended
    unpaid   it starts in a final state, and so is left out, though it has a reward
    faulty   it lacks an action, a reward or a next state that it needs
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from torchup.io.database import Piece

# A row's marks depend on this many rows before it, and as many after it.
_REACH = 2
# An empty cell among features, as NaN says here that there is no state. No cell is this large.
EMPTY = -2e100


@dataclass(frozen=True)
class EpisodeRules:
    """How rows make episodes.

    Attributes:
        ordered: a row's meaning may depend on its neighbours.
        breaks_start: a break in the chain of states starts an episode.
        ends_terminate: an episode that is not marked as truncated finished.
        closing_pays: a row that holds a state alone may have a reward, as that follows from it.
        has_actions: the log has an action column.
        ids_are_streams: the ids tell environments or owners apart, and not episodes.
        final_states: (S + 1,) true for the states that end an episode.
        keeps_last: a row that is `lost` stays, as `open_ended`, for its reward.
        ends_all: what follows an episode's last row is not asked, so that row is terminal.
        first_step: the value of a step counter that starts an episode.
        has_features: a next state may have nothing but empty cells.
    """

    ordered: bool
    breaks_start: bool
    ends_terminate: bool
    closing_pays: bool
    has_actions: bool
    ids_are_streams: bool
    final_states: np.ndarray | None
    autoreset: str | None
    empty_reward: str | None
    keeps_last: bool
    ends_all: bool
    has_features: bool
    first_step: float | None


def with_neighbours(pieces: Iterable[Piece]) -> Iterator[tuple[Piece, slice]]:
    """Each piece between some rows of those beside it, and the slice that is its own."""
    held, start = None, 0
    for piece in pieces:
        if held is not None and len(piece["reward"]):
            stop = max(len(held["reward"]) - _REACH, start)
            if stop > start:
                yield held, slice(start, stop)
            start = min(stop, _REACH)
            piece = {k: np.concatenate([held[k][stop - start :], piece[k]]) for k in piece}
        held = piece if len(piece["reward"]) else held
    if held is not None:
        yield held, slice(start, None)


def mark_steps(rows: Piece, rules: EpisodeRules) -> Piece:
    state, terminated, truncated = rows["state"], rows["terminated"], rows["truncated"]
    given, reward = rows.get("next"), rows["reward"]
    no_reward = np.isnan(reward)
    # Some logs close an episode with a row that holds the last state alone.
    bare = rows["action"] < 0 if rules.has_actions else no_reward.copy()
    if bare.any():
        bare &= (rules.closing_pays | no_reward | (reward == 0)) & (given is None or absent(given))
    new_id = changes(rows["episode"]) if "episode" in rows else np.zeros_like(bare)
    if rules.autoreset == "next-step":
        reset = before(terminated | truncated, False) & ~(new_id & rules.ids_are_streams)
        bare, truncated = bare | reset, truncated | reset
    if rules.autoreset == "same-step" and given is not None:
        given = _blanked(given, terminated | truncated)
    over = np.zeros_like(bare)
    if rules.final_states is not None:
        over = rules.final_states[state]
        bare, terminated = bare | over, terminated | over
        terminated = terminated if given is None else terminated | rules.final_states[given]

    ended = terminated | truncated
    first = before(ended, True) | new_id
    restarts, broken = np.zeros_like(first), np.zeros_like(first)
    if "moment" in rows:
        falls = rows["moment"] < before(rows["moment"], -np.inf)
        restarts = ~first & (falls | (rows["moment"] == rules.first_step))
        first |= restarts
    if given is not None:
        broken[1:] = ~first[1:] & differ(state[1:], given[:-1]) & ~absent(state[1:])
        broken &= ~before(absent(given), False)
    first |= broken & rules.breaks_start
    last = after(first, True) if rules.ordered else ended
    finished = terminated | (rules.ends_terminate & ~truncated) | rules.ends_all
    terminal = last & finished
    following = given
    if following is None:
        following = _blanked(np.concatenate([state[1:], state[-1:]]), last)
        terminal |= ~last & after(bare & finished, False)
    elif rules.has_features:
        following = np.where((absent(following) & ~last)[:, None], EMPTY, following)
    kept = ~bare & (terminal | ~absent(following))
    lost = ~kept & ~bare
    gap = (rows["action"] < 0) | (no_reward & (rules.empty_reward is None))
    if rules.keeps_last:
        rows = rows | {"open_ended": lost & ~gap & last}
        kept = kept | rows["open_ended"]
    if rules.empty_reward is not None:
        rows = rows | {"reward": np.where(no_reward, 0.0, reward)}
    if rules.empty_reward == "missing":
        rows["unseen"] = no_reward
    closes = last | ~after(kept, False)
    if rules.empty_reward == "missing-at-end":
        rows["unseen"] = no_reward & closes
    return rows | {
        "next": following,
        "terminated": terminal,
        "truncated": truncated,
        "first": first,
        "last": last,
        "closes": closes,
        "kept": kept,
        "lost": lost,
        "new_id": new_id,
        "restarts": restarts,
        "broken": broken,
        "unpaid": over & (reward != 0) & ~no_reward,
        "faulty": absent(state) | (kept & gap) | (~kept & (~last | ((rows["action"] < 0) & ~bare))),
    }


def before(values: np.ndarray, fill: float) -> np.ndarray:
    """Each row's value from the row before it."""
    return np.concatenate([np.array([fill], values.dtype), values[:-1]])


def after(values: np.ndarray, fill: float) -> np.ndarray:
    return np.concatenate([values[1:], np.array([fill], values.dtype)])


def changes(values: np.ndarray) -> np.ndarray:
    return np.concatenate([[False], values[1:] != values[:-1]])


def absent(states: np.ndarray) -> np.ndarray:
    return states < 0 if states.ndim == 1 else np.isnan(states).any(axis=1)


def differ(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return one != other if one.ndim == 1 else (one != other).any(axis=1)


def _blanked(states: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return (
        np.where(rows, -1, states) if states.ndim == 1 else np.where(rows[:, None], np.nan, states)
    )
