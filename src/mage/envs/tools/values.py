"""The calls that a schema allows: all of them if they are few, or one at random."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from random import Random
from typing import Any

from mage.envs.protocol import SLOT
from mage.envs.tools.calls import write_call
from mage.envs.tools.syntax import text_schema
from mage.envs.tools.tool import Schema, Tool, ToolCall

MOST_LISTED = 64
_LEFT_OUT = object()
_SPAN, _DEEPEST, _TRIES = 10, 6, 8


def _options(schema: Schema) -> Sequence[Any]:
    """The schemas of a union's members."""
    if isinstance(kinds := schema.get("type"), list):
        return [{**schema, "type": kind} for kind in kinds]
    return [option for option in schema.get("anyOf") or schema.get("oneOf") or () if isinstance(option, dict)]


def _bounds(schema: Schema) -> tuple[float | None, float | None]:
    return schema.get("minimum", schema.get("exclusiveMinimum")), schema.get("maximum", schema.get("exclusiveMaximum"))


def _every_value(schema: Schema, tool: Tool, depth: int = 0) -> Sequence[Any] | None:
    """None if there are too many. Some may yet be refused, such as an exclusive bound."""
    schema = tool.resolved(schema)
    if "const" in schema or "enum" in schema:
        return [schema["const"]] if "const" in schema else list(schema["enum"])
    if (options := _options(schema)) and depth < _DEEPEST:
        members = [_every_value(option, tool, depth + 1) for option in options]
        return None if None in members else [value for member in members for value in member or ()]
    low, high = _bounds(schema)
    if schema.get("type") == "integer" and low is not None and high is not None and high - low <= MOST_LISTED:
        return range(math.ceil(low), math.floor(high) + 1)
    return {"boolean": [True, False], "null": [None]}.get(schema.get("type", ""))  # type: ignore[return-value]


@lru_cache(maxsize=1024)
def every_call(tool: Tool) -> tuple[ToolCall, ...] | None:
    """None if there are more than `MOST_LISTED`."""
    columns = []
    for name, schema in tool.parameters.items():
        if (values := _every_value(schema, tool)) is None:
            return None
        columns.append(values if name in tool.required else [_LEFT_OUT, *values])
    if math.prod(map(len, columns)) > MOST_LISTED:
        return None
    rows = (zip(tool.parameters, values, strict=True) for values in product(*columns))
    given = ({name: value for name, value in row if value is not _LEFT_OUT} for row in rows)
    return tuple(ToolCall(tool.name, arguments) for arguments in given if tool.accepts(arguments)) or None


def _with_slots(tool: Tool) -> str:
    slots = (f'{name}="{SLOT}"' if text_schema(own) else f"{name}={SLOT}" for name, own in tool.parameters.items())
    return f"{tool.name}({', '.join(slots)})"


@lru_cache(maxsize=1024)
def as_actions(tools: tuple[Tool, ...]) -> tuple[str, ...]:
    """For people and scripts: each tool's calls if they are few, and otherwise one with slots."""
    actions: list[str] = []
    for tool in tools:
        actions += map(write_call, calls) if (calls := every_call(tool)) else [_with_slots(tool)]
    return tuple(actions)


class _Dice:
    def __init__(self, tool: Tool, rng: Random, words: Sequence[str]) -> None:
        self.tool, self.rng, self.words = tool, rng, words

    def _number(self, schema: Schema) -> float:
        low, high = _bounds(schema)
        low = low if low is not None else 0 if high is None else min(0, high - _SPAN)
        high = high if high is not None else low + _SPAN
        if schema["type"] == "integer":
            return round(self.rng.uniform(math.ceil(low) - 0.5, math.floor(high) + 0.5))
        return round(self.rng.uniform(low, high), 2)

    def fields(self, schema: Schema, depth: int) -> dict[str, Any]:
        required, properties = schema.get("required", ()), schema.get("properties", {})
        names = [name for name in properties if name in required or self.rng.random() < 0.5]
        return {name: self.value(properties[name], depth + 1) for name in names}

    def value(self, schema: Any, depth: int) -> Any:
        schema = self.tool.resolved(schema) if isinstance(schema, dict) else {}
        if depth > _DEEPEST:
            return None
        if values := _every_value(schema, self.tool):
            return self.rng.choice(values)
        if options := _options(schema):
            return self.value(self.rng.choice(options), depth + 1)
        match schema.get("type"):
            case "integer" | "number":
                return self._number(schema)
            case "object":
                return self.fields(schema, depth)
            case "array":
                count = min(schema.get("minItems", 0) + self.rng.randrange(3), schema.get("maxItems", math.inf))
                items = schema.get("prefixItems") or [schema.get("items")] * count
                return [self.value(item, depth + 1) for item in items]
        return self.rng.choice(self.words).ljust(schema.get("minLength", 0), "x")[: schema.get("maxLength")]


def random_call(tools: Sequence[Tool], rng: Random, words: Sequence[str]) -> str:
    """Strings are some of the `words`. A strict schema, such as one with a `pattern`, may refuse the call."""
    dice = _Dice(tool := rng.choice(tools), rng, words)
    for _ in range(_TRIES):
        if tool.accepts(arguments := dice.fields(tool.schema, 0)):
            break
    return write_call(ToolCall(tool.name, arguments))
