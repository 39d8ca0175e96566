"""The brief view: a real game, with its things named by their part in the task and its places numbered."""

import re
from collections.abc import Sequence
from random import Random

from mage.envs.builtin.alfworld.games import Chore
from mage.envs.builtin.alfworld.world import GO, OPEN, PUT, SWITCH, TAKE, TREATMENTS, Operator, World, kind_of
from mage.envs.protocol import Ending, Episode, Step

RULES = "Search the numbered places, and finish the task in {turns} turns."

_TASKS = {"look_at_obj_in_light": "Hold it under the lamp.", "pick_two_obj_and_place": "Deliver two."}
_DONE = {"take": "Taken.", "treat": "Treated.", "put": "Delivered.", "switch": "Switched."}
_REPORT = re.compile(r"(Object|Objects|Lamp|Shut|Nothing) at (\d+)\.")


def kinds_in(chore: Chore) -> list[str]:
    return [chore.pddl_params.object_target.lower(), chore.pddl_params.toggle_target.lower()]


class Errand(Episode):
    def __init__(self, chore: Chore, world: World, seed: int) -> None:
        """`seed` numbers the places: those without doors first, and otherwise at random."""
        self._world, self._state = world, world.start
        self._object, self._lamp = kinds_in(chore)
        self._treatment, tool = TREATMENTS.get(chore.task_type, ("", ""))
        self._destination = "" if self._lamp else chore.pddl_params.parent_target.lower()
        shuffled = Random(seed).sample(world.places, len(world.places))
        self._places = {str(n): place for n, place in enumerate(sorted(shuffled, key=world.with_doors.__contains__), 1)}
        self._count = len(self._places)
        for label, kind in (("goal", self._destination), ("tool", tool)):
            if first := next((place for place in world.places if kind_of(place) == kind), None):
                self._places[label] = first
        self._here, self._delivered = "", set[str]()
        self._seen: list[str] = []
        self._done: list[str] = []
        task = _TASKS.get(chore.task_type, "Treat it, and deliver it." if tool else "Deliver it.")
        self.opening = self._show(task)

    def _label(self, operator: Operator) -> str | None:
        if operator.name == TAKE:
            return "take" if kind_of(operator.thing) == self._object and operator.thing not in self._delivered else None
        if operator.name == PUT:
            return "put" if kind_of(operator.place) == self._destination else None
        if operator.name == SWITCH:
            return "switch" if kind_of(operator.thing) == self._lamp else None
        return {OPEN: "open", self._treatment: "treat"}.get(operator.name)

    def _show(self, text: str | None) -> Step:
        """Without a `text`, it reports the place, from the legal actions alone."""
        applicable = self._world.applicable(self._state)
        ways = {operator.place: operator for operator in applicable if operator.name == GO}
        others = [(self._label(operator), operator) for operator in applicable if operator.name != GO]
        self.operators = {label: operator for label, operator in reversed(others) if label}
        self.operators |= {label: ways[place] for label, place in self._places.items() if place in ways}
        if text is None:
            objects = len({operator.thing for label, operator in others if label == "take"})
            found = ["Object" + "s" * (objects > 1)] * bool(objects) + ["Lamp"] * ("switch" in self.operators)
            text = " ".join(f"{word} at {self._here}." for word in found or [self._otherwise()])
        self._seen.append(text)
        return Step(text, tuple(self.operators))

    def _otherwise(self) -> str:
        return "Shut" if "open" in self.operators else "Nothing" if self._here.isdigit() else "Arrived"

    def step(self, action: str) -> Step:
        label = action.strip().lower()
        if (operator := self.operators.get(label)) is None:
            return Step("Nothing happens.", tuple(self.operators), valid=False)
        self._state = operator.after(self._state)
        self._done.append(label)
        if operator.name == GO:
            self._here = label
        elif operator.name == PUT:
            self._delivered.add(operator.thing)
        step = self._show(_DONE.get(label))
        return Step(step.observation, reward=1.0, ending=Ending.WIN) if self._world.is_won(self._state) else step

    def demonstrate(self, reflections: Sequence[str], rng: Random) -> str | None:
        """Go where its notes saw what it needs. Otherwise search in order, on from the last place that they name."""
        offered, done = self.operators, self._done
        if done.count("take") == done.count("put"):
            return "take" if "take" in offered else self._seek("Object", reflections)
        if self._lamp:
            return "switch" if "switch" in offered else self._seek("Lamp", reflections)
        wanted, place = ("treat", "tool") if self._treatment and "treat" not in done else ("put", "goal")
        return next((label for label in (wanted, place, "open") if label in offered), None)

    def _seek(self, wanted: str, reflections: Sequence[str]) -> str:
        if "open" in self.operators and self._here.isdigit():
            return "open"
        noted, seen = (_REPORT.findall(" ".join(texts)) for texts in (reflections, self._seen))
        visited = [label for label in self._done if label.isdigit()]
        last_word = {place: word for word, place in seen}
        again = [place for word, place in seen if word in ("Lamp", "Objects") and last_word[place] == word]
        sighted = [place for word, place in noted if word.startswith(wanted) and place not in visited]
        sighted += [place for place in again if last_word[place].startswith(wanted) and place != self._here]
        resumed = int(noted[-1][1]) + (noted[-1][0] != "Shut") if noted else 1
        following = int(visited[-1]) + 1 if visited else resumed
        onward = (str((following + step - 1) % self._count + 1) for step in range(self._count))
        return next(place for place in (*sighted, *onward) if place in self.operators)
