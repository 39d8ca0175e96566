"""What the adapters of tool environments share: an episode that is a series of calls."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import Field, PositiveInt

from mage.envs.adapters.tools import BadCallError, Tool, read_call
from mage.envs.protocol import Ending, Episode, Options, Step, Task

FINISH = Tool("end_episode", "Call this when you are done.")
"""Stands for a reply without a call, by which other trainers end a rollout."""


class ToolOptions(Options):
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Passed to `reset`."""
    rules: str | None = None
    """What the agent is told, before the list of tools; null takes the environment's own description."""
    max_turns: PositiveInt = 20
    """The agent's calls in an episode."""
    win_reward: float = 1.0
    """The least total that wins."""
    keep_task: bool = True
    """Reset every episode of a meta-episode with one seed, so that its secret lasts."""

    def reset_seed(self, task: Task, seed: int) -> int:
        return (task.seed if self.keep_task else seed) % 2**32  # NumPy's global generator takes no larger seed


class Result(NamedTuple):
    text: str
    reward: float = 0.0
    done: bool = False
    valid: bool = True


def bad_arguments(errors: Iterable[Mapping[str, Any]]) -> BadCallError:
    """From pydantic's list of errors."""
    return BadCallError(" ".join(f"{'.'.join(map(str, error['loc']))}: {error['msg']}." for error in errors))


class ToolEpisode(Episode):
    def __init__(self, tools: Sequence[Tool], options: ToolOptions) -> None:
        self.tools, self._options = tools, options
        self.actions = tuple(action for tool in tools for action in tool.actions())
        self._turns, self._total = 0, 0.0

    @abstractmethod
    def call(self, tool: Tool, arguments: dict[str, Any]) -> Result:
        """May raise `BadCallError`."""

    def final_reward(self) -> float:
        return 0.0

    def read(self, action: str) -> tuple[Tool, dict[str, Any]]:
        return read_call(action, self.tools)

    def _result(self, action: str) -> Result:
        try:
            tool, arguments = self.read(action)
            return Result("The episode is over.", done=True) if tool is FINISH else self.call(tool, arguments)
        except BadCallError as error:
            return Result(f"Error: {error}", valid=False)

    def step(self, action: str) -> Step:
        result = self._result(action)
        self._turns += 1
        self._total += result.reward
        if not result.done and self._turns < self._options.max_turns:
            return Step(result.text, self.actions, result.reward, valid=result.valid)
        final = self.final_reward()
        if self._total + final >= self._options.win_reward - 1e-9:  # partial rewards may add up to a hair less
            ending = Ending.WIN
        else:
            ending = Ending.LOSS if result.done else Ending.OUT_OF_TURNS
        return Step(result.text, (), result.reward + final, ending, result.valid)
