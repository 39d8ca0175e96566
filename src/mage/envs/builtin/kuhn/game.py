"""Kuhn poker on OpenSpiel's rules."""

import re
from collections.abc import Mapping, Sequence
from random import Random
from typing import Any

from mage.config.agent import Language
from mage.config.base import validate
from mage.envs.adapters.openspiel.game import SpielEpisode, SpielGame, State
from mage.envs.builtin.kuhn import opponents
from mage.envs.builtin.kuhn.words import DEEDS, WORDS
from mage.envs.protocol import Episode, Opponent, Options, Pick, Step, Task

_PASS, _BET = 0, 1
_KING = 2


def _hand(state: State) -> tuple[list[int], str]:
    """Both cards, and the betting so far."""
    history = state.history()
    return history[:2], "".join(["pb"[move] for move in history[2:]])


def _is_showdown(betting: str) -> bool:
    return not betting.endswith("bp")


class Kuhn(SpielGame):
    Options = Options
    game_name = "kuhn_poker"
    languages = ("en", "zh")

    def __init__(self, options: Any = None, language: Language = "en") -> None:
        super().__init__(options, language)
        self._words = words = WORDS[language]
        self.rules = words.rules
        self.opponents = opponents.opponents()
        self.mix = {"conservative": 3, "aggressive": 5, "equilibrium": 2}
        self.max_turns = 4
        self._moves = {name: move for move, name in enumerate(words.actions)}
        self._views: dict[tuple[int, ...], Step] = {}

    def view(self, state: State, seat: int) -> Step:
        key = (seat, *state.history())  # there are few, and training asks for them millions of times
        return self._views.get(key) or self._views.setdefault(key, super().view(state, seat))

    def describe(self, state: State, seat: int) -> str:
        cards, betting = _hand(state)
        if not state.is_terminal():
            return self._words.decisions[betting].format(card=self._words.cards[cards[seat]])
        shown = self._words.cards[cards[1 - seat]] if _is_showdown(betting) else ""
        return self._words.endings[seat, betting].format(card=shown)

    def moves(self, state: State) -> Mapping[str, int]:
        return self._moves

    def read_move(self, state: State, text: str) -> int | None:
        if text in self._moves:
            return self._moves[text]
        return self._words.synonyms[_hand(state)[1].endswith("b")].get(text.strip(" .。!！").lower())

    def strategy(self, opponent: Opponent, state: State) -> Sequence[tuple[int, float]]:
        seen = state.information_state_string()  # the card, then the betting
        bet = opponent.params[opponents.ROW_AFTER[seen[1:]]][int(seen[0])]
        return [(_PASS, 1 - bet), (_BET, bet)] if 0 < bet < 1 else [(int(bet), 1.0)]

    def best_move(self, state: State) -> str:
        """Sees both cards, and bets exactly when it is ahead."""
        cards, mover = state.history()[:2], state.current_player()
        return self._words.actions[cards[mover] > cards[1 - mover]]

    def reflection(self, state: State, seat: int) -> str | None:
        if not state.is_terminal():
            return None
        words, (cards, betting) = self._words, _hand(state)
        deed, card = DEEDS[seat, betting], cards[1 - seat] if _is_showdown(betting) else None
        seen = words.deeds[deed]
        if card is not None:
            seen = words.with_card.format(deed=seen, card=words.cards[card])
        if deed == "bet":
            advice = "habit" if card == _KING else "bluff"
        else:
            advice = "habit" if deed.endswith("called") else "nerve"
        return words.reflection.format(seen=seen, advice=words.advice[advice])

    def merge(self, playbook: str, reflection: str) -> str:
        """For each card, the last thing that the opponent was seen to do with it."""
        words, entries = self._words, []
        deeds = "|".join(sorted(words.deeds.values(), key=len, reverse=True))
        for card in words.cards:
            new = re.search(words.with_card.format(deed=f"({deeds})", card=card), reflection)
            old = re.search(words.playbook_entry.format(deed=f"({deeds})", card=card), playbook)
            found = new or old
            entries.append(words.playbook_entry.format(card=card, deed=found[1] if found else words.unseen))
        return words.space.join(entries)

    def situation(self, observation: str) -> str:
        return observation

    def start_enumerated(self, task: Task, pick: Pick) -> Episode:
        return SpielEpisode(self, task, pick, 0)

    def opponent_params(self, params: Mapping[str, Any], where: str) -> Mapping[str, Any]:
        return validate(opponents.Table, params, f"{where}.").model_dump(mode="json")

    def mutate(self, opponent: Opponent, rng: Random) -> Mapping[str, Any]:
        return opponents.mutated(opponent.params, rng)

    def invent(self, rng: Random) -> Opponent:
        return opponents.newcomer(rng)
