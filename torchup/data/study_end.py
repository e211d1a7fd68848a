"""The end of a study is no hazard of the last state and action."""

from typing import cast

import numpy as np
import torch
from torch import Tensor

from torchup.data.streamed import StreamedLog, total_by_key, transformed
from torchup.data.transitions import Transitions

_MOST_OF_THE_SPREAD = 3 / 4


def study_length(log: StreamedLog) -> int | None:
    """The one length of all terminated episodes, if they have one and no episode is longer."""
    ended = [np.zeros(0, np.int64)]

    def episodes_of(piece: Transitions) -> tuple[np.ndarray, None]:
        if piece.episode is None:
            return ended[0], None
        ended.append(piece.episode[piece.terminated].numpy())
        return piece.episode.numpy(), None

    lengths = total_by_key(map(episodes_of, log.pieces()))
    flagged = lengths[np.concatenate(ended)]
    return int(lengths.max()) if len(flagged) and (flagged == lengths.max()).all() else None


def with_study_end_as_cut(log: StreamedLog) -> StreamedLog:
    """The log with its terminations as cuts if it has a `study_length`; else as it is.

    A cut row without a next state says nothing of where its pair leads, so it is `open_ended`.
    Only if no other row shows the pair does it stay terminal, with its reward. The cut rows have no
    next state if they all repeat their own state there, or all name the same one.
    """
    if study_length(log) is None:
        return _with_unshown_pairs_final(log)
    repeats_state, shown = True, np.zeros(0, np.int64)
    targets: set[tuple[float, ...]] = set()
    for piece in log.pieces():
        ends = piece.terminated
        following = piece.next_state[ends].reshape(int(ends.sum()), piece.state[:1].numel())
        repeats_state &= np.array_equal(piece.next_state[ends], piece.state[ends], equal_nan=True)
        targets.update(map(tuple, following.unique(dim=0)[:2].tolist()))
        shown = np.union1d(shown, _pairs(piece)[~(ends | _open_rows(piece)).numpy()])

    def cut(piece: Transitions) -> Transitions:
        ends = piece.terminated
        if not repeats_state and len(targets) > 1:
            return piece.with_fields(terminated=ends & False, truncated=piece.truncated | ends)
        open_ended = ends & torch.from_numpy(np.isin(_pairs(piece), shown))
        # No vector state is shown twice, and a network has no horizon, so its last rows go.
        return (
            piece[~open_ended]
            if piece.has_vector_states
            else piece.with_fields(open_ended=open_ended | _open_rows(piece))
        )

    return transformed(log, cut)


def pays_at_the_end(log: StreamedLog | None, horizon: int | None) -> bool:
    """Whether most of the rewards' spread is on last rows that a table leaves out of its model.

    Such an outcome belongs to the step, not to the state.
    """
    if log is None or horizon is None or (rows := log.sample()).open_ended is None:
        return False
    if rows.episode is None or horizon < rows.episode.bincount().max() or rows.open_ended.all():
        return False
    squares = (rows.reward - rows.reward[~rows.open_ended].mean()) ** 2
    return bool(squares[rows.open_ended].sum() > _MOST_OF_THE_SPREAD * squares.sum())


def _with_unshown_pairs_final(log: StreamedLog) -> StreamedLog:
    """A pair that only the last step of the study shows is terminal, so that its reward counts."""
    if not any(
        piece.open_ended is not None and piece.episode is not None for piece in log.pieces()
    ):
        return log
    lengths = total_by_key((cast(Tensor, piece.episode).numpy(), None) for piece in log.pieces())
    is_full = torch.from_numpy(lengths == lengths.max())
    shown = np.unique(np.concatenate([np.unique(_pairs(p[~_open_rows(p)])) for p in log.pieces()]))

    def end(piece: Transitions) -> Transitions:
        unshown = torch.from_numpy(~np.isin(_pairs(piece), shown))
        final = _open_rows(piece) & unshown & is_full[piece.episode]
        return piece.with_fields(
            terminated=piece.terminated | final, open_ended=_open_rows(piece) & ~final
        )

    return transformed(log, end)


def _open_rows(piece: Transitions) -> Tensor:
    return torch.zeros_like(piece.first) if piece.open_ended is None else piece.open_ended


def _pairs(piece: Transitions) -> np.ndarray:
    if piece.has_vector_states:
        return np.zeros(len(piece), np.int64)
    return (piece.state * piece.n_actions + piece.action).numpy()


def tells_the_end(states: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
    """(D,) whether an entry of (N, D) states, like a clock, sets the last rows apart by itself."""
    if ends.all() or not ends.any():
        return ends.new_zeros(states.shape[1])
    last, earlier = states[ends].aminmax(dim=0), states[~ends].aminmax(dim=0)
    return (last.min > earlier.max) | (last.max < earlier.min)
