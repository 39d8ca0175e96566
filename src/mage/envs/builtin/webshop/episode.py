"""One visit to the shop."""

import re
from collections.abc import Mapping, Sequence
from random import Random

from mage.envs.builtin.webshop import shoppers
from mage.envs.builtin.webshop.browser import Browser, Place
from mage.envs.builtin.webshop.catalogue import Product
from mage.envs.builtin.webshop.goals import Goal
from mage.envs.builtin.webshop.score import reachable, score
from mage.envs.protocol import SLOT, Ending, Episode, Step

_ACTION = re.compile(r"(search|click)\s*\[(.*)\]", re.DOTALL)


class Visit(Episode):
    def __init__(self, browser: Browser, goal: Goal, partial_credit: bool) -> None:
        self._browser, self._goal, self._partial_credit = browser, goal, partial_credit
        self._turns = self._commitments = 0
        self._score = 0.0
        self.opening = self._show(Place())

    def step(self, action: str) -> Step:
        self._turns += 1
        place = self._follow(action)
        if place is None:
            return self._show(self._place, valid=False)
        if place.product and place.product is self._place.product:
            self._commitments += place.bought or place.chosen != self._place.chosen
        return self._check_out(place, place.product) if place.bought and place.product else self._show(place)

    def _follow(self, action: str) -> Place | None:
        parsed = _ACTION.fullmatch(action.strip().lower())
        if not parsed or not (argument := parsed[2].strip()):
            return None
        target = argument if parsed[1] == "search" else self._page.links.get(argument)
        return self._browser.search(target) if isinstance(target, str) else target

    def _show(self, place: Place, valid: bool = True) -> Step:
        self._place, self._page = place, self._browser.draw(place)
        searches = [] if self._browser.checked else [f"search[{SLOT}]"]
        actions = [*searches, *(f"click[{label}]" for label in self._page.links)]
        return Step(self._browser.join(self._page.strings), actions, valid=valid)

    def _check_out(self, place: Place, product: Product) -> Step:
        self._place, self._score = place, score(self._goal, product, place.chosen.values())
        won, scored = self._score == 1, f"Score: {self._score:.2f}"
        if self._browser.checked:
            strings = [f"Result {place.rank} {'matched' if won else 'fell short'}."]
        elif self._browser.compact:
            strings = [f"Bought result {place.rank}", scored]
        else:
            options = ", ".join(f"{name}: {value}" for name, value in place.chosen.items())
            strings = ["Purchased", product.asin, "Options", options or "none", scored]
        return Step(
            self._browser.join(strings),
            reward=self._score if self._partial_credit else float(won),
            ending=Ending.WIN if won else Ending.LOSS,
        )

    def demonstrate(self, reflections: Sequence[str], rng: Random) -> str:
        return shoppers.demonstrate(self._browser, self._place, reflections, rng)

    def reflect(self) -> str:
        return shoppers.reflect(self._browser, self._place, won=self._score == 1)

    def expert(self) -> str:
        return shoppers.expert(self._browser, self._place, self._goal)

    def statistics(self) -> Mapping[str, float]:
        return {
            "exploratory_share": 1 - self._commitments / self._turns if self._turns else 0.0,
            "bought": float(self._place.bought),
            "score": self._score,
            "unreachable_goal": float(not reachable(self._goal)),
        }
