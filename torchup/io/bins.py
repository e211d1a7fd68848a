"""Turn continuous state columns into labelled intervals."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from numbers import Integral

import numpy as np

from torchup.data.labels import bin_label
from torchup.data.names import simplify
from torchup.errors import InputError, first_few
from torchup.io import cells
from torchup.io.limits import MAX_BINS, check_limit
from torchup.io.options import Bins
from torchup.io.roles import ColumnRoles


def cut_points(
    files: Sequence[ColumnRoles], bins: Bins | Mapping[str, Bins] | None
) -> dict[int, list[float]]:
    """The cuts between the bins, for each binned position in the state. All files share them."""
    if bins is None:
        return {}
    names = files[0].names("state")
    if not isinstance(bins, Mapping):
        return {i: _cuts(files, i, bins) for i in range(len(names))}
    positions = {simplify(name): i for i, name in enumerate(names)}
    if unknown := [name for name in bins if simplify(name) not in positions]:
        raise InputError(
            f"--bins names {first_few(unknown)}, but the state's columns are {first_few(names)}."
        )
    chosen = {positions[simplify(name)]: value for name, value in bins.items()}
    return {i: _cuts(files, i, value) for i, value in chosen.items()}


def interval_sql(value: str, cuts: Sequence[float]) -> str:
    """SQL for the label, such as `[0, 2.5)`, of the bin that a number is in."""
    edges = [-math.inf, *cuts, math.inf]

    def search(low: int, high: int) -> str:
        if high == low + 1:
            return f"'{bin_label(edges[low], edges[high])}'"
        middle = (low + high) // 2
        return f"""CASE WHEN {value} < '{edges[middle]!r}'::DOUBLE
            THEN {search(low, middle)} ELSE {search(middle, high)} END"""

    return f"CASE WHEN {value} IS NOT NULL THEN {search(0, len(edges) - 1)} END"


def _cuts(files: Sequence[ColumnRoles], position: int, bins: Bins) -> list[float]:
    if isinstance(bins, Integral) and int(bins) > 0:
        check_limit(int(bins), MAX_BINS, "bins in a column", "Use fewer.")
        return _even_cuts(files, position, int(bins))
    try:
        cuts = [float(cut) for cut in bins]  # type: ignore[union-attr]
    except (TypeError, ValueError):
        cuts = []
    rising = all(low < high for low, high in pairwise([-math.inf, *cuts, math.inf]))
    if isinstance(bins, str) or not cuts or not rising:
        raise InputError(f"--bins takes a number of bins, or rising cut points; got {bins!r}.")
    check_limit(len(cuts) + 1, MAX_BINS, "bins in a column", "Use fewer.")
    return cuts


def _even_cuts(files: Sequence[ColumnRoles], position: int, n_bins: int) -> list[float]:
    seen: list[float] = []
    for roles in files:
        table = roles.table
        columns = [
            roles.columns[r][position] for r in ("state", "next_state") if r in roles.columns
        ]
        values = [cells.number(table, column) for column in columns]
        ends = (
            f"{end}({v}) FILTER ({cells.in_range(v)})" for v in values for end in ("min", "max")
        )
        found = table.first(f"SELECT {', '.join(ends)}")
        seen += [value for value in found if value is not None]
    if not seen or min(seen) == max(seen):
        return []
    # Cuts are rounded to a thousandth of a bin, so that labels are short and exact.
    digits = 3 - math.floor(math.log10((max(seen) - min(seen)) / n_bins))
    inner = np.linspace(min(seen), max(seen), n_bins + 1)[1:-1].tolist()
    return sorted({round(cut, digits) for cut in inner})
