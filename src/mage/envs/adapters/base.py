"""What the adapters share: seats, opponents, illegal actions and endings, around another library's game."""

import logging
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.metadata import version
from random import Random
from typing import Any, ClassVar

from pydantic import Field, PositiveInt
from pydantic.json_schema import SkipJsonSchema

from mage.config.agent import Language
from mage.core.errors import InputError, missing_extra, suggest
from mage.core.keys import derive
from mage.envs.adapters.isolation import Isolation
from mage.envs.adapters.repertoire import Repertoire
from mage.envs.protocol import Ending, Environment, Episode, Opponent, Options, Step, Task
from mage.envs.slots import has_slot

log = logging.getLogger(__name__)


class Game(ABC):
    """One play of another library's game. Every call to it is made under an `Isolation`."""

    mover: int | None = 0
    """The player to move, or None once the game is over."""
    totals: list[float]
    """Each player's reward so far."""
    truncated: bool = False
    win_reward: float = 1.0
    """The least total that wins a one-player game."""
    max_turns: int = Environment.max_turns
    hides_task: bool = True
    """Whether a one-player game's seed sets something to find out, and not just a deal or a roll of the dice."""
    draws_task_late: bool = False
    """The task is drawn after the first move, so keeping it means keeping the whole stream of chance."""

    @abstractmethod
    def look(self, player: int) -> Step:
        """What the player sees, and their legal actions. Called once for each turn, and at the end."""

    @abstractmethod
    def play(self, action: str) -> bool:
        """Make the mover's move, and say whether the game accepted it."""

    def judge(self) -> Ending | None:
        """How a finished one-player game ended, if it says more than its total does."""
        return None

    def reseed(self, seed: int) -> None:  # noqa: B027
        """From here on, draw from `seed` in any generator of the game's own."""

    def sample(self) -> str | None:
        """A random action, where they cannot be listed."""
        return None

    def attempt(self, action: str) -> str | None:
        """Make the mover's move, or else give the game's reason for refusing it, at no cost to the mover."""
        raise NotImplementedError

    @abstractmethod
    def close(self) -> None: ...


def _lists_all(actions: Sequence[str]) -> bool:
    return bool(actions) and not any(map(has_slot, actions))


def _plain(action: str) -> str:
    return action.strip().removeprefix("[").removesuffix("]").strip().casefold()


class AdaptedEpisode(Episode):
    def __init__(self, adapter: "Adapter", task: Task, seed: int) -> None:
        first_seed = task.seed if adapter.keeps_task else seed
        self._isolation = Isolation(first_seed)
        self._rng = Random(derive(seed, "random moves"))
        self._seat = task.seat
        self._hosted = task.opponent is not None and not task.opponent.scripted
        self._win_reward = adapter.win_reward
        self._by_total = adapter.options.scored_as_stored or adapter.options.win_reward is not None
        self._paid = 0.0
        self._actions: Sequence[str] = ()
        self._repertoire = adapter.repertoire
        self._played = defaultdict[int | None, set[str]](set)  # by player, since another's moves may be secret
        with self._isolation.active():
            self._game = adapter.open(first_seed % 2**32)  # NumPy's global generator takes no larger seed
            if adapter.keeps_task and not self._game.draws_task_late:  # the same task, with fresh dice
                self._isolation.reseed(dice := derive(seed, "dice"))
                self._game.reseed(dice)
            self.opening = self._next_turn()

    def step(self, action: str) -> Step:
        with self._isolation.active():
            if not _lists_all(self._actions):
                self._played[self._game.mover].add(action)
                return self._next_turn(self._game.play(action))
            alike = (legal for legal in self._actions if _plain(legal) == _plain(action))
            if legal := action if action in self._actions else next(alike, None):
                return self._next_turn(self._game.play(legal))
            # Standing still would dodge a game's step costs, and many libraries raise on an illegal move.
            player, substitute = self._game.mover, self._play_at_random(self._actions)
            note = f"That was not a legal action, so {substitute} was played for you.\n"
            return self._next_turn(valid=False, notes={player: note})

    def _play_at_random(self, actions: Sequence[str]) -> str:
        action = self._rng.choice(actions or ["pass"])
        if not self._game.play(action):  # going on would hand the agent a win by forfeit
            raise RuntimeError(f"the game refused {action!r}: its list of moves is too loose for random play")
        return action

    def _next_turn(self, valid: bool = True, notes: Mapping[int | None, str] | None = None) -> Step:
        game = self._game
        while game.mover is not None and game.mover != self._seat and not self._hosted:
            theirs = game.look(game.mover)
            if theirs.actions or not self._repertoire.moves:
                self._play_at_random(theirs.actions)
            elif not self._repertoire.play(game, theirs.observation, self._rng):
                raise RuntimeError("the random opponent found no move that the game accepts")
        player = self._seat if game.mover is None else game.mover
        view = game.look(player)
        observation = (notes or {}).get(player, "") + view.observation
        self._actions = () if game.mover is None else view.actions
        examples = self._examples()
        if player != self._seat:
            return Step(observation, self._actions, valid=valid, for_opponent=True, examples=examples)
        # What arrived on the other player's turns is paid with the agent's next step.
        reward, self._paid = game.totals[player] - self._paid, game.totals[player]
        return Step(observation, self._actions, reward, self._ending(player), valid, examples=examples)

    def _examples(self) -> Sequence[str]:
        mover = self._game.mover
        return () if mover is None or _lists_all(self._actions) else self._repertoire.after(self._played[mover])

    def _ending(self, player: int) -> Ending | None:
        totals = self._game.totals
        if self._game.mover is not None:
            return None
        if len(totals) == 2:
            lead = totals[player] - totals[1 - player]
            return Ending.WIN if lead > 0 else Ending.LOSS if lead < 0 else Ending.DRAW
        if not self._by_total and (ending := self._game.judge()):
            return ending
        if totals[player] >= self._win_reward - 1e-9:  # partial rewards may add up to a hair less
            return Ending.WIN
        return Ending.OUT_OF_TURNS if self._game.truncated else Ending.LOSS

    def demonstrate(self, reflections: Sequence[str], rng: Random) -> str | None:
        if _lists_all(self._actions):
            return None
        with Isolation(rng.getrandbits(64)).active():  # its own, so that asking never changes the game
            action = self._game.sample()
        return rng.choice(examples) if action is None and (examples := self._examples()) else action

    def opponent_ending(self) -> Step | None:
        if not self._hosted or self._game.mover is not None:  # `max_turns` may have cut the game short
            return None
        player = 1 - self._seat
        with self._isolation.active():
            observation = self._game.look(player).observation
        return Step(observation, reward=self._game.totals[player], ending=self._ending(player))

    def close(self) -> None:
        with self._isolation.active():
            self._game.close()


