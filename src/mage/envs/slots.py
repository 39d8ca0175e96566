"""Slots: the `...` that stands for free text in a legal action, as in `move ... to ...`.

Dots straight after a word, as in `Wait...`, are punctuation. So is the single character `…`, anywhere.
"""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from mage.envs.protocol import SLOT

_DOTS = re.compile(r"\.{3,}")
_OPENERS = {")": "(", "]": "[", "}": "{"}
_QUOTED_OR_BRACKET = re.compile(r""""(?:\\.|[^"\\])*+"?|(?<!\w)'(?:\\.|[^'\\])*+'?|[()\[\]{}]""", re.DOTALL)


def _ends_a_word(character: str) -> bool:
    # Scripts without case, such as Chinese, may have no spaces to set a slot apart.
    return character.islower() or character.isupper() or character.isdigit() or character in ("?", "!")


@lru_cache(maxsize=16384)
def fixed_parts(action: str) -> tuple[str, ...]:
    """The text before, between and after an action's slots. With no slot, that is the action alone."""
    parts, start = [], 0
    for dots in _DOTS.finditer(action):
        if not _ends_a_word(action[: dots.start()][-1:]):
            parts.append(action[start : dots.start()])
            start = dots.start() + len(SLOT)
    return (*parts, action[start:])


def has_slot(action: str) -> bool:
    return len(fixed_parts(action)) > 1


def fill(action: str, write: Callable[[], str]) -> str:
    """The action with `write()` in each slot."""
    first, *rest = fixed_parts(action)
    return first + "".join(write() + part for part in rest)


def read_parts(text: str, parts: Sequence[str]) -> tuple[int, int]:
    """How many of the fixed parts `text` holds in order, from its start, and where the last of those ends."""
    if not text.startswith(parts[0]):
        return 0, 0
    end = len(parts[0])
    for index, part in enumerate(parts[1:], 1):
        start = text.rfind(part, end) if index == len(parts) - 1 else text.find(part, end)
        if start < 0:
            return index, end
        end = start + len(part)
    return len(parts), end


def fits(text: str, action: str) -> bool:
    """Whether `text` is the action, with anything in its slots."""
    parts = fixed_parts(action)
    return read_parts(text, parts) == (len(parts), len(text))


def bracket_end(text: str, closer: str) -> int | None:
    """Where the first bracket of this kind is closed. Brackets within quotes do not count."""
    depth = 0
    for found in _QUOTED_OR_BRACKET.finditer(text):
        depth += (found[0] == _OPENERS[closer]) - (found[0] == closer)
        if found[0] == closer and depth == 0:
            return found.end()
    return None


def closing_bracket(action: str) -> str | None:
    """The bracket that shows where a written action ends, as in `search[...]` but not in `move[...] to[...]`."""
    last = action[-1:]
    return last if last in _OPENERS and bracket_end(action, last) == len(action) else None
