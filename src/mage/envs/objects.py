"""An environment that a Python caller gives as a class or an instance, and the name that a run folder keeps for it."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mage.config.base import Settings
from mage.config.rollout import EnvSettings
from mage.core.errors import InputError
from mage.envs.protocol import Environment

EnvironmentObject = type | Environment
"""A class need not be an `Environment`, if an adapter takes it."""

Given = Sequence[EnvironmentObject]
"""Those that a caller's settings name."""

IN_MEMORY = "python:"
"""Begins the name of what no other process can import: `python:Doors` for a class, `python:Doors()` for an instance."""


def name_of(given: EnvironmentObject) -> str:
    if not isinstance(given, type):
        return f"{IN_MEMORY}{type(given).__qualname__}()"
    module, name = sys.modules.get(given.__module__), given.__qualname__
    file = getattr(module, "__file__", None)
    # Importing a script again would run it again.
    if given.__module__ == "__main__" or not file or getattr(module, name, None) is not given:
        return f"{IN_MEMORY}{name}"
    return f"{given.__module__ if getattr(module, '__package__', None) else Path(file).resolve()}:{name}"


def options_of(instance: Environment) -> dict[str, Any]:
    """As the keys under `env`."""
    options = getattr(instance, "options", None)  # a user's class may skip `__init__`, or use the name itself
    values = options.model_dump(mode="json") if isinstance(options, Settings) else {}
    return {key.lower(): value for key, value in values.items()}


def named_by(settings: EnvSettings, given: Given) -> EnvironmentObject | None:
    """Instances of one class have one name, and are told apart by their options."""
    named = [each for each in given if name_of(each) == settings.name]
    alike = [each for each in named if isinstance(each, Environment) and options_of(each) == settings.model_extra]
    return (alike or named)[-1] if named else None


def class_in_main(name: str) -> Any:
    """The class that the running script or notebook has under a name that begins with `IN_MEMORY`."""
    written = name.removeprefix(IN_MEMORY)
    kind = getattr(sys.modules["__main__"], written, None)
    if not (isinstance(kind, type) and kind.__module__ == "__main__"):
        what = "an instance" if written.endswith("()") else "a class in a notebook, a script or a function"
        raise InputError(
            f"The environment {name} was {what}, which a run folder cannot hold. In Python, give it again: "
            "mage.evaluate(ENV, checkpoint=RUN) or mage.train(ENV, out=RUN, resume=True). "
            "Or save its class in a file, and score the run with env.name=FILE.py:CLASS and its options."
        )
    return kind
