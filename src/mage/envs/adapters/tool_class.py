"""A class in the shape of TRL's `environment_factory`: `reset`, `get_reward`, and public methods that are tools."""

import asyncio
import inspect
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from mage.config.agent import Language
from mage.core.errors import InputError
from mage.core.keys import derive
from mage.envs.adapters.isolation import Isolation
from mage.envs.adapters.tool_episode import FINISH, Result, ToolEpisode, ToolOptions, bad_arguments
from mage.envs.adapters.tools import Tool, describe
from mage.envs.protocol import Environment, Episode, Step, Task

_HOOKS = ("reset", "get_reward")


def _tools(instance: object) -> Iterator[Tool]:
    for name, _ in inspect.getmembers(type(instance), inspect.isfunction):
        if name.startswith("_") or name in _HOOKS:
            continue
        method = getattr(instance, name)
        try:
            yield Tool(name, inspect.getdoc(method) or "", TypeAdapter(method).json_schema())
        except PydanticUserError:
            raise InputError(
                f"{type(instance).__name__}.{name} takes an argument that JSON cannot hold. "
                "If it is no tool, begin its name with an underscore."
            ) from None


class _ClassEpisode(ToolEpisode):
    def __init__(self, environment: "ToolClass", task: Task, seed: int) -> None:
        super().__init__(environment.tools, options := environment.options)
        self._loop = asyncio.Runner()
        self._isolation = Isolation(reset_seed := options.reset_seed(task, seed))
        self._instance = self._run(environment.factory)
        reset = self._instance.reset
        seeded = {"seed": reset_seed} if "seed" in inspect.signature(reset).parameters else {}
        opening = self._run(lambda: reset(**seeded | options.kwargs))
        if not isinstance(opening, str | None):
            raise InputError(f"{environment.factory.__name__}.reset must return text or None.")
        self.opening = Step(opening or "Begin.", self.actions)
        self._isolation = Isolation(derive(seed, "dice"))  # the same task, with fresh dice

    def _run(self, function: Callable[[], Any]) -> Any:
        with self._isolation.active():
            result = function()
            return self._loop.run(result) if inspect.iscoroutine(result) else result

    def call(self, tool: Tool, arguments: dict[str, Any]) -> Result:
        checked = TypeAdapter(getattr(self._instance, tool.name))
        try:
            return Result(str(self._run(lambda: checked.validate_python(arguments))))
        except ValidationError as error:
            raise bad_arguments(error.errors()) from None
        except Exception as error:  # as in TRL, this is an answer to a sound call
            return Result(f"Error: {error}")

    def final_reward(self) -> float:
        return float(self._run(self._instance.get_reward))

    def close(self) -> None:
        self._loop.close()


class ToolClass(Environment):
    Options = ToolOptions
    factory: ClassVar[type[Any]]

    def __init__(self, options: Any = None, language: Language = "en") -> None:
        super().__init__(options, language)
        with Isolation(0).active():
            self.tools = [*_tools(self.factory()), FINISH]
        about = self.options.rules or inspect.cleandoc(self.factory.__doc__ or "Earn as much reward as you can.")
        self.rules = f"{about}\n\n{describe(self.tools)}"
        self.max_turns = self.options.max_turns

    def start(self, task: Task, seed: int) -> Episode:
        return _ClassEpisode(self, task, seed)


def adapted(kind: Any) -> Any:
    """An environment for a class of this shape. Anything else is returned as it is."""
    has_hooks = all(callable(getattr(kind, hook, None)) for hook in _HOOKS)
    if not (has_hooks and isinstance(kind, type)) or issubclass(kind, Environment):
        return kind
    # Under the class's own name, it is timed and hashed as the user's code.
    return type(kind.__name__, (ToolClass,), {"factory": kind, "__module__": kind.__module__})
