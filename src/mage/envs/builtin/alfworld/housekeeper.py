"""A scripted player. It picks admissible commands by their PDDL operator, so it assumes no grammar."""

import re
from collections.abc import Iterable, Mapping, Sequence

from mage.envs.builtin.alfworld.games import Chore
from mage.envs.builtin.alfworld.session import View
from mage.envs.builtin.alfworld.world import GO, OPEN, PUT, SWITCH, TAKE, TREATMENTS, kind_of

Places = Mapping[str, str]
"""The receptacle that holds each object."""

_NAME = re.compile(r"[a-z]+ \d+")
# Where a person looks first: broad surfaces, then the rest, and last what must be opened one by one.
_FIRST = ("countertop", "diningtable", "desk", "coffeetable", "dresser", "sidetable", "sofa", "bed", "toilet")
_LAST = ("cabinet", "drawer")
_NAMED_IN_REFLECTION = 3


def _search_order(receptacle: str) -> tuple[bool, bool, str, int]:
    kind, number = receptacle.split()
    return kind not in _FIRST, kind in _LAST, kind, int(number)


class Housekeeper:
    """Follows an episode, whoever plays it, and knows only what its text has shown."""

    def __init__(self, chore: Chore, opening: View) -> None:
        targets = chore.pddl_params
        self._object, self._lamp = targets.object_target.lower(), targets.toggle_target.lower()
        self._destination = targets.parent_target.lower()
        self._treatment = TREATMENTS.get(chore.task_type)
        self._view = opening
        self._receptacles = sorted(set(_NAME.findall(opening.text)), key=_search_order)
        self._searched: list[str] = []
        self._seen: dict[str, str] = {}
        self._found: dict[str, str] = {}
        self._moved: dict[str, str] = {}
        self._treated: set[str] = set()
        self._held: str | None = None

    def observe(self, command: str, view: View) -> None:
        operator, names = self._view.commands[command], _NAME.findall(command)
        self._view = view
        if operator in (GO, OPEN) and names:
            self._searched.append(names[0])
            for thing in _NAME.findall(view.text):
                if kind_of(thing) in (self._object, self._lamp):
                    self._seen[thing] = names[0]
                    self._found.setdefault(thing, names[0])
        elif operator == TAKE:
            self._held = names[0]
        elif operator == PUT:
            self._held, self._moved[names[0]] = None, names[1]
        elif self._treatment and operator == self._treatment[0]:
            self._treated.add(names[0])

    def demonstrate(self, reflections: Sequence[str]) -> str | None:
        """Search first where reflections saw something, and last where they saw nothing."""
        text = " ".join(reflections)
        hinted, barren = re.findall(r"was at ([a-z]+ \d+)", text), _NAME.findall(text)
        order = sorted(self._receptacles, key=lambda place: (place not in hinted, place in barren))
        return self._act(self._seen, order)

    def expert(self, places: Places) -> str | None:
        return self._act({**places, **self._seen}, self._receptacles)

    def reflect(self) -> str:
        result = "won" if self._view.won else "lost"
        if self._found:
            facts = dict.fromkeys(f"a {kind_of(thing)} was at {place}" for thing, place in self._found.items())
            sightings = " and ".join(list(facts)[:_NAMED_IN_REFLECTION])
            return f"I {result}, and because {sightings}, I should go there first."
        places = ", ".join(list(dict.fromkeys(self._searched))[: 3 * _NAMED_IN_REFLECTION])
        where = f" at {places}" if places else ""
        return f"I {result} because I saw no {self._object}{where}, so I should look elsewhere."

    def _command(self, operator: str, *wanted: str) -> str | None:
        """The first admissible command of this operator that mentions all the wanted names or kinds."""
        for command, its_operator in self._view.commands.items():
            names = _NAME.findall(command)
            if its_operator == operator and set(wanted) <= {*names, *map(kind_of, names)}:
                return command
        return None

    def _reach(self, places: Iterable[str]) -> str | None:
        steps = (self._command(OPEN, place) or self._command(GO, place) for place in places)
        return next(filter(None, steps), None)

    def _pending(self, thing: str) -> bool:
        delivered = kind_of(self._moved.get(thing, "")) == self._destination and not self._lamp
        return not delivered or (self._treatment is not None and thing not in self._treated)

    def _seek(self, kind: str, places: Places, order: Sequence[str]) -> str | None:
        located = {**places, **self._moved}.items()
        known = [place for thing, place in located if kind_of(thing) == kind and self._pending(thing)]
        shut = [place for place in self._searched[-1:] if self._command(OPEN, place)]
        unsearched = [place for place in order if place not in self._searched]
        return self._reach([*known, *shut, *unsearched])

    def _act(self, places: Places, order: Sequence[str]) -> str | None:
        held = self._held
        if held is None:
            for command, operator in self._view.commands.items():
                thing = _NAME.findall(command)[0] if operator == TAKE else ""
                if kind_of(thing) == self._object and self._pending(thing):
                    return command
            return self._seek(self._object, places, order)
        if kind_of(held) != self._object:
            return self._command(PUT, held) or self._reach(p for p in order if p not in self._searched)
        if self._treatment and held not in self._treated:
            operator, appliance = self._treatment
            return self._command(operator, held) or self._reach([appliance])
        if self._lamp:
            return self._command(SWITCH, self._lamp) or self._seek(self._lamp, places, order)
        # A second object must join the first.
        used = [place for place in self._moved.values() if kind_of(place) == self._destination]
        destination = used[0] if used else self._destination
        return self._command(PUT, held, destination) or self._reach([destination])
