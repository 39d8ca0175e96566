"""An episode whose actions are calls of tools."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from inspect import isawaitable, iscoroutinefunction
from typing import Any

from mage.core.errors import InputError
from mage.envs.protocol import Episode, Step
from mage.envs.tools.calls import read_call
from mage.envs.tools.functions import Function, as_tool, typed_arguments
from mage.envs.tools.tool import BadCallError, Tool, ToolCall, as_text
from mage.envs.tools.values import as_actions


@lru_cache(maxsize=1024)
def _shared(tools: tuple[Tool, ...]) -> tuple[Tool, ...]:
    """Equal tools become the same objects, whose schemas are then compiled once."""
    names = [tool.name for tool in tools]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise InputError(f"Two tools are named {twice}.")
    return tools


def as_tools(given: Iterable[Tool | Function]) -> tuple[Tool, ...]:
    return _shared(tuple(map(as_tool, given)))


class ToolEpisode(Episode):
    """Offers typed functions, or `Tool`s that `call` answers. It has its own `step`, which reads and checks a call.

    A tool returns its result as text or JSON data, or a `Step` to give a reward or an ending too. It may be `async`.
    """

    def __init__(self, observation: str, tools: Iterable[Tool | Function]) -> None:
        self.tools = list(tools)
        """Change this to offer other tools from the next step on."""
        self.opening = self._offering(observation)
        if any(map(iscoroutinefunction, (self.call, *self.tools))):
            self.step = self._awaiting_step  # type: ignore[method-assign, assignment]

    def call(self, name: str, arguments: dict[str, Any]) -> Any:
        """Run a call that fits its schema. Override this for a `Tool`, which has no function."""
        for function in self.tools:
            if not isinstance(function, Tool) and function.__name__ == name:
                return function(**typed_arguments(function, arguments))
        raise InputError(f"The tool {name} has no function, so {type(self).__name__} needs call(name, arguments).")

    def _offering(self, result: Any) -> Step:
        """A result, as a step that offers the tools."""
        step = result if isinstance(result, Step) else Step("Done." if result is None else as_text(result))
        tools = () if step.ending else as_tools(self.tools)
        return replace(step, actions=step.actions or as_actions(tools), tools=tools)

    def _read(self, action: str) -> ToolCall:
        tool, arguments = read_call(action, as_tools(self.tools))
        tool.check(arguments)
        return ToolCall(tool.name, arguments)

    def _result(self, action: str) -> Any:
        try:
            return self.call(*self._read(action))
        except BadCallError as error:
            return Step(f"Error: {error}", valid=False)

    def step(self, action: str) -> Step:
        result = self._result(action)
        return self._finished(result) if isawaitable(result) else self._offering(result)  # type: ignore[return-value]

    async def _finished(self, result: Any) -> Step:
        try:
            while isawaitable(result):  # an async `call` may pass on an async tool's coroutine
                result = await result
        except BadCallError as error:
            result = Step(f"Error: {error}", valid=False)
        return self._offering(result)

    async def _awaiting_step(self, action: str) -> Step:
        """Stands in for `step`, a subclass's own included, so that the episode is seen to be `async`."""
        step: Any = type(self).step(self, action)
        return await step if isawaitable(step) else step  # type: ignore[no-any-return]
