"""Moves on a square of cells, numbered row by row from the top left."""

DIRECTIONS = ("up", "right", "down", "left")
OFFSETS = ((-1, 0), (0, 1), (1, 0), (0, -1))


def move(cell: int, direction: int, size: int) -> int:
    """The neighbour of `cell` in `direction`, or `cell` itself at a wall."""
    row, column = divmod(cell, size)
    down, right = OFFSETS[direction]
    inside = 0 <= row + down < size and 0 <= column + right < size
    return cell + down * size + right if inside else cell