class AdapterOptions(Options):
    game: str = ""
    """The library's name for the game. `env.name=LIBRARY:GAME` sets it."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Passed to the library's `make`."""
    rules: str | None = None
    """What the agent is told about the game; null gives a line that names it."""
    max_turns: PositiveInt | None = None
    """The agent's turns in an episode; null takes the game's own limit, or else 100."""
    forfeit: float = -1.0
    """Added to the reward when `max_turns` cuts a game short."""
    win_reward: float | None = None
    """The least total that wins a one-player game; null asks the game, or else takes its reward threshold or 1."""
    keep_task: bool | None = None
    """Keep the game's secret or puzzle through a meta-episode; null keeps it if a one-player game has one."""
    scored_as_stored: SkipJsonSchema[bool] = False
    """Only for a run that was stored so: pay what the library pays, even in error, and judge by the total alone."""

    @property
    def imports_users_module(self) -> bool:
        """As Gymnasium does for `module:Name-v0`."""
        return ":" in self.game and not self.game.lower().startswith("gem:")


class Adapter(Environment):
    """Opens one game at start-up, to learn its shape and to fail early on a bad name or `kwargs`."""

    Options = AdapterOptions
    library: ClassVar[str]
    """The name of the adapter, its extra and its package."""
    example: ClassVar[str]

    def __init__(self, options: Any = None, language: Language = "en") -> None:
        super().__init__(options, language)
        options = self.options
        if not options.game:
            raise InputError(f"Name a game, as in env.name={self.library}:{self.example}.")
        with Isolation(0).active():
            self.load()
            game = self.open(0)
            listed = game.mover is not None and _lists_all(game.look(game.mover).actions)
            game.close()
        self.seats = len(game.totals)
        if self.seats > 2:
            raise InputError(f"{options.game} has {self.seats} players. Choose a game for one or two.")
        self.hosts_players = self.seats == 2
        with Isolation(0).active():
            self.repertoire = Repertoire() if listed else self.learn_moves()
        if self.hosts_players and (listed or self.repertoire.plays_to_the_end):
            # One that lists no moves stays out of the default mix of a recipe that has opponents of its own.
            self.opponents = (Opponent("random", held_out=not listed),)
            self.mix = None if listed else {"random": 1.0}
        self.rules = options.rules or f"You are playing {options.game}. Earn as much reward as you can."
        self.max_turns = options.max_turns or game.max_turns
        self.forfeit = options.forfeit
        self.win_reward: float = game.win_reward if options.win_reward is None else options.win_reward
        hides_task = self.seats == 1 and game.hides_task
        self.keeps_task: bool = hides_task if options.keep_task is None else options.keep_task
        self._say_what_is_kept()

    def _say_what_is_kept(self) -> None:
        if self.keeps_task:
            self.data_version = f"{self.data_version}, one task for each meta-episode"
        if self.options.keep_task is not None:
            return
        if self.keeps_task:
            choice = (
                "keeps its hidden task through a meta-episode. Set env.keep_task=false to draw one for each episode"
            )
        else:
            choice = "is dealt afresh in every episode. Set env.keep_task=true if its seed hides something to learn"
        log.warning("%s %s.", self.options.game, choice)

    @abstractmethod
    def load(self) -> None:
        """Import the library, and look the game up."""

    @abstractmethod
    def open(self, seed: int) -> Game:
        """A new game, ready for its first move."""

    def learn_moves(self) -> Repertoire:
        """For a game that lists no moves."""
        return Repertoire()

    def start(self, task: Task, seed: int) -> Episode:
        if self.seats == 2 and task.opponent is None and not self.opponents:
            raise InputError(
                f"{self.options.game} does not list its moves, and too few were found for a random opponent. "
                "Define a model or a class under population.opponents, and name it in population.mix."
            )
        return AdaptedEpisode(self, task, seed)

    def opponent_params(self, params: Mapping[str, Any], where: str) -> Mapping[str, Any]:
        if params:
            raise InputError(f"{where}: the only script is `random`. Give a player, checkpoint or model.")
        return super().opponent_params(params, where)

    def require(self, extra: str, distribution: str | None = None) -> Any:
        """Import an extra's package, and record its version for the results."""
        try:
            package = import_module(extra)
        except ImportError:
            raise missing_extra(extra, f"{self.library}:{self.options.game}") from None
        self.data_version = f"{distribution or extra} {version(distribution or extra)}"
        return package

    def find(self, typed: str, known: Sequence[str]) -> str:
        """The library's spelling of a game's name."""
        names = {name.lower(): name for name in known}
        if typed.lower() not in names:
            raise InputError(f"env.name: {self.library} has no game {typed!r}. {suggest(typed, names)}")
        return names[typed.lower()]
