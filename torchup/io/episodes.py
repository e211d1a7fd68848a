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

import numpy as np

from torchup.io.database import Piece
from torchup.io.roles import ENDS, ColumnRoles

# A row's marks depend on this many rows before it, and as many after it.
_REACH = 2
# An empty cell among features, as NaN says here that there is no state. No cell is this large.
EMPTY = -2e100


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


def is_ordered(roles: ColumnRoles) -> bool:
    """Whether the columns say that a row's meaning may depend on its neighbours."""
    in_steps = "episode" in roles or roles.derives_next_state or roles.one_decision
    return in_steps or ("count" not in roles and _is_marked(roles))


def _is_marked(roles: ColumnRoles) -> bool:
    said = roles.options.episode_end or roles.options.terminal_states
    return bool(said or roles.of(*ENDS, "episode", "time", "unit", "stream"))


def mark_steps(
    rows: Piece,
    roles: ColumnRoles,
    breaks_start: bool,
    first_step: float | None,
    final_states: np.ndarray | None,
) -> Piece:
    """The rows as steps.

    Args:
        breaks_start: a break in the chain of states starts an episode.
        first_step: the value of a step counter that starts one.
        final_states: (S + 1,) true for the states that end one.
    """
    options = roles.options
    state, terminated, truncated = rows["state"], rows["terminated"], rows["truncated"]
    given, reward = rows.get("next"), rows["reward"]
    no_reward = np.isnan(reward)
    # Some logs close an episode with a row that holds the last state alone.
    bare = rows["action"] < 0 if "action" in roles else no_reward.copy()
    if bare.any():
        # It may have a reward, if that follows from the state.
        paid_by = set(roles.inputs("reward"))
        may_pay = not paid_by or not paid_by.isdisjoint(roles.of("state"))
        bare &= (may_pay | no_reward | (reward == 0)) & (given is None or absent(given))
    new_id = changes(rows["episode"]) if "episode" in rows else np.zeros_like(bare)
    if options.autoreset == "next-step":
        reset = before(terminated | truncated, False) & ~(new_id & ("episode" not in roles))
        bare, truncated = bare | reset, truncated | reset
    if options.autoreset == "same-step" and given is not None:
        given = _blanked(given, terminated | truncated)
    over = np.zeros_like(bare)
    if final_states is not None:
        over = final_states[state]
        bare, terminated = bare | over, terminated | over
        terminated = terminated if given is None else terminated | final_states[given]

    ended = terminated | truncated
    first = before(ended, True) | new_id
    restarts, broken = np.zeros_like(first), np.zeros_like(first)
    if "moment" in rows:
        falls = rows["moment"] < before(rows["moment"], -np.inf)
        restarts = ~first & (falls | (rows["moment"] == first_step))
        first |= restarts
    if given is not None:
        broken[1:] = ~first[1:] & differ(state[1:], given[:-1]) & ~absent(state[1:])
        broken &= ~before(absent(given), False)
    first |= broken & breaks_start
    last = after(first, True) if breaks_start or is_ordered(roles) else ended
    finished = terminated | ((options.episode_end == "terminated") & ~truncated)
    # A question of one decision does not ask what follows a last row.
    finished |= given is None and options.one_decision
    terminal = last & finished
    following = given
    if following is None:
        following = _blanked(np.concatenate([state[1:], state[-1:]]), last)
        terminal |= ~last & after(bare & finished, False)
    elif options.features:
        following = np.where((absent(following) & ~last)[:, None], EMPTY, following)
    kept = ~bare & (terminal | ~absent(following))
    lost = ~kept & ~bare
    gap = (rows["action"] < 0) | (no_reward & (options.empty_reward is None))
    needs_last = options.study_end_is_cut or options.features or options.episode_end == "truncated"
    if given is None and (needs_last or not _is_marked(roles)):
        rows = rows | {"open_ended": lost & ~gap & last}
        kept = kept | rows["open_ended"]
    if options.empty_reward is not None:
        rows = rows | {"reward": np.where(no_reward, 0.0, reward)}
    if options.empty_reward == "missing":
        rows["unseen"] = no_reward
    closes = last | ~after(kept, False)
    if options.empty_reward == "missing-at-end":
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
