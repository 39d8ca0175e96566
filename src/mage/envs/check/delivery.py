"""For the checker: actions that would not reach `step` as their author wrote them."""

import re
from collections.abc import Sequence

from mage.envs.protocol import SLOT
from mage.envs.slots import fits, has_slot

CHECK = "action delivery"
_TAG = re.compile(r"</?think>|[<＜][/／]?action[>＞]", re.IGNORECASE)

Flaw = tuple[str, str]
"""A problem and its fix."""


def fitting_slots(action: str, listed: Sequence[str]) -> list[str]:
    return [template for template in listed if has_slot(template) and fits(action, template)]


def flaw_in_free_text(action: str) -> Flaw | None:
    """A listed action with no slot always arrives whole. Any other is read out of a model's reply."""
    if tag := _TAG.search(action):
        return f"{action!r:.200} holds {tag[0]}, which is read as part of the reply.", "Use other markup."
    if action != action.strip():
        return f"{action!r:.200} would arrive without the white space at its ends.", "Leave that out."
    return None


def flaw_in_example(action: str, listed: Sequence[str]) -> Flaw | None:
    """For an action from `demonstrate` or `expert`."""
    if action in listed:
        return None
    for template in () if fitting_slots(action, listed) else listed:
        head, dots, tail = template.partition(SLOT)
        if dots and not has_slot(template) and action.startswith(head) and action.endswith(tail):
            problem = f"No model can write {action!r:.200}: in {template!r}, dots after a word are punctuation."
            return problem, f"To make them a slot, put a space or a bracket before the `{SLOT}`."
    return flaw_in_free_text(action)


class SlotLog:
    """How `step` has answered each action with a slot. Dots meant literally pass as they stand, and never filled."""

    def __init__(self) -> None:
        self._answers: dict[str, set[tuple[bool, bool]]] = {}

    def __bool__(self) -> bool:
        return bool(self._answers)

    def note(self, action: str, listed: Sequence[str], accepted: bool) -> None:
        for template in fitting_slots(action, listed):
            filled = action != template
            if not filled or action not in listed:
                self._answers.setdefault(template, set()).add((filled, accepted))

    def flaw(self) -> Flaw | None:
        for template, answers in self._answers.items():
            if answers == {(False, True), (True, False)}:
                problem = f"{template!r} is accepted only as it stands, but a model writes free text for its dots."
                return problem, "For punctuation, write the single character `…`."
        return None
