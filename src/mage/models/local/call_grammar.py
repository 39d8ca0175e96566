"""The grammar of a call whose arguments fit their schema. llguidance finds the tokens that may come next."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import compress
from typing import Any

from llguidance import LLMatcher, LLTokenizer

from mage.agent.policy import Tokens
from mage.core.errors import InputError
from mage.envs.tools.syntax import TOOL_NAME, Frame, Syntax, text_schema
from mage.envs.tools.tool import Schema, Tool
from mage.models.local.grammar import CUT_OFF, DONE, Choice, State, WideMask

_WIDE = 1024
# One spelling of each value. A keyword that llguidance lacks is left to the check of the finished call.
_JSON_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": ", "lenient": True}


class _Lark:
    """Writes the rules of a grammar in llguidance's dialect of Lark."""

    def __init__(self, syntax: Syntax, special: Mapping[str, int]) -> None:
        self._syntax, self._special = syntax, special
        self._splitter = re.compile(f"({'|'.join(map(re.escape, sorted(special, key=len, reverse=True)))})")
        self._rules: list[str] = []

    def _rule(self, body: str, options: str = "") -> str:
        name = f"rule_{len(self._rules)}"
        self._rules.append(f"{name}{options}: {body}")
        return name

    def _literal(self, text: str) -> str:
        parts = filter(None, self._splitter.split(text))
        return " ".join(f"<[{self._special[part]}]>" if part in self._special else _quoted(part) for part in parts)

    def _bare_text(self, schema: Schema, frame: Frame) -> str:
        if listed := [schema["const"]] if "const" in schema else schema.get("enum"):
            stop = self._splitter.split(frame.after)[0]
            value = self._rule(" | ".join(_quoted(text + stop) for text in listed))
        else:
            anything = f"/(?s:.{{{schema.get('minLength', 0)},{schema.get('maxLength', '')}}})/"
            stop = self._splitter.split(frame.after)[0]  # a special token ends a text by itself
            value = self._rule(f"{anything} {_quoted(stop)}", "[lazy]") if stop else self._rule(anything)
        return f"{value} {self._literal(frame.after.removeprefix(stop))}"

    def _value(self, tool: Tool, schema: Schema) -> tuple[str, str]:
        """The text before a value, and the rule for it and what follows."""
        if (frame := self._syntax.text) and (texts := text_schema(schema)):
            return frame.before, self._bare_text(texts, frame)
        shared = {key: tool.schema[key] for key in ("$defs", "definitions") if key in tool.schema}
        value = self._rule(f"%json {json.dumps({**schema, **shared, 'x-guidance': _JSON_STYLE})}")
        return self._syntax.value.before, f"{value} {self._literal(self._syntax.value.after)}"

    def _calls(self, tool: Tool) -> list[str]:
        """Arguments come in the schema's order. There is one alternative for each that may be the first."""
        syntax, rest = self._syntax, self._literal(self._syntax.closing)
        calls = [self._literal(syntax.empty.replace(TOOL_NAME, tool.name))]
        for name, schema in reversed(tool.parameters.items()):
            before, value = self._value(tool, schema)
            first = f"{self._literal(syntax.opening.replace(TOOL_NAME, tool.name) + name + before)} {value} {rest}"
            later = f"{self._literal(syntax.between + name + before)} {value}"
            calls = [first] if name in tool.required else [first, *calls]
            rest = self._rule(f"{later} {rest}" if name in tool.required else f"({later})? {rest}")
        return calls

    def grammar(self, tools: Sequence[Tool]) -> str:
        start = " | ".join(call for tool in tools for call in self._calls(tool))
        return "\n".join([f"start: {start}", *self._rules])


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


class _Children(dict[int, State]):
    """Built when they are reached, and kept only in the masker's cache, since free text has no end of paths."""

    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__ = object.__eq__

    def __init__(self, masker: "Masker", matcher: LLMatcher, room: int) -> None:
        self.masker, self.matcher, self.room = masker, matcher, room

    def __missing__(self, token: int) -> State:
        return self.masker.after(self, token)


class Masker:
    """For one tokenizer. Its masks are `Choice.allowed`, so a record keeps them and the trainer uses the same."""

    def __init__(self, tokenizer: Any, stop_id: int) -> None:
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise InputError(f"Masking a call needs a fast tokenizer, which {tokenizer.name_or_path} lacks.")
        self._tokenizer = LLTokenizer(tokenizer.backend_tokenizer.to_str(), eos_token=stop_id)
        added = tokenizer.added_tokens_decoder.items()
        self._special = {token.content: id for id, token in added if self._tokenizer.is_special_token(id)}
        self._ids = list(range(self._tokenizer.vocab_size))
        self._mask = lru_cache(maxsize=256)(self._listed)
        self.after = lru_cache(maxsize=2048)(self._after)

    def _listed(self, flags: bytes) -> Tokens:
        tokens = tuple(compress(self._ids, flags))
        return WideMask(tokens) if len(tokens) > _WIDE else tokens

    def _state(self, matcher: LLMatcher, room: int) -> State:
        if matcher.is_accepting():
            return DONE
        allowed = self._mask(matcher.compute_logit_bias())
        if matcher.is_error() or not (room and allowed):  # an error is one of llguidance's limits on work
            return CUT_OFF
        return Choice(_Children(self, matcher, room), allowed)

    def _after(self, parent: _Children, token: int) -> State:
        matcher = parent.matcher.deep_copy()
        matcher.consume_token(token)
        return self._state(matcher, parent.room - 1)

    def grammar(self, tools: Sequence[Tool], syntax: Syntax, longest: int) -> State:
        """A call that is not whole after `longest` tokens is cut off."""
        matcher = LLMatcher(self._tokenizer, _Lark(syntax, self._special).grammar(tools), log_level=0)
        if matcher.is_error():
            names, cause = ", ".join(tool.name for tool in tools), matcher.get_error().splitlines()[0]
            raise InputError(
                f"Calls of {names} cannot be masked: {cause}. Change the schema, or use actions.mode=free."
            )
        return self._state(matcher, longest)
