"""A way to spell calls. Chat templates differ in punctuation, and agree on the order: the name, then arguments."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from mage.envs.tools.tool import NAME, Schema, Tool, ToolCall, as_json

TOOL_NAME = "\0"
"""Stands for the tool's name."""


class Frame(NamedTuple):
    before: str
    """What follows the parameter's name."""
    after: str = ""


def text_schema(schema: Schema) -> Schema | None:
    """If a parameter takes only strings, and perhaps null: the schema of those strings."""
    options = [option for option in schema.get("anyOf", [schema]) if option != {"type": "null"}]
    if len(options) != 1 or not isinstance(only := options[0], dict):
        return None
    listed = [only["const"]] if "const" in only else only.get("enum")
    is_text = (
        all(isinstance(value, str) for value in listed)
        if listed
        else only.get("type") in ("string", ["string", "null"])
    )
    return only if is_text else None


@lru_cache(maxsize=256)
def _loosely(piece: str) -> re.Pattern[str]:
    """Matches a piece of punctuation with any white space in it."""
    marks = (re.escape(mark) for mark in re.findall(r"\w+|\S", piece))
    pattern = r"\s*+".join(marks).replace(TOOL_NAME, f"(?P<name>{NAME})", 1)
    return re.compile(pattern.replace(TOOL_NAME, "(?P=name)"))


def _refuse(constant: str) -> None:
    raise ValueError(constant)


_JSON = json.JSONDecoder(parse_constant=_refuse, strict=False)
_SPACE, _KEY = re.compile(r"\s*"), re.compile(NAME)


class _Reader:
    """Raises ValueError where the text is not what it is asked for."""

    def __init__(self, text: str, position: int) -> None:
        self.text, self.position = text, position

    def skip_space(self) -> None:
        self.position = _SPACE.match(self.text, self.position).end()  # type: ignore[union-attr]

    def accept(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        self.skip_space()
        if found := pattern.match(self.text, self.position):
            self.position = found.end()
        return found

    def expect(self, pattern: re.Pattern[str]) -> re.Match[str]:
        if not (found := self.accept(pattern)):
            raise ValueError(pattern)
        return found

    def json_value(self, frame: Frame) -> Any:
        self.expect(_loosely(frame.before))
        self.skip_space()
        value, self.position = _JSON.raw_decode(self.text, self.position)
        json.dumps(value, allow_nan=False)  # 1e999 is read as infinity
        self.expect(_loosely(frame.after))
        return value

    def bare_text(self, frame: Frame) -> str:
        self.expect(_loosely(frame.before))
        closer = frame.after.strip()
        end = self.text.index(closer, self.position)
        padded, self.position = self.text[self.position : end], end + len(closer)
        leading, trailing = frame.before[len(frame.before.rstrip()) :], frame.after.partition(closer)[0]
        return padded.removeprefix(leading).removesuffix(trailing)


class Syntax(NamedTuple):
    """A call is `opening`, then each parameter's name and framed value with `between` them, then `closing`."""

    empty: str
    """A whole call with no arguments."""
    opening: str
    between: str
    closing: str
    value: Frame
    """Around JSON."""
    text: Frame | None = None
    """Around a string that is written bare. None if strings are JSON too."""

    def _argument(self, name: str, value: Any) -> str:
        if self.text and isinstance(value, str):
            return name + self.text.before + value + self.text.after
        return name + self.value.before + as_json(value) + self.value.after

    def write(self, call: ToolCall) -> str:
        if not call.arguments:
            return self.empty.replace(TOOL_NAME, call.name)
        arguments = self.between.join(self._argument(*pair) for pair in call.arguments.items())
        return self.opening.replace(TOOL_NAME, call.name) + arguments + self.closing

    def _value(self, reader: _Reader, schema: Schema) -> Any:
        """Where strings are bare, only the schema tells 7 from "7"."""
        if not self.text:
            return reader.json_value(self.value)
        ways = [(reader.json_value, self.value), (reader.bare_text, self.text)]
        (read, frame), (otherwise, other_frame) = reversed(ways) if text_schema(schema) else ways
        start = reader.position
        try:
            return read(frame)
        except ValueError:
            reader.position = start
            return otherwise(other_frame)

    def _call(self, reader: _Reader, tools: Sequence[Tool]) -> ToolCall:
        if found := reader.accept(_loosely(self.empty)):
            return ToolCall(found["name"], {})
        call = ToolCall(reader.expect(_loosely(self.opening))["name"], {})
        parameters = next((tool.parameters for tool in tools if tool.name == call.name), {})
        while not (call.arguments and reader.accept(_loosely(self.closing))):
            if call.arguments:
                reader.expect(_loosely(self.between))
            if (name := reader.expect(_KEY)[0]) in call.arguments:
                raise ValueError(name)
            call.arguments[name] = self._value(reader, parameters.get(name, {}))
        return call

    def calls(self, text: str, tools: Sequence[Tool]) -> Iterator[tuple[ToolCall, slice]]:
        """Each well-formed call in a text, and where it is."""
        beginnings, position = [_loosely(self.empty), _loosely(self.opening)], 0
        for start in sorted({found.start() for pattern in beginnings for found in pattern.finditer(text)}):
            if start < position:
                continue
            try:
                call = self._call(reader := _Reader(text, start), tools)
            except (ValueError, RecursionError):
                continue
            position = reader.position
            yield call, slice(start, position)


PLAIN = Syntax(f"{TOOL_NAME}()", f"{TOOL_NAME}(", ", ", ")", Frame("="))
"""As in `open(door="red")`. Episodes, transcripts and people get every call in this."""
