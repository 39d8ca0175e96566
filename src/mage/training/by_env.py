"""A stateful part that each environment has one of."""

from collections.abc import Mapping
from typing import Any, Protocol, TypeVar


class Stateful(Protocol):
    def state(self) -> dict[str, Any]: ...

    def load(self, state: Mapping[str, Any]) -> None: ...


S = TypeVar("S", bound=Stateful)


class ByEnv(dict[str, S]):
    """By label. The part of a run's only environment is stored bare."""

    def state(self) -> dict[str, Any]:
        states = {label: part.state() for label, part in self.items()}
        return states.get("", states)

    def load(self, state: Mapping[str, Any]) -> None:
        for label, part in self.items():
            part.load(state[label] if label else state)
