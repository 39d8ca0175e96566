"""Best-first search over pushes."""

from collections.abc import Iterator
from functools import lru_cache
from heapq import heappop, heappush
from itertools import pairwise
from math import inf

from mage.envs.builtin.sokoban.level import Level, around, cells, flood, shift

MAX_POSITIONS = 100_000
"""The search gives up once it has stored this many."""

Position = tuple[int, int]
"""The boxes and the player."""


@lru_cache(maxsize=256)
def _push_distances(floor: int, goals: int, width: int) -> dict[int, int]:
    """The fewest pushes from each cell to a goal. A box on a cell that is missing here is lost."""
    distances: dict[int, int] = {}
    frontier, seen, pushes = goals, goals, 0
    while frontier:
        distances.update(dict.fromkeys(cells(frontier), pushes))
        pulled = 0
        for offset in (-width, width, -1, 1):
            pulled |= shift(frontier, offset) & floor & shift(floor, -offset)
        frontier, seen, pushes = pulled & ~seen, seen | pulled, pushes + 1
    return distances


def _rings(start: int, free: int, width: int) -> Iterator[int]:
    """The cells at 0, 1, 2... moves from `start`."""
    while start:
        yield start
        free &= ~start
        start = around(start, width) & free


def _frozen(box: int, boxes: int, level: Level) -> bool:
    """Whether the box completes a square of boxes and walls that holds a box off its goal."""
    free = level.floor & ~boxes
    for across in (box | box << 1, box | box >> 1):
        for square in (across | across << level.width, across | across >> level.width):
            if not square & free and square & boxes & ~level.goals:
                return True
    return False


def _pushes(level: Level, boxes: int, player: int, live: int) -> Iterator[tuple[int, int, int]]:
    """Each push that the player can walk to: the moves it takes, and the box's cell before and after."""
    free = level.floor & ~boxes
    stands = [
        (offset, shift(boxes & shift(free & live, -offset), -offset)) for offset in (-level.width, level.width, -1, 1)
    ]
    anywhere = stands[0][1] | stands[1][1] | stands[2][1] | stands[3][1]
    for moves, ring in enumerate(_rings(player, free, level.width), 1):
        if ring & anywhere:
            for offset, behind in stands:
                if ring & behind:
                    for cell in cells(ring & behind):
                        yield moves, shift(cell, offset), shift(cell, 2 * offset)


def _spell(level: Level, path: list[Position]) -> tuple[str, ...]:
    """The moves that lead through a series of positions one push apart."""
    names = {offset: move for move, offset in level.offsets.items()}
    moves: list[str] = []
    for (boxes, player), (next_boxes, next_player) in pairwise(path):
        push = (next_boxes & ~boxes).bit_length() - next_player.bit_length()
        # Rings around the cell to push from: each step goes one ring inwards.
        rings = list(_rings(shift(next_player, -push), level.floor & ~boxes, level.width))
        distance = next(index for index, ring in enumerate(rings) if ring & player)
        for ring in reversed(rings[:distance]):
            step = next(offset for offset in names if shift(player, offset) & ring)
            moves.append(names[step])
            player = shift(player, step)
        moves.append(names[push])
    return tuple(moves)


@lru_cache(maxsize=65_536)
def solve(level: Level, within: int | None, max_positions: int = MAX_POSITIONS) -> tuple[str, ...] | None:
    """A shortest solution of at most `within` moves; with None, any solution, found much faster.

    None means that there is no such solution, or that the search gave up.
    """
    distances = _push_distances(level.floor, level.goals, level.width)
    live = sum(distances)
    if level.boxes & ~live:
        return None
    greedy, limit = within is None, inf if within is None else within
    start = level.boxes, level.player
    parents: dict[Position, Position] = {}
    costs, expanded = {start: 0}, set()
    queue = [(0, 0, sum(distances[box] for box in cells(level.boxes)), start)]
    while queue and len(costs) < max_positions:
        _, cost, left, position = heappop(queue)
        boxes, player = position
        if boxes == level.goals:
            path = [position]
            while path[-1] != start:
                path.append(parents[path[-1]])
            return _spell(level, path[::-1])
        # If length does not matter, neither does where the player stands within its region.
        key = (boxes, flood(player, level.floor & ~boxes, level.width)) if greedy else position
        if key in expanded:
            continue
        expanded.add(key)
        for moves, box, pushed in _pushes(level, boxes, player, live):
            child, spent = (boxes ^ box | pushed, box), cost + moves
            estimate = left - distances[box] + distances[pushed]
            better = child not in costs or (not greedy and spent < costs[child])
            if better and spent + estimate <= limit and not _frozen(pushed, child[0], level):
                costs[child], parents[child] = spent, position
                misplaced = (child[0] & ~level.goals).bit_count()
                priority = spent + (10 * (estimate + misplaced) if greedy else estimate)
                heappush(queue, (priority, spent, estimate, child))
    return None
