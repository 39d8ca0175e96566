"""A Sokoban position and the rules of moving. A set of cells is an integer, with one bit for each cell."""

from collections.abc import Iterator
from hashlib import sha256
from typing import NamedTuple

MOVES = ("up", "down", "left", "right")


def cells(mask: int) -> Iterator[int]:
    """Each cell of a set, as a set of its own."""
    while mask:
        cell = mask & -mask
        yield cell
        mask ^= cell


def shift(mask: int, offset: int) -> int:
    return mask << offset if offset > 0 else mask >> -offset


def around(mask: int, width: int) -> int:
    return mask << 1 | mask >> 1 | mask << width | mask >> width


def flood(start: int, free: int, width: int) -> int:
    """The cells that can be walked to from `start`."""
    while (grown := start | around(start, width) & free) != start:
        start = grown
    return start


class Level(NamedTuple):
    """Bit `row * width + column` is a cell. No floor lies on the edge, so a shift never wraps round."""

    width: int
    height: int
    floor: int
    goals: int
    boxes: int
    player: int

    @property
    def offsets(self) -> dict[str, int]:
        return dict(zip(MOVES, (-self.width, self.width, -1, 1), strict=True))

    @property
    def solved(self) -> bool:
        return self.boxes == self.goals

    @property
    def placed(self) -> int:
        return (self.boxes & self.goals).bit_count()

    @property
    def digest(self) -> str:
        """Names the content, however thick the walls around it are drawn."""
        rows = self.grid().split()
        left = min(len(row) - len(row.lstrip("#")) for row in rows)
        cropped = "\n".join(row[left:].rstrip("#") for row in rows).strip("\n")
        return sha256(cropped.encode()).hexdigest()[:16]

    def after(self, move: str) -> "Level":
        """The position after a move. A blocked move changes nothing."""
        offset = self.offsets[move]
        ahead = shift(self.player, offset) & self.floor
        if not ahead & self.boxes:
            return self._replace(player=ahead) if ahead else self
        beyond = shift(ahead, offset) & self.floor & ~self.boxes
        return self._replace(player=ahead, boxes=self.boxes ^ ahead | beyond) if beyond else self

    def grid(self) -> str:
        """The position in XSB notation, with `-` for floor."""
        size = self.width * self.height
        symbols = list(f"{self.floor:0{size}b}"[::-1].replace("0", "#").replace("1", "-"))
        for mask, plain, on_goal in ((self.goals, ".", "."), (self.boxes, "$", "*"), (self.player, "@", "+")):
            for cell in cells(mask):
                symbols[cell.bit_length() - 1] = on_goal if cell & self.goals else plain
        return "\n".join("".join(symbols[start : start + self.width]) for start in range(0, size, self.width))

    def compass(self) -> str:
        """The boxes and goals as steps from the player, and the walls beside it, but no other walls."""
        walls = (not shift(self.player, offset) & self.floor for offset in self.offsets.values())
        sides = "".join(side for side, wall in zip("nswe", walls, strict=True) if wall)
        return f"box {self._bearings(self.boxes)} goal {self._bearings(self.goals)} wall {sides or 'none'}"

    def _bearings(self, mask: int) -> str:
        row, column = divmod(self.player.bit_length() - 1, self.width)
        places = (divmod(cell.bit_length() - 1, self.width) for cell in cells(mask))
        paths = ("n" * (row - y) + "s" * (y - row) + "w" * (column - x) + "e" * (x - column) for y, x in places)
        return " ".join(path or "here" for path in paths)
