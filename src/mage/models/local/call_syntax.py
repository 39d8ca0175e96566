"""Learn how a chat template spells a call, by having it write a few."""

import re
from collections.abc import Callable

from mage.envs.tools.syntax import TOOL_NAME, Frame, Syntax
from mage.envs.tools.tool import Tool, ToolCall

_KEYS, _NUMBERS, _TEXTS = ("probe_first", "probe_second"), (718281, 314159), ("probeone", "probetwo")
PROBE = Tool(
    "probe_tool",
    "Probe of a tool.",
    {"properties": {key: {"type": "string", "description": "Probe of a parameter."} for key in _KEYS}},
)


def shared_start(one: str, other: str) -> str:
    """What two texts begin with, less any tag that they only begin to share."""
    differences = (index for index, (mine, theirs) in enumerate(zip(one, other, strict=False)) if mine != theirs)
    shared = one[: next(differences, len(other))]
    return shared if shared in (one, other) else re.sub(r"<[^<>]*\Z", "", shared)


def _pieces(spell: Callable[[ToolCall], str], values: tuple[object, object]) -> list[str]:
    """The five texts around two names and two values."""
    written = spell(ToolCall(PROBE.name, dict(zip(_KEYS, values, strict=True))))
    marks = (_KEYS[0], values[0], _KEYS[1], values[1])
    return re.split("|".join(map(str, marks)), written.replace(PROBE.name, TOOL_NAME))


def learn_syntax(spell: Callable[[ToolCall], str]) -> Syntax | None:
    """None unless the syntax reads back what the template writes."""
    numbers, texts = _pieces(spell, _NUMBERS), _pieces(spell, _TEXTS)
    if len(numbers) != 5 or len(texts) != 5 or TOOL_NAME not in numbers[0]:
        return None
    opening, before, between, _, closing = numbers
    after = shared_start(between, closing)
    between, closing = between.removeprefix(after), closing.removeprefix(after)
    text = Frame(texts[1], texts[2].removesuffix(between))
    is_json = text == Frame(f'{before}"', f'"{after}')
    empty = spell(ToolCall(PROBE.name, {})).replace(PROBE.name, TOOL_NAME)
    if TOOL_NAME not in empty or not text.after.strip():
        return None
    syntax = Syntax(empty, opening, between, closing, Frame(before, after), None if is_json else text)
    mixed = ToolCall(PROBE.name, {_KEYS[0]: _TEXTS[0], "probe_third": _NUMBERS[0]})
    return syntax if [call for call, _ in syntax.calls(spell(mixed), [PROBE])] == [mixed] else None
