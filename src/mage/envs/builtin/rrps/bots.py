"""OpenSpiel's RoShamBo bots, each as a function of a key and the match so far.

A bot keeps state that cannot be copied, and draws from C's one global generator. So that generator is seeded from the
key and the throw's number before every call, and a bot that is asked about another past is rebuilt by replaying it.
"""

import ctypes
from threading import Lock
from typing import Any

import pyspiel

from mage.core.keys import derive

MATCH: int = pyspiel.ROSHAMBO_NUM_THROWS
NAMES: tuple[str, ...] = tuple(sorted(pyspiel.roshambo_bot_names(), key=str.lower))

_GAME = pyspiel.create_repeated_game("matrix_rps", {"num_repetitions": MATCH})
_C_LIBRARY = ctypes.CDLL(None)
_GENERATOR = Lock()


def payoff(own: int, other: int) -> int:
    """Rock is 0, paper 1 and scissors 2."""
    return (own - other + 1) % 3 - 1


class Bot:
    def __init__(self, name: str, key: int) -> None:
        self._name, self._key = name, key
        self._past: bytes | None = None

    def __deepcopy__(self, memo: object) -> "Bot":
        """Its state is only a cache, so copies can share it."""
        return self

    def _seed(self, purpose: int | str) -> None:
        _C_LIBRARY.srandom(ctypes.c_uint(derive(self._key, purpose) >> 32))

    def _think(self, throws: int) -> None:
        self._seed(throws)
        self._next: int = self._bot.step(self._state)

    def _begin(self) -> bytes:
        self._seed("start")
        self._bot: Any = pyspiel.make_roshambo_bot(0, self._name, MATCH)
        self._state = _GAME.new_initial_state()
        self._think(0)
        return b""

    def throw(self, past: bytes) -> int:
        """`past` has two bytes for each throw so far: the bot's own, and then its rival's."""
        if len(past) >= 2 * MATCH:  # a bot would write past its buffers
            raise ValueError(f"a match has only {MATCH} throws")
        with _GENERATOR:
            known = self._past if self._past is not None and past.startswith(self._past) else self._begin()
            for at in range(len(known), len(past), 2):
                self._state.apply_actions([past[at], past[at + 1]])
                self._think(at // 2 + 1)
            self._past = past
            return self._next
