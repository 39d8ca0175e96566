"""Tic-Tac-Toe on OpenSpiel's rules."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from mage.config.agent import Language
from mage.config.base import validate
from mage.envs.adapters.openspiel.game import RANDOM, SEARCHERS, SpielGame, State
from mage.envs.builtin.tictactoe import patterns
from mage.envs.builtin.tictactoe.board import CELLS, best_cell
from mage.envs.protocol import Opponent, Options

_MARKS = "XO"
# All open alike, so the first reply comes before they can be told apart, and no one reply beats them all.
_ORDERS = ("237581046", "286431507", "273156048", "205641387")
_RATIONALITY = 0.9


@dataclass(frozen=True)
class _Words:
    rules: str
    actions: Sequence[str]
    places: Sequence[str]
    you_are: str
    you_open: str
    they_took: str
    over: str
    reflection: str
    outcomes: Mapping[float, tuple[str, str]]
    """By reward: what happened, and a suggestion."""


_WORDS = {
    "en": _Words(
        rules="Tic-Tac-Toe on cells 0 to 8, by rows. Three in a line wins.",
        actions="012345678",
        places=("northwest", "north", "northeast", "west", "centre", "east", "southwest", "south", "southeast"),
        you_are="You are {mark}.",
        you_open="You open.",
        they_took="They:{cell}",
        over="Over.",
        reflection="I {outcome} because they chose {first} then {second}, so I should {advice}.",
        outcomes={1: ("won", "persist"), 0: ("drew", "experiment"), -1: ("lost", "defend")},
    ),
    "zh": _Words(
        rules="井字棋：九个格子按行排列，从左上到右下。先连成一线者获胜。",
        actions=("左上", "正上", "右上", "正左", "中心", "正右", "左下", "正下", "右下"),
        places=("西北", "正北", "东北", "正西", "中央", "正东", "西南", "正南", "东南"),
        you_are="你执{mark}。",
        you_open="你先下。",
        they_took="对手：{cell}",
        over="结束。",
        reflection="我{outcome}，因为对手先选：{first}，再选：{second}，我应该{advice}。",
        outcomes={1: ("赢了", "坚持"), 0: ("和了", "尝试"), -1: ("输了", "防守")},
    ),
}


class TicTacToeOptions(Options):
    board: bool = True
    """Draw the board at each turn. False names only the opponent's move, which takes far fewer tokens."""


class TicTacToe(SpielGame):
    Options = TicTacToeOptions
    game_name = "tic_tac_toe"
    languages = ("en", "zh")

    def __init__(self, options: Any = None, language: Language = "en") -> None:
        super().__init__(options, language)
        self._words = _WORDS[language]
        self.rules = self._words.rules
        self.opponents = [
            *SEARCHERS,
            *patterns.opponents(_ORDERS, "pattern", _RATIONALITY),
            *patterns.opponents(patterns.PAPER_ORDERS, "bare-pattern", 0, held_out=True),
            RANDOM,
        ]
        self.mix = {"mcts-100": 3, "pattern": 5, "random": 2}
        self.max_turns = 8

    def describe(self, state: State, seat: int) -> str:
        words, history = self._words, state.history()
        if not history:
            news = words.you_open
        elif len(history) % 2 == seat:
            news = words.they_took.format(cell=words.actions[history[-1]])
        else:
            news = words.over
        if not self.options.board:
            return news
        return "\n".join([words.you_are.format(mark=_MARKS[seat]), *self._board(history), news])

    def _board(self, history: Sequence[int]) -> list[str]:
        cells = [_MARKS[history.index(cell) % 2] if cell in history else self._words.actions[cell] for cell in CELLS]
        return [" ".join(cells[row : row + 3]) for row in (0, 3, 6)]

    def moves(self, state: State) -> Mapping[str, int]:
        return {self._words.actions[cell]: cell for cell in state.legal_actions()}

    def read_move(self, state: State, text: str) -> int | None:
        numbers = {str(cell): cell for cell in state.legal_actions()}
        return (numbers | dict(self.moves(state))).get(unicodedata.normalize("NFKC", text))

    def strategy(self, opponent: Opponent, state: State) -> Sequence[tuple[int, float]] | None:
        if "order" in opponent.params:
            return patterns.strategy(opponent.params, state.history())
        return super().strategy(opponent, state)

    def best_move(self, state: State) -> str:
        return self._words.actions[best_cell(state.history())]

    def reflection(self, state: State, seat: int) -> str | None:
        if not state.is_terminal():
            return None
        first, second = (self._words.places[cell] for cell in state.history()[1 - seat :: 2][:2])
        outcome, advice = self._words.outcomes[state.returns()[seat]]
        return self._words.reflection.format(outcome=outcome, first=first, second=second, advice=advice)

    def opponent_params(self, params: Mapping[str, Any], where: str) -> Mapping[str, Any]:
        if "simulations" in params:
            return super().opponent_params(params, where)
        return validate(patterns.Pattern, params, f"{where}.").model_dump()

    def mutate(self, opponent: Opponent, rng: Random) -> Mapping[str, Any]:
        return patterns.mutated(opponent.params, rng) if "order" in opponent.params else super().mutate(opponent, rng)

    def invent(self, rng: Random) -> Opponent:
        return patterns.newcomer(rng)
