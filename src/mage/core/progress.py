"""How long work says how far it has come."""

from collections.abc import Callable, Mapping
from typing import Any

Progress = Callable[[str, int, int, Mapping[str, Any]], None]
"""Told the stage, the steps done and due, and the latest figures."""


def silent(stage: str, done: int, total: int, row: Mapping[str, Any]) -> None:
    pass
