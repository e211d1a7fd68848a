"""Value iteration on a batch of dense models, one at a time, so that each stays in the cache."""

import numpy as np

from torchup.numerics.compiling import loop
from torchup.numerics.kernels.pairs import Shares, choose
from torchup.numerics.kernels.rows import Array, SparseRows

# A guess at the sum of all later moves, in units of the last. The exact search mends a wrong one.
_YET_TO_COME = 10


@loop
def iterate(
    rows: SparseRows,
    shares: Shares,
    base: Array,
    reward: Array,
    available: Array,
    gamma: float,
    sweeps: int,
    policy: Array,
    first: int,
    last: int,
) -> None:
    """Sets a member's `policy`, once its values move apart too little to undo any action's lead.

    All arrays have the member in front, but for the starts and columns of `rows`.
    """
    n_states = reward.shape[1]
    x, v = np.empty(base.shape[1], reward.dtype), np.empty(n_states, reward.dtype)
    action, changed = np.zeros(n_states, np.uint32), np.empty(n_states, np.uint32)
    stands = np.zeros(n_states)
    for m in range(first, last):
        own_rows = SparseRows(rows.starts, rows.columns, rows.values[m])
        own = Shares(shares.own[m], shares.base[m], shares.pool[m], shares.pool_weights[m])
        x[:], of_base, out = 0, 0.0, (action, stands, policy[m], v, changed)
        for sweep in range(sweeps):
            given = own_rows, own, x if sweep else x[:0], of_base, reward[m], available[m]
            lead = choose(*given, 0.0, np.inf, out, 0, n_states)[1]
            low, high, of_base = np.inf, -np.inf, 0.0
            for s in range(len(x)):
                value = gamma * v[s] if s < n_states else 0.0
                low, high, x[s] = min(low, value - x[s]), max(high, value - x[s]), value
                of_base += base[m, s] * value
            if _YET_TO_COME * (high - low) <= lead:
                break
