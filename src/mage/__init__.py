"""Train language agents to learn while they play. The names in `__all__` are the whole public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mage.api.agent import Agent
    from mage.api.evaluate import evaluate
    from mage.api.train import train
    from mage.core.errors import InputError, RunError
    from mage.envs.protocol import Ending, Environment, Episode, Opponent, Options, Step, Task

__version__ = "0.1.0"
__all__ = [
    "Agent",
    "Ending",
    "Environment",
    "Episode",
    "InputError",
    "Opponent",
    "Options",
    "RunError",
    "Step",
    "Task",
    "evaluate",
    "train",
]

_HOMES = {
    "Agent": "api.agent",
    "evaluate": "api.evaluate",
    "train": "api.train",
    "InputError": "core.errors",
    "RunError": "core.errors",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'mage' has no attribute {name!r}")
    return getattr(import_module(f"mage.{_HOMES.get(name, 'envs.protocol')}"), name)
