"""What follows from a list of moves. Cells are 0 to 8 by rows, and X moves first."""

from collections.abc import Sequence
from functools import cache

CELLS = range(9)
_LINES = [frozenset(map(int, line)) for line in ("012", "345", "678", "036", "147", "258", "048", "246")]

Cells = frozenset[int]


def sides(history: Sequence[int]) -> tuple[Cells, Cells]:
    """The cells of the player to move, and the other's."""
    return frozenset(history[-2::-2]), frozenset(history[::-2])


@cache
def completing(mine: Cells, theirs: Cells) -> Cells:
    """The free cells that would give `mine` a line."""
    return frozenset(cell for line in _LINES if len(line - mine) == 1 for cell in line - mine - theirs)


@cache
def _value(mine: Cells, theirs: Cells) -> int:
    if any(line <= theirs for line in _LINES):
        return -1
    return max((-_value(theirs, mine | {cell}) for cell in set(CELLS) - mine - theirs), default=0)


def best_cell(history: Sequence[int]) -> int:
    """By minimax."""
    mine, theirs = sides(history)
    return min((cell for cell in CELLS if cell not in history), key=lambda cell: _value(theirs, mine | {cell}))
