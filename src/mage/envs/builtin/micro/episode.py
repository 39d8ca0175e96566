"""A battle as text: orders in, short reports out."""

from collections.abc import Mapping
from itertools import product
from math import ceil

from mage.envs.builtin.micro.battle import Battle, Conduct
from mage.envs.builtin.micro.tactics import ORDERS, Tactic
from mage.envs.protocol import Ending, Episode, Step

OPENING_SECONDS = 5.0
TIME_LIMIT = 25.0
ACTIONS = tuple(ORDERS)

_WORDS = {
    Conduct.STOOD: "stood still",
    Conduct.ADVANCED: "walked in",
    Conduct.RAN: "ran in",
    Conduct.TOOK_COVER: "took cover",
    Conduct.BACKED_AWAY: "backed away",
    Conduct.CIRCLED: "circled round",
}
_ENDINGS = {
    Ending.WIN: ("won", 1.0),
    Ending.DRAW: ("drew", 0.0),
    Ending.LOSS: ("lost", -1.0),
    Ending.OUT_OF_TURNS: ("timeout", -1.0),
}


class MicroEpisode(Episode):
    def __init__(self, battle: Battle, style: Tactic, matchup: str, order_seconds: float) -> None:
        self._battle, self._style, self._order_seconds = battle, style, order_seconds
        self._most_telling = Conduct.STOOD
        self.opening = Step(matchup, ACTIONS)

    def _next_order_at(self) -> float:
        now = self._battle.time
        return min(TIME_LIMIT, now + self._order_seconds if now else OPENING_SECONDS)

    def _ending(self) -> Ending | None:
        battle = self._battle
        if battle.decided:
            return Ending.WIN if battle.ours else Ending.LOSS if battle.theirs else Ending.DRAW
        return Ending.OUT_OF_TURNS if battle.time >= TIME_LIMIT else None

    def step(self, action: str) -> Step:
        order = ORDERS.get(action.strip().lower())
        conduct = self._battle.fight(order, self._style, self._next_order_at())
        self._most_telling = max(self._most_telling, conduct)
        if ending := self._ending():
            word, reward = _ENDINGS[ending]
            report = f"{word}, they {_WORDS[self._most_telling]}"
            return Step(report, reward=reward, ending=ending, valid=order is not None)
        ours, theirs = (ceil(9 * strength - 1e-9) for strength in self._battle.strengths)
        return Step(f"they {_WORDS[conduct]}, {ours} to {theirs}", ACTIONS, valid=order is not None)

    def _margin(self, now: str, later: str) -> tuple[bool, float]:
        battle = self._battle.fork()
        battle.fight(ORDERS[now], self._style, self._next_order_at())
        battle.fight(ORDERS[later], self._style, TIME_LIMIT)
        ours, theirs = battle.strengths
        return not theirs, ours - theirs

    def expert(self) -> str:
        """Knowing the style, play out each order followed by each standing order, and take the best."""
        return max(product(ACTIONS, repeat=2), key=lambda orders: self._margin(*orders))[0]

    def reflect(self) -> str:
        return f"I should plan ahead because they {_WORDS[self._most_telling]}."

    def statistics(self) -> Mapping[str, float]:
        ours, theirs = self._battle.strengths
        return {"seconds": self._battle.time, "strength_left": ours, "enemy_strength_left": theirs}
