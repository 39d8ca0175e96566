"""Tools in a chat request, and the call in its reply."""

import json
from typing import Any

from pydantic import BaseModel, JsonValue

from mage.agent.policy import Prompt
from mage.agent.tool_use import ToolUse
from mage.envs.tools.calls import write_call
from mage.envs.tools.tool import ToolCall, as_json, as_text


class _Function(BaseModel):
    name: str
    arguments: JsonValue = None


class ServedCall(BaseModel):
    function: _Function

    @property
    def action(self) -> str:
        """Arguments that are no JSON object stay as they came, for the episode to refuse."""
        name, written = self.function.name, as_text(self.function.arguments or {})
        try:
            arguments = json.loads(written)
        except (ValueError, RecursionError):
            arguments = None
        return write_call(ToolCall(name, arguments)) if isinstance(arguments, dict) else f"{name}: {written}"


def tool_fields(prompt: Prompt, use: ToolUse) -> dict[str, Any]:
    """In the API's own format. An episode takes one call at a time."""
    # A result's `name` is for chat templates, and strict servers refuse it.
    turns = [{key: turn[key] for key in turn if key != "name"} for turn in use.native_messages(as_json)]
    fields = {"messages": [*prompt.opening_messages, *turns], "tools": use.definitions, "parallel_tool_calls": False}
    return fields | ({"tool_choice": "required"} if use.masked else {})


def room_for_names(use: ToolUse) -> int:
    """Tokens for a call's names, and for the punctuation of any format. No token is shorter than a byte."""
    return 32 + max(len(tool.signature.encode()) + 12 * len(tool.parameters) for tool in use.tools)
