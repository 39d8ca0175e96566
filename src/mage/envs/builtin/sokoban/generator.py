"""Rooms made by reverse play: boxes start on their goals and are pulled away, so every room is solvable."""

from functools import lru_cache
from random import Random
from typing import NamedTuple

from mage.core.errors import InputError
from mage.core.keys import derive
from mage.envs.builtin.sokoban.level import Level, around, cells, flood, shift
from mage.envs.builtin.sokoban.solver import solve
from mage.envs.protocol import Split

# Bounds on the work for one room, so that impossible options are refused within seconds.
MAX_ATTEMPTS = 20_000
MAX_SEARCHES = 300
MAX_POSITIONS = 4000
_SHARES: tuple[Split, ...] = ("test", "validation", "train", "train", "train", "train", "train", "train")


class Shape(NamedTuple):
    size: int
    boxes: int
    min_moves: int
    max_moves: int


def _pick(mask: int, rng: Random) -> int:
    return rng.choice(list(cells(mask)))


def _carve(size: int, rng: Random) -> int:
    """A connected floor that covers 60 to 95% of the room."""
    interior = sum(((1 << size - 2) - 1) << row * size + 1 for row in range(1, size - 1))
    floor = _pick(interior, rng)
    for _ in range(round(interior.bit_count() * rng.uniform(0.6, 0.95)) - 1):
        floor |= _pick(around(floor, size) & interior & ~floor, rng)
    return floor


def _split_of(floor: int, goals: int) -> Split:
    """The same for a room wherever it lies inside its walls."""
    corner = floor & -floor
    return _SHARES[derive(0, f"{floor // corner:x} {goals // corner:x}") % len(_SHARES)]


def _pull_apart(level: Level, pulls: int, rng: Random) -> Level:
    boxes, player, offsets = level.boxes, level.player, level.offsets.values()
    for _ in range(pulls):
        free = level.floor & ~boxes
        region = flood(player, free, level.width)
        options = [
            (cell, offset) for offset in offsets for cell in cells(shift(boxes, offset) & region & shift(free, -offset))
        ]
        if not options:
            break
        cell, offset = rng.choice(options)
        boxes, player = boxes ^ shift(cell, -offset) | cell, shift(cell, offset)
    return level._replace(boxes=boxes, player=_pick(flood(player, level.floor & ~boxes, level.width), rng))


@lru_cache(maxsize=32_768)
def generate(shape: Shape, split: Split, number: int) -> Level:
    """A split's room. Its walls and goals alone decide which split may hold it, so no room is in two."""
    rng = Random(derive(number, "sokoban", split))
    searches = 0
    for attempt in range(MAX_ATTEMPTS):
        if attempt % 16 == 0:
            floor = _carve(shape.size, rng)
            spots = list(cells(floor))
        if len(spots) < shape.boxes + 2:
            continue
        player, *targets = rng.sample(spots, shape.boxes + 1)
        goals = sum(targets)
        if _split_of(floor, goals) != split:
            continue
        solved = Level(shape.size, shape.size, floor, goals, goals, player)
        level = _pull_apart(solved, rng.randint(shape.boxes, max(shape.boxes, shape.max_moves // 2)), rng)
        if level.placed:
            continue
        if len(solve(level, shape.max_moves, MAX_POSITIONS) or ()) >= shape.min_moves:
            return level
        if (searches := searches + 1) == MAX_SEARCHES:
            break
    raise InputError(
        f"Found no room of env.size={shape.size} with env.boxes={shape.boxes} that takes "
        f"{shape.min_moves} to {shape.max_moves} moves. "
        "Use fewer boxes, another size, or a wider range from env.min_moves to env.max_moves."
    )
