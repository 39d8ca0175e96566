"""A game's grounded operators, which play in this process. A state is the set of true facts, as bits."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

GO, OPEN, TAKE, PUT, SWITCH = "gotolocation", "openobject", "pickupobject", "putobject", "toggleobject"
TREATMENTS = {
    "pick_clean_then_place_in_recep": ("cleanobject", "sinkbasin"),
    "pick_heat_then_place_in_recep": ("heatobject", "microwave"),
    "pick_cool_then_place_in_recep": ("coolobject", "fridge"),
}
"""By task type: the operator, and the kind of place where it works."""
OPERATORS = (GO, OPEN, TAKE, PUT, SWITCH, *(operator for operator, _ in TREATMENTS.values()))


def kind_of(name: str) -> str:
    return name.partition(" ")[0]


def _bits(facts: Iterable[int]) -> int:
    return sum(1 << fact for fact in set(facts))


class Condition(NamedTuple):
    true: int
    false: int

    @classmethod
    def of(cls, facts: Sequence[Iterable[int]]) -> "Condition":
        return cls(*map(_bits, facts))

    def holds(self, state: int) -> bool:
        return state & self.true == self.true and not state & self.false


class Operator(NamedTuple):
    name: str
    place: str
    thing: str
    deletes: Sequence[tuple[Condition, int]]
    adds: Sequence[tuple[Condition, int]]

    def after(self, state: int) -> int:
        deleted, added = (_bits(fact for when, fact in part if when.holds(state)) for part in (self.deletes, self.adds))
        return state & ~deleted | added


class World:
    def __init__(self, grounded: Mapping[str, Any]) -> None:
        self.start = _bits(grounded["start"])
        self._goals = [Condition.of(goal) for goal in grounded["goals"]]
        self._operators: dict[Condition, list[Operator]] = {}
        for name, place, thing, needs, *effects in grounded["operators"]:
            deletes, adds = ([(Condition.of(when), fact) for when, fact in part] for part in effects)
            self._operators.setdefault(Condition.of(needs), []).append(Operator(name, place, thing, deletes, adds))
        every = [operator for operators in self._operators.values() for operator in operators]
        self.places = sorted({operator.place for operator in every if operator.name == GO})
        self.with_doors = {operator.place for operator in every if operator.name == OPEN}
        self.applicable = lru_cache(maxsize=256)(self._applicable)

    def _applicable(self, state: int) -> Sequence[Operator]:
        return [each for needs, operators in self._operators.items() if needs.holds(state) for each in operators]

    def is_won(self, state: int) -> bool:
        return any(goal.holds(state) for goal in self._goals)
