"""A class in the shape of TRL's `environment_factory`: `reset`, `get_reward`, and public methods that are tools."""

import inspect
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, ClassVar, TypeVar

from mage.config.agent import Language
from mage.core.errors import InputError
from mage.core.keys import derive
from mage.envs.adapters.isolation import Isolation
from mage.envs.adapters.tool_episode import FINISH, FINISHED, CountedEpisode, ToolOptions
from mage.envs.protocol import Environment, Episode, Step, Task
from mage.envs.tools.functions import as_tool, typed_arguments
from mage.envs.tools.tool import Tool

T = TypeVar("T")
_HOOKS = ("reset", "get_reward")


def _methods(kind: type) -> dict[str, Callable[..., Any]]:
    return {name: method for name, method in inspect.getmembers(kind, inspect.isfunction) if not name.startswith("_")}


def _tool(instance: object, name: str) -> Tool:
    try:
        described = as_tool(getattr(instance, name))
    except InputError as error:
        raise InputError(f"{error} If it is no tool, begin its name with an underscore.") from None
    return Tool(name, described.description, described.schema)


def _at_once(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that never waits, so that plain and `async` classes share their code."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise InputError("A method that waits must be declared with `async def`.")


class _ClassEpisode(CountedEpisode):
    def __init__(self, environment: "ToolClass", instance: Any, opening: str, seed: int) -> None:
        super().__init__(opening, environment.tools, environment.options)
        self._instance = instance
        self._isolation = Isolation(derive(seed, "dice"))  # the same task, with fresh dice

    def call(self, name: str, arguments: dict[str, Any]) -> Any:
        if name == FINISH.name:
            return FINISHED
        method = getattr(self._instance, name)
        return self._answer(partial(method, **typed_arguments(method, arguments)))

    async def _answer(self, call: Callable[[], Any]) -> str:
        try:
            return str(await self._isolation.run(call))
        except Exception as error:  # as in TRL, this is an answer to a sound call
            return f"Error: {error}"

    async def play(self, action: str) -> Step:
        step = await self._finished(self._result(action))
        if not self.count(step):
            return step
        return self.ended(step, float(await self._isolation.run(self._instance.get_reward)))

    def step(self, action: str) -> Step:
        return _at_once(self.play(action))


class _AsyncClassEpisode(_ClassEpisode):
    step = _ClassEpisode.play  # type: ignore[assignment]


class ToolClass(Environment):
    Options = ToolOptions
    factory: ClassVar[type[Any]]
    episode_class: ClassVar[type[_ClassEpisode]] = _ClassEpisode

    def __init__(self, options: Any = None, language: Language = "en") -> None:
        super().__init__(options, language)
        with Isolation(0).active():
            instance = self.factory()
        self.tools = [*(_tool(instance, name) for name in _methods(self.factory) if name not in _HOOKS), FINISH]
        self.rules = self.options.rules or inspect.cleandoc(self.factory.__doc__ or "Earn as much reward as you can.")
        self.max_turns = self.options.max_turns

    async def reset(self, task: Task, seed: int) -> Episode:
        isolation = Isolation(reset_seed := self.options.reset_seed(task, seed))
        instance = await isolation.run(self.factory)
        seeded = {"seed": reset_seed} if "seed" in inspect.signature(instance.reset).parameters else {}
        opening = await isolation.run(partial(instance.reset, **seeded | self.options.kwargs))
        if not isinstance(opening, str | None):
            raise InputError(f"{self.factory.__name__}.reset must return text or None.")
        return self.episode_class(self, instance, opening or "", seed)

    def start(self, task: Task, seed: int) -> Episode:
        return _at_once(self.reset(task, seed))


class _AsyncToolClass(ToolClass):
    episode_class = _AsyncClassEpisode
    start = ToolClass.reset  # type: ignore[assignment]


def adapted(kind: Any) -> Any:
    """An environment for a class of this shape. Anything else is returned as it is."""
    has_hooks = all(callable(getattr(kind, hook, None)) for hook in _HOOKS)
    if not (has_hooks and isinstance(kind, type)) or issubclass(kind, Environment):
        return kind
    base = _AsyncToolClass if any(map(inspect.iscoroutinefunction, _methods(kind).values())) else ToolClass
    # Under the class's own name, it is timed and hashed as the user's code.
    return type(kind.__name__, (base,), {"factory": kind, "__module__": kind.__module__})
