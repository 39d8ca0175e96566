"""Read levels from XSB/SOK files."""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import dropwhile
from pathlib import Path
from textwrap import dedent

from mage.config.files import read_text, visible_files
from mage.core.errors import InputError
from mage.envs.builtin.sokoban.boards import FOREIGN, SPELLINGS, Line, boards, is_row
from mage.envs.builtin.sokoban.level import Level, around, cells, flood

log = logging.getLogger(__name__)

MAX_BYTES = 4 * 1024 * 1024
MAX_SIDE = 100
MAX_NESTING = 10
SUFFIXES = (".xsb", ".sok", ".txt")

_TOO_LARGE = f"is larger than the limit of {MAX_SIDE} by {MAX_SIDE}"
_RUN = re.compile(r"([0-9]+)([^0-9()])")
_GROUP = re.compile(r"([0-9]*)\(([^()]*)\)")
_TAB_WIDTHS = (2, 4, 8)
_NOTICES = 5


class _BrokenLevelError(Exception):
    def __init__(self, line: Line, problem: str) -> None:
        self.line, self.problem = line, problem


def _expand(line: Line) -> list[Line]:
    """The rows that a line stands for, with run lengths written out."""
    text = line.text.translate(SPELLINGS)
    if foreign := FOREIGN.search(text):
        raise _BrokenLevelError(line, f"has the unknown symbol {foreign[0]!r}. Use # @ + $ * . and space")
    room = 2 * MAX_SIDE * MAX_SIDE

    def repeat(run: re.Match[str]) -> str:
        nonlocal room
        count = int(run[1] or 1)
        room -= (count - 1) * len(run[2])
        if room < 0:
            raise _BrokenLevelError(line, _TOO_LARGE)
        return run[2] * count

    if len(text) > room or re.search(r"[0-9]{7}", text):
        raise _BrokenLevelError(line, _TOO_LARGE)
    text = _RUN.sub(repeat, text)
    for _ in range(MAX_NESTING if "(" in text else 0):
        text = _GROUP.sub(repeat, text)
    if re.search(r"[0-9()]", text):
        problem = f"has a count with nothing to repeat, or brackets that are unmatched or over {MAX_NESTING} deep"
        raise _BrokenLevelError(line, problem)
    return [Line(line.number, row.rstrip()) for row in text.rstrip("| ").split("|")]


def _rows(board: list[Line]) -> list[Line]:
    rows: list[Line] = []
    for line in board:
        rows += _expand(line)
        if len(rows) > MAX_SIDE:
            raise _BrokenLevelError(line, _TOO_LARGE)
    if max(len(row.text) for row in rows) > MAX_SIDE:
        raise _BrokenLevelError(board[0], _TOO_LARGE)
    indent = min((len(row.text) - len(row.text.lstrip()) for row in rows if row.text), default=0)
    return [Line(row.number, row.text[indent:]) for row in rows]


