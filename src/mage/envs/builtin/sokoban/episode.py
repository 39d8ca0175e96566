"""One attempt at a level, with its expert and its demonstrator."""

import re
from collections.abc import Mapping, Sequence
from functools import cache, reduce
from itertools import product
from random import Random
from typing import NamedTuple

from mage.envs.builtin.sokoban.level import MOVES, Level
from mage.envs.builtin.sokoban.solver import solve
from mage.envs.protocol import Ending, Episode, Step

MOVE_REWARD = -0.1
BOX_REWARD = 1.0
SOLVED_REWARD = 10.0

_LESSON = re.compile(r"should (keep|avoid) opening with ([a-z ]+?) because")


class Play(NamedTuple):
    """How a level is played."""

    turns: int
    moves_per_turn: int
    compass: bool
    shortest: bool
    """Whether the level is small enough to search for shortest solutions."""
    demonstrator_skill: float


@cache
def _actions(moves_per_turn: int) -> tuple[str, ...]:
    lengths = range(1, moves_per_turn + 1)
    return tuple(" ".join(moves) for length in lengths for moves in product(MOVES, repeat=length))


class SokobanEpisode(Episode):
    def __init__(self, level: Level, play: Play) -> None:
        self._level, self._play = level, play
        self._actions = _actions(play.moves_per_turn)
        self._turns = self._moves = 0
        self._first_action: str | None = None
        self._plan: tuple[str, ...] = ()
        self._hopeless = False
        self.opening = Step(self._view(), self._actions)

    def step(self, action: str) -> Step:
        moves = re.sub(r"[,;|]", " ", action.lower()).split()
        valid = 0 < len(moves) <= self._play.moves_per_turn and all(move in MOVES for move in moves)
        self._turns += 1
        # An invalid turn costs as much as the longest valid one, so that stalling never pays.
        reward = round(self._walk(moves) if valid else MOVE_REWARD * self._play.moves_per_turn, 6)
        if self._level.solved:
            return Step(self._last_view("solved"), reward=reward + SOLVED_REWARD, ending=Ending.WIN)
        if self._turns == self._play.turns:
            return Step(self._last_view("out of turns"), reward=reward, ending=Ending.OUT_OF_TURNS, valid=valid)
        return Step(self._view(), self._actions, reward, valid=valid)

    def _walk(self, moves: Sequence[str]) -> float:
        self._first_action = self._first_action or " ".join(moves)
        placed, made = self._level.placed, self._moves
        for move in moves:
            if not self._level.solved:
                self._level = self._level.after(move)
                self._plan = self._plan[1:] if self._plan[:1] == (move,) else ()
                self._moves += 1
        return MOVE_REWARD * (self._moves - made) + BOX_REWARD * (self._level.placed - placed)

    def _view(self) -> str:
        return self._level.compass() if self._play.compass else self._level.grid()

    def _last_view(self, verdict: str) -> str:
        return verdict if self._play.compass else f"{self._view()}\n{verdict}"

    def expert(self) -> str:
        """The next turn of a solution. Once the solver has found none, any move will do."""
        if not (self._plan or self._hopeless):
            within = self._play.turns * self._play.moves_per_turn if self._play.shortest else None
            self._plan = solve(self._level, within) or ()
            self._hopeless = not self._plan
        return " ".join(self._plan[: self._play.moves_per_turn]) or self._useful()[0]

    def demonstrate(self, reflections: Sequence[str], rng: Random) -> str:
        """Guess the opening, by what the reflections say of earlier ones. Then mostly follow the solver."""
        if self._turns:
            skilled = rng.random() < self._play.demonstrator_skill
            return self.expert() if skilled else rng.choice(self._useful())
        lessons = {opening: verb for text in reflections for verb, opening in _LESSON.findall(text)}
        if won := [opening for opening, verb in lessons.items() if verb == "keep" and opening in self._actions]:
            return str(won[-1])
        useful = self._useful()
        return rng.choice([action for action in useful if action not in lessons] or useful)

    def _useful(self) -> Sequence[str]:
        """The actions that change the position."""
        level = self._level
        return [each for each in self._actions if reduce(Level.after, each.split(), level) != level] or MOVES

    def reflect(self) -> str:
        if self._first_action is None:
            return "I should name a move because I made none."
        verb, outcome = ("keep", "won") if self._level.solved else ("avoid", "lost")
        return f"I should {verb} opening with {self._first_action} because I {outcome}."

    def statistics(self) -> Mapping[str, float]:
        return {"moves": self._moves, "boxes_placed": self._level.placed / self._level.boxes.bit_count()}
