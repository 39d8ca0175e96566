"""Typed tools as text: each is a legal action such as `move(x=..., y=...)`, and a reply is read back as a call."""

import ast
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod
from typing import Any

from mage.core.errors import suggest
from mage.envs.protocol import SLOT

Schema = Mapping[str, Any]

_MOST_LISTED = 32
_LONGEST_CALL = 100_000
_JSON_WORDS = {"true": True, "false": False, "null": None}


class BadCallError(Exception):
    """The agent's fault. The message tells it why."""


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else _as_json(value)


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    schema: Schema = field(default_factory=dict)
    """The JSON schema of its arguments, as one object."""

    @property
    def parameters(self) -> dict[str, Schema]:
        """With a reference to a shared definition, such as an enum's, looked up."""
        shared = {f"#/$defs/{name}": schema for name, schema in self.schema.get("$defs", {}).items()}
        return {name: shared.get(own.get("$ref"), {}) | own for name, own in self.schema.get("properties", {}).items()}

    def actions(self) -> list[str]:
        """Every call, if there are few. Otherwise one, with slots."""
        parameters = self.parameters
        if parameters.keys() - self.schema.get("required", ()):
            return [f"{self.name}({SLOT})"]
        spellings = [_values(schema) or [_slot(schema)] for schema in parameters.values()]
        if prod(map(len, spellings)) > _MOST_LISTED:
            spellings = [[_slot(schema)] for schema in parameters.values()]
        return [self._call(values) for values in product(*spellings)]

    def _call(self, values: Sequence[str]) -> str:
        arguments = (f"{name}={value}" for name, value in zip(self.parameters, values, strict=True))
        return f"{self.name}({', '.join(arguments)})"

    def __str__(self) -> str:
        lines = [f"{self.name}({', '.join(self.parameters)}): {self.description}".rstrip(": ")]
        for name, schema in self.parameters.items():
            lines.append(f"  {name}: {_as_json({key: schema[key] for key in schema if key not in ('title', '$ref')})}")
        return "\n".join(lines)


def _values(schema: Schema) -> list[str]:
    values = [True, False] if schema.get("type") == "boolean" else schema.get("enum", ())
    return [_as_json(value) for value in values]


def _slot(schema: Schema) -> str:
    return f'"{SLOT}"' if schema.get("type") == "string" else SLOT


def describe(tools: Sequence[Tool]) -> str:
    """For the rules."""
    return "\n".join(['Each action is one call, such as name(text="a", number=1). You can call:', *map(str, tools)])


class _JsonWords(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(_JSON_WORDS[node.id]) if node.id in _JSON_WORDS else node


def _literal(node: ast.AST) -> Any:
    """JSON data, written as in JSON or as in Python. Nothing is run."""
    return json.loads(json.dumps(ast.literal_eval(_JsonWords().visit(node)), allow_nan=False))


def _parse(text: str) -> tuple[str, list[Any], list[tuple[str, Any]]]:
    if len(text) > _LONGEST_CALL:
        raise BadCallError(f"A call may have at most {_LONGEST_CALL:,} characters.")
    try:
        match ast.parse(text.strip(), mode="eval").body:
            case ast.Call(ast.Name(name), in_order, by_name):
                return name, [*map(_literal, in_order)], [(str(each.arg), _literal(each.value)) for each in by_name]
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):  # the last two, of deep nesting
        pass
    raise BadCallError('That is not a call. Write name(argument=value), with any text in "quotes".')


def read_call(text: str, tools: Sequence[Tool]) -> tuple[Tool, dict[str, Any]]:
    """The tool and its arguments by name. Their types are for the tool's owner to check."""
    name, in_order, by_name = _parse(text)
    tool = next((tool for tool in tools if tool.name == name), None)
    if tool is None:
        raise BadCallError(f"There is no {name}. {suggest(name, (tool.name for tool in tools))}")
    arguments = dict([*zip(tool.parameters, in_order, strict=False), *by_name])
    if len(arguments) < len(in_order) + len(by_name):
        raise BadCallError(f"Too many arguments for {name}({', '.join(tool.parameters)}).")
    return tool, arguments