def _build(board: list[Line]) -> Level:
    rows = _rows(board)
    width, height = max(1, *(len(row.text) for row in rows)), len(rows)
    backwards = "".join(row.text.ljust(width) for row in rows)[::-1]

    def where(symbols: str) -> int:
        return int(backwards.translate({ord(each): "01"[each in symbols] for each in "#@+$*. "}), 2)

    def row_of(mask: int) -> Line:
        return rows[(next(cells(mask)).bit_length() - 1) // width]

    player, boxes, goals, free = where("@+"), where("$*"), where(".*+"), where("@+$*. ")
    interior = sum(((1 << max(0, width - 2)) - 1) << row * width + 1 for row in range(1, height - 1))
    if not player:
        raise _BrokenLevelError(rows[0], "has no player. Add one @, and leave no blank line inside a level")
    if others := player & player - 1:
        raise _BrokenLevelError(row_of(others), "has a second player. Keep one @ or +")
    floor = flood(player & interior, free & interior, width)
    if gap := (player | around(floor, width)) & free & ~interior:
        raise _BrokenLevelError(row_of(gap), "is open to the outside. Close it with walls (#)")
    if not boxes or boxes.bit_count() != goals.bit_count():
        counts = f"boxes: {boxes.bit_count()}, goals: {goals.bit_count()}"
        raise _BrokenLevelError(rows[0], f"needs as many boxes as goals, and at least one ({counts})")
    if stray := (boxes ^ goals) & ~floor:
        raise _BrokenLevelError(row_of(stray), "has a box or goal that is walled off from the player")
    if boxes == goals:
        raise _BrokenLevelError(rows[0], "is already solved. Move a box off its goal")
    return Level(width, height, floor, goals & floor, boxes & floor, player)


def _with_spaces(board: list[Line], tab_width: int) -> list[Line]:
    indents = (line.text.removesuffix(line.text.lstrip()) for line in board)
    return [
        Line(line.number, indent.expandtabs(tab_width) + line.text.lstrip())
        for line, indent in zip(board, indents, strict=True)
    ]


def _level(board: list[Line]) -> Level:
    """A tab has no agreed width, so an indent with tabs is read only if it gives one level, whatever the width."""
    if not any("\t" in line.text for line in board):
        return _build(board)
    readings = {}
    for width in _TAB_WIDTHS:
        with suppress(_BrokenLevelError):
            level = _build(_with_spaces(board, width))
            readings[level.digest] = level
    if len(readings) == 1:
        return readings.popitem()[1]
    texts = dedent("\n".join(line.text for line in board)).split("\n")
    return _build([line._replace(text=text) for line, text in zip(board, texts, strict=True)])  # names the fault


def _first_level(board: list[Line]) -> tuple[Level, list[Line]]:
    """A level, and any lines of further ones that follow it with no blank line between."""
    try:
        return _level(board), []
    except _BrokenLevelError:
        players = [index for index, line in enumerate(board[: 2 * MAX_SIDE]) if re.search("[@+pP]", line.text)]
        for end in range(players[0] + 1, players[-1] + 1) if players else ():
            with suppress(_BrokenLevelError):
                return _level(board[:end]), list(dropwhile(lambda line: not is_row(line.text), board[end:]))
        raise


def _read(path: Path) -> Iterator[Level | str]:
    """Each of a file's levels in order, or what is wrong with it."""
    number = 0
    for board in boards(read_text(path, MAX_BYTES, fallback="latin-1")):
        while board:
            number += 1
            try:
                level, board = _first_level(board)
            except _BrokenLevelError as error:
                name = f"level {number} (lines {board[0].number} to {board[-1].number})"
                yield f"{path}, line {error.line.number}: {name} {error.problem}."
                break
            yield level


def _level_files(folder: Path) -> list[Path]:
    return [file for file in visible_files(folder, "**/*") if file.suffix.lower() in SUFFIXES and file.is_file()]


def _report(problems: list[str], usable: int) -> None:
    more = len(problems) - _NOTICES
    listed = "\n".join([*problems[:_NOTICES], *[f"There are {more:,} more."] * (more > 0)])
    if not usable:
        raise InputError(listed)
    log.warning(f"{listed}\nSkipped {len(problems):,}. Only the other {usable:,} are played, and counted by --task.")


def read_levels(path: Path) -> dict[Path, list[Level]]:
    """The levels of a file, or of each level file under a folder. Unusable ones are skipped, with a notice."""
    path = path.expanduser()
    levels: dict[Path, list[Level]] = {}
    problems: list[str] = []
    for file in _level_files(path) if path.is_dir() else [path]:
        try:
            found = list(_read(file))
        except InputError as error:
            found = [str(error)]
        levels[file] = [each for each in found if isinstance(each, Level)]
        problems += [each for each in found if isinstance(each, str)]
    usable = sum(map(len, levels.values()))
    if problems:
        _report(problems, usable)
    if not usable:
        raise InputError(
            f"{path} holds no Sokoban level. env.levels takes an XSB/SOK file, with rows such as #@$.#, "
            f"or a folder of {', '.join(SUFFIXES)} files. "
            "Boxoban's are at github.com/google-deepmind/boxoban-levels."
        )
    return levels
