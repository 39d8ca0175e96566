"""A tool, and the check of a call's arguments against its schema."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from mage.core.errors import InputError

Schema = Mapping[str, Any]

NAME = r"[\w.$-]{1,64}"
"""What a tool or a parameter may be called."""
_LONGEST_REASON = 200


class BadCallError(Exception):
    """The agent's fault. The message tells it why."""


class ToolCall(NamedTuple):
    name: str
    arguments: dict[str, Any]


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else as_json(value)


def bad_arguments(problems: Iterable[tuple[Iterable[Any], str]]) -> BadCallError:
    """From the path to each wrong value, and what is wrong with it."""
    reasons = []
    for path, problem in problems:
        where = ".".join(map(str, path))
        reason = problem if len(problem) <= _LONGEST_REASON else f"…{problem[-_LONGEST_REASON:]}"
        reasons.append(f"{where}: {reason}." if where else f"{reason}.")
    return BadCallError(" ".join(reasons[:3]))


@dataclass(frozen=True, eq=False)
class Tool:
    """A tool as data. A typed function with a docstring serves in its place."""

    name: str
    description: str = ""
    schema: Schema = field(default_factory=dict)
    """The JSON schema of its arguments, as one object."""

    def __post_init__(self) -> None:
        properties = self.schema.get("properties", {}) if isinstance(self.schema, Mapping) else None
        if not (isinstance(properties, Mapping) and all(isinstance(each, Mapping) for each in properties.values())):
            raise InputError(f"The schema of the tool {self.name} must be a JSON schema with `properties`.")
        for name in (self.name, *properties):
            if not (isinstance(name, str) and re.fullmatch(NAME, name)):
                raise InputError(f"{name!r} cannot name a tool or a parameter. Use up to 64 letters, digits, _ and -.")

    @cached_property
    def _identity(self) -> tuple[str, str, str]:
        return self.name, self.description, as_json(self.schema)

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tool) and self._identity == other._identity

    def resolved(self, schema: Schema) -> Schema:
        """With a reference to a shared definition, such as an enum's, looked up."""
        match str(schema.get("$ref")).split("/"):
            case ["#", place, name] if name in self.schema.get(place, ()):
                own = {key: value for key, value in schema.items() if key != "$ref"}
                return {**self.schema[place][name], **own}
        return schema

    @cached_property
    def parameters(self) -> dict[str, Schema]:
        return {name: self.resolved(own) for name, own in self.schema.get("properties", {}).items()}

    @property
    def required(self) -> list[str]:
        return list(self.schema.get("required", ()))

    @property
    def signature(self) -> str:
        return f"{self.name}({', '.join(self.parameters)})"

    @property
    def definition(self) -> dict[str, Any]:
        """As chat templates and chat APIs take it."""
        parameters = {"type": "object", **self.schema, "properties": self.parameters, "required": self.required}
        function = {"name": self.name, "description": self.description, "parameters": parameters}
        return {"type": "function", "function": function}

    @cached_property
    def _validator(self) -> Any:
        from jsonschema import Draft202012Validator, SchemaError, validators  # which take a while to import
        from referencing import Registry

        kind = validators.validator_for(self.schema, Draft202012Validator)
        try:
            kind.check_schema(self.schema)
        except SchemaError as error:
            raise InputError(f"The schema of the tool {self.name} is not valid: {error.message}") from None
        # As in a Python function, an argument must be declared. An empty registry fetches no reference.
        return kind({"additionalProperties": False, **self.schema}, registry=Registry())

    def accepts(self, arguments: Mapping[str, Any]) -> bool:
        return bool(self._validator.is_valid(arguments))

    def check(self, arguments: Mapping[str, Any]) -> None:
        if errors := list(self._validator.iter_errors(arguments)):
            raise bad_arguments((error.absolute_path, error.message) for error in errors)
