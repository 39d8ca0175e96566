"""ALFWorld's games, sets and episodes."""

import os
import weakref
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from hashlib import sha256
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from random import Random
from typing import Literal

from pydantic import PositiveFloat, PositiveInt

from mage.config.agent import Language
from mage.core.errors import InputError, missing_extra
from mage.envs.builtin.alfworld import errand
from mage.envs.builtin.alfworld.games import SOURCE, Game, find_games
from mage.envs.builtin.alfworld.housekeeper import Housekeeper
from mage.envs.builtin.alfworld.pool import Pool
from mage.envs.builtin.alfworld.session import Session, Views
from mage.envs.builtin.alfworld.world import World
from mage.envs.protocol import Ending, Environment, Episode, Options, Split, Step, Task

_REFUSAL = "Nothing happens."
_KEPT_WORLDS = 512


class AlfWorldOptions(Options):
    data: str | None = None
    """The folder that holds `json_2.1.1`; null takes `ALFWORLD_DATA`, then `~/.cache/alfworld`."""
    test_games: Literal["valid_unseen", "valid_seen"] = "valid_unseen"
    """The test set. The other of the two is the validation set."""
    view: Literal["text", "brief"] = "text"
    """`brief` numbers the places, names things by their part in the task, and plays in this process."""
    max_turns: PositiveInt = 10
    """Turns in an episode."""
    workers: PositiveInt = 4
    """Games in play at once, each in its own process."""
    worker_timeout: PositiveFloat = 60
    """Seconds that a worker has to load a game or take a step, before it is killed."""


class Household(Episode):
    def __init__(self, game: Game, session: Session) -> None:
        self._session = session
        self._view = session.play()
        self._places = self._view.places
        self._housekeeper = Housekeeper(game.chore, self._view)
        self.opening = Step(self._view.text, list(self._view.commands))

    def step(self, action: str) -> Step:
        command = " ".join(action.lower().split())
        if command not in self._view.commands:
            return Step(_REFUSAL, list(self._view.commands), valid=False)
        self._view = view = self._session.play(command)
        self._housekeeper.observe(command, view)
        if view.won:
            return Step(view.text, reward=1.0, ending=Ending.WIN)
        return Step(view.text, list(view.commands))

    def demonstrate(self, reflections: Sequence[str], rng: Random) -> str | None:
        return self._housekeeper.demonstrate(reflections)

    def reflect(self) -> str:
        return self._housekeeper.reflect()

    def expert(self) -> str:
        return self._housekeeper.expert(self._places) or next(iter(self._view.commands))

    def close(self) -> None:
        self._session.close()


def _by_turns(games: Sequence[Game]) -> list[str]:
    """Task types take turns, so that a short evaluation meets all of them."""
    seen: Counter[str] = Counter()
    turns = []
    for game in games:
        seen[game.chore.task_type] += 1
        turns.append((seen[game.chore.task_type], game.name))
    return [name for _, name in sorted(turns)]


class AlfWorld(Environment):
    Options = AlfWorldOptions
    options: AlfWorldOptions

    def __init__(self, options: AlfWorldOptions | None = None, language: Language = "en") -> None:
        super().__init__(options, language)
        if not all(map(find_spec, ("alfworld", "textworld", "fast_downward"))):
            raise missing_extra("alfworld", "ALFWorld")
        self.max_turns, self.workers = self.options.max_turns, self.options.workers
        self.rules = (
            f"You are in a house. Finish the task within {self.max_turns} turns, one command a turn. Go to a "
            "place to see or use it, and open it if it is closed. You can carry one object."
        )
        if self.options.view == "brief":
            self.rules, self.workers = errand.RULES.format(turns=self.max_turns), 0
            self.always_answers = True  # only grounding could hang, and its worker has a time limit
        self._world = lru_cache(maxsize=_KEPT_WORLDS)(self._ground)
        named = self.options.data or os.environ.get("ALFWORLD_DATA") or "~/.cache/alfworld"
        self._data = Path(named).expanduser().absolute()
        self.games = {game.name: game for game in find_games(self._data)}
        self._folders: dict[Split, str] = {
            "train": "train" if any(game.folder == "train" for game in self.games.values()) else "valid_train",
            "validation": "valid_seen" if self.options.test_games == "valid_unseen" else "valid_unseen",
            "test": self.options.test_games,
        }
        digest = sha256(" ".join(f"{name} {game.digest}" for name, game in self.games.items()).encode())
        self.data_version = (
            f"alfworld {version('alfworld')}, textworld {version('textworld')}, {len(self.games):,} games, "
            f"test set {self.options.test_games}, sha256 {digest.hexdigest()[:12]}"
        )
        # Importing alfworld creates the folder ALFWORLD_DATA. A fixed hash seed fixes the order of its sets.
        variables = {"ALFWORLD_DATA": str(self._data), "PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1"}
        self.pool = Pool(variables, self.options.worker_timeout)
        self._views = Views()
        weakref.finalize(self, self.pool.close)

    def items(self, split: Split | None) -> Sequence[str]:
        if split is None:
            return list(self.games)
        folder = self._folders[split]
        if not (games := [game for game in self.games.values() if game.folder == folder]):
            raise InputError(f"{self._data} has no solvable games in {folder}, the {split} set. {SOURCE}")
        return _by_turns(games)

    def _game(self, task: Task) -> Game:
        if task.item is None:
            names = self.items(task.split)
            return self.games[names[task.seed % len(names)]]
        return self.games[task.item]

    def category(self, task: Task) -> str:
        return self._game(task).chore.task_type

    def _ground(self, name: str) -> World:
        game, worker = self.games[name], self.pool.acquire(name)
        try:
            return World(worker.ask({"ground": str(game.path), "kinds": errand.kinds_in(game.chore)}))
        finally:
            self.pool.release(worker)

    def start(self, task: Task, seed: int) -> Episode:
        game = self._game(task)
        if self.options.view == "brief":
            return errand.Errand(game.chore, self._world(game.name), task.seed)
        return Household(game, Session(game, self.pool, self._views))

    def close(self) -> None:
        self.pool.close()
