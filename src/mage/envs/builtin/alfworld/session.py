"""A game in progress. Games are deterministic, so a worker is asked only about play that is new."""

from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from threading import Lock

from mage.envs.builtin.alfworld.games import Game
from mage.envs.builtin.alfworld.pool import Pool, Worker

History = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class View:
    text: str
    won: bool
    commands: Mapping[str, str]
    """Each admissible command, with the PDDL operator behind it."""
    places: Mapping[str, str]
    """Hidden state, in the first view alone: each object, with a receptacle that holds it."""


class Views:
    """The most recently used views, by game and the commands that led to them."""

    def __init__(self, capacity: int = 20_000) -> None:
        self._views: OrderedDict[tuple[str, History], View] = OrderedDict()
        self._capacity = capacity
        self._lock = Lock()

    def get(self, game: str, history: History) -> View | None:
        with self._lock:
            if view := self._views.get((game, history)):
                self._views.move_to_end((game, history))
            return view

    def put(self, game: str, history: History, view: View) -> None:
        with self._lock:
            self._views[game, history] = view
            if len(self._views) > self._capacity:
                self._views.popitem(last=False)


class Session:
    def __init__(self, game: Game, pool: Pool, views: Views) -> None:
        self._game, self._pool, self._views = game, pool, views
        self._worker: Worker | None = None
        self._history: History = ()
        self._sent = 0

    def play(self, *commands: str) -> View:
        self._history += commands
        if view := self._views.get(self._game.name, self._history):
            return view
        try:
            view = self._catch_up()
        except BaseException:
            self.close()
            raise
        self._views.put(self._game.name, self._history, view)
        return view

    def _catch_up(self) -> View:
        requests = [{"load": str(self._game.path)}, *({"action": command} for command in self._history)]
        if self._worker is None:
            self._worker, self._sent = self._pool.acquire(self._game.name), 0
        replies = [self._worker.ask(request) for request in requests[self._sent :]]
        self._sent = len(requests)
        return View(**replies[-1])

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            self._pool.release(worker)
