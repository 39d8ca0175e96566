"""Between one model's tokens and calls of tools."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from mage.agent.policy import Tokens
from mage.agent.tool_use import ToolUse, each_text
from mage.envs.tools.calls import read_call, write_call
from mage.envs.tools.syntax import PLAIN, Syntax
from mage.envs.tools.tool import BadCallError, Tool, ToolCall
from mage.envs.tools.values import every_call
from mage.models.local.choices import Spelling
from mage.models.local.grammar import Choice, End, FreeText, State

if TYPE_CHECKING:
    from mage.models.local.call_grammar import Masker


class Calling:
    def __init__(self, tokenizer: Any, syntax: Syntax, spelling: Spelling, as_text: Callable[[str], str]) -> None:
        self._tokenizer, self._syntax, self._spelling, self._as_text = tokenizer, syntax, spelling, as_text

    @cached_property
    def _masker(self) -> "Masker":
        from mage.models.local.call_grammar import Masker  # it takes a second to index a vocabulary

        return Masker(self._tokenizer, self._spelling.turn_end)

    def _ids(self, call: ToolCall) -> Tokens:
        return self._spelling.tokens(self._syntax.write(ToolCall(call.name, each_text(call.arguments, self._as_text))))

    def action_ids(self, action: str, tools: Sequence[Tool]) -> Tokens:
        """A scripted action as the model would write it."""
        try:
            tool, arguments = read_call(action, tools)
        except BadCallError:
            return self._spelling.tokens(self._as_text(action))
        in_order = {name: arguments[name] for name in tool.parameters if name in arguments}
        return self._ids(ToolCall(tool.name, in_order | arguments))

    def _listed(self, calls: Sequence[ToolCall]) -> tuple[State, int]:
        """Each call has one spelling, as a listed action has, so none of its probability is split."""
        root, spellings = Choice(), [(*self._ids(call), self._spelling.turn_end) for call in calls]
        for call, ids in zip(calls, spellings, strict=True):
            root.add(ids, End(write_call(call)))
        return root, max(map(len, spellings))

    def grammar(self, use: ToolUse, cap: int) -> tuple[State, int]:
        """And the tokens in its longest reply: `cap`, beside the names and punctuation."""
        listed = [every_call(tool) for tool in use.tools]
        if use.masked and all(listed):
            return self._listed([call for calls in listed for call in calls or ()])
        frames = (ToolCall(tool.name, dict.fromkeys(tool.parameters, "")) for tool in use.tools)
        longest = cap + max(len(self._ids(frame)) for frame in frames)
        if use.masked:
            return self._masker.grammar(use.tools, self._syntax, longest), longest
        return FreeText(longest, self._spelling.stop_ids), longest

    def action(self, text: str, tools: Sequence[Tool]) -> str | None:
        """The first call in the template's own format, as an action. `text` has its control tokens."""
        calls = () if self._syntax is PLAIN else self._syntax.calls(text, tools)
        return next((write_call(call) for call, _ in calls), None)
