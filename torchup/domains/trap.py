"""The Trap maze of Dearden, Friedman and Andre, reconstructed from its description."""

from torchup.data.scalars import check_between
from torchup.domains.compass import DIRECTIONS, move
from torchup.domains.domain import Domain
from torchup.domains.rules import Branch, from_rule

_SIZE = 3
_CELLS = _SIZE * _SIZE
_START, _FLAG, _TRAP, _GOAL = 0, 1, 5, 8


def trap(*, slip: float = 0.1) -> Domain:
    """Carry the flag from F to G, for 1, without landing on T, which costs 10.

        S F .
        . . T
        . . G

    The state is the cell, plus 9 while carrying the flag. A move goes to either side instead
    with probability `slip`.
    """
    check_between("slip", slip, 0, 1)

    def branches(state: int, action: int) -> list[Branch]:
        turns = ((0, 1 - slip), (1, slip / 2), (-1, slip / 2))
        return [Branch(chance, *_land(state, (action + turn) % 4)) for turn, chance in turns]

    return from_rule(
        branches,
        name="trap",
        n_states=2 * _CELLS,
        action_names=DIRECTIONS,
        start=[_START],
        gamma=0.95,
    )


def _land(state: int, direction: int) -> tuple[int, float, bool]:
    carrying, cell = divmod(state, _CELLS)
    cell = move(cell, direction, _SIZE)
    if carrying and cell == _GOAL:
        return _START, 1.0, False
    flag = _CELLS if carrying or cell == _FLAG else 0
    return cell + flag, -10.0 if cell == _TRAP else 0.0, False
