"""Find the boards in a level file, among its titles, banners and comments."""

import re
from collections.abc import Iterator
from typing import NamedTuple

SPELLINGS = str.maketrans("pPbB-_\xa0", "@+$*   ")
FOREIGN = re.compile(r"[^#@+$*. 0-9()|]")

_WORD = re.compile(r"[^\W\d_]{2}")
_NUMBERED_TITLE = re.compile(r"\s*#+\s+\d+\s+#+")
_STARTS_WITH_WALL = re.compile(r"[\s0-9()]*#")
_PIECE_BETWEEN_WALLS = re.compile(r"#[-_ .*\t]*[@+$][-_ .*@+$\t]*#")
_COMMENT_END = re.compile(r"comment[-_ ]?end\b.*", re.IGNORECASE)


class Line(NamedTuple):
    number: int
    text: str


def _without_comments(text: str) -> list[str]:
    lines = [line.partition(";")[0].rstrip() for line in text.split("\n")]
    opened = None
    for index, line in enumerate(lines):
        if _COMMENT_END.fullmatch(line.strip()) and opened is not None:
            lines[opened:index], opened = [""] * (index - opened), None
        elif line.strip().lower() == "comment:":
            opened = index
    return lines


def _symbols(line: str) -> str:
    return line.translate(SPELLINGS).replace("\t", " ").rstrip()


def is_row(line: str) -> bool:
    row = _symbols(line)
    return "#" in row and not (FOREIGN.search(row) or row[-1].isdigit() or _NUMBERED_TITLE.fullmatch(line))


def _is_inner_row(line: str) -> bool:
    """Between two rows: one with no wall of its own, or a mistyped one, which is reported rather than skipped."""
    row = _symbols(line)
    if not FOREIGN.search(row):
        return "*" in row
    starts, ends = bool(_STARTS_WITH_WALL.match(row)), row.endswith("#")
    looks_like_row = (starts and ends) or ((starts or ends) and bool(re.search(r"[@+$]", row)))
    return looks_like_row and not _WORD.search(line)


def _is_decoration(board: list[Line]) -> bool:
    """A ruled line or a banner's frame holds no piece."""
    return not any(re.search(r"[@+$*.(]", _symbols(line.text)) for line in board)


def boards(text: str) -> Iterator[list[Line]]:
    """Each run of lines that is meant as a level."""
    lines = [*_without_comments(text), ""]
    rows = [*map(is_row, lines), False]
    board: list[Line] = []
    for index, line in enumerate(lines):
        if rows[index] or (board and rows[index + 1] and _is_inner_row(line)) or _PIECE_BETWEEN_WALLS.search(line):
            board.append(Line(index + 1, line))
        elif board:
            if not _is_decoration(board):
                yield board
            board = []
