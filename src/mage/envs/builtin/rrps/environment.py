"""A match in blocks. The bot remembers all of it, and the agent only what it reflects."""

from collections.abc import Mapping, Sequence
from functools import partial
from importlib.metadata import version
from itertools import product
from random import Random
from typing import Any, NamedTuple

from pydantic import Field, field_validator

from mage.config.agent import Language
from mage.config.base import Settings, validate
from mage.core.errors import suggest
from mage.core.keys import derive
from mage.envs.builtin.rrps.bots import MATCH, NAMES, Bot, payoff
from mage.envs.protocol import Baselines, Ending, Environment, Episode, Opponent, Options, Step, Task

HANDS = ("rock", "paper", "scissors")
HELD_OUT = NAMES[3::4]
"""Every fourth by name, so that no result chose them."""

_SENTENCES = {
    (own, other): f"Your {HANDS[own]} met their {HANDS[other]}." for own, other in product(range(3), repeat=2)
}
_THROWS = {sentence: bytes(pair) for pair, sentence in _SENTENCES.items()}


class RpsOptions(Options):
    block: int = Field(10, gt=0)
    """The throws in an episode. It divides the 1,000 of a match, after which the bot starts afresh."""

    @field_validator("block")
    @classmethod
    def _divides_a_match(cls, block: int) -> int:
        if MATCH % block:
            raise ValueError(f"a block must divide the {MATCH} throws of a match, as 10, 20 and 50 do")
        return block


class BotParams(Settings):
    bot: str

    @field_validator("bot")
    @classmethod
    def _known(cls, name: str) -> str:
        if (found := {known.lower(): known for known in NAMES}.get(name.lower())) is None:
            raise ValueError(f"there is no such bot. {suggest(name, NAMES)}")
        return found


class Match(NamedTuple):
    bot: Bot
    past: bytes = b""
    """As the bot sees it."""


class Block(Episode):
    def __init__(self, match: Match, throws: int) -> None:
        self._bot, self._past = match
        self._left, self._score = throws, 0
        self.opening = Step("Throw.", HANDS)

    def step(self, action: str) -> Step:
        """Anything else than a hand is thrown as the one that loses."""
        theirs, valid = self._bot.throw(self._past), action in HANDS
        own = HANDS.index(action) if valid else (theirs - 1) % 3
        seen, reward = _SENTENCES[own, theirs], payoff(own, theirs)
        self._past += bytes((theirs, own))
        self._left, self._score = self._left - 1, self._score + reward
        if self._left:
            return Step(seen, HANDS, float(reward), valid=valid)
        ending = Ending.WIN if self._score > 0 else Ending.LOSS if self._score < 0 else Ending.DRAW
        goes_on = Match(self._bot, self._past) if len(self._past) < 2 * MATCH else None
        return Step(seen, (), float(reward), ending, valid, carry=goes_on)


class BotAsAgent:
    """A bot in the agent's seat. It reads each throw from the observation."""

    def __init__(self, name: str) -> None:
        self._name, self._past = name, b""
        self._bot: Bot | None = None

    def _see(self, observation: str) -> None:
        self._past += _THROWS.get(observation, b"")
        if len(self._past) == 2 * MATCH:
            self._bot, self._past = None, b""

    def act(self, observation: str, actions: Sequence[str], rng: Random) -> str:
        self._see(observation)
        self._bot = self._bot or Bot(self._name, rng.getrandbits(64))
        return HANDS[self._bot.throw(self._past)]

    def end_episode(self, observation: str, reward: float) -> None:
        self._see(observation)


class RepeatedRps(Environment):
    Options = RpsOptions
    options: RpsOptions
    rules = "Play rock, paper, scissors for many throws, against a rival who remembers them all. Win all that you can."
    data_version = f"the bots of OpenSpiel {version('open_spiel')}"
    always_answers = True
    opponents = tuple(
        Opponent(name, {"bot": name}, "held_out" if name in HELD_OUT else "training", name in HELD_OUT)
        for name in NAMES
    )

    def __init__(self, options: RpsOptions | None = None, language: Language = "en") -> None:
        super().__init__(options, language)
        self.max_turns = self.options.block

    def start(self, task: Task, seed: int) -> Block:
        opponent = task.opponent or Random(task.seed).choice(self.opponents)
        return Block(Match(Bot(opponent.params["bot"], derive(seed, "bot"))), self.options.block)

    def resume(self, task: Task, seed: int, carry: Match) -> Block:
        return Block(carry, self.options.block)

    def opponent_params(self, params: Mapping[str, Any], where: str) -> Mapping[str, Any]:
        return validate(BotParams, params, f"{where}.").model_dump()

    def baselines(self, episodes: int) -> Baselines:
        return {name: partial(BotAsAgent, name) for name in NAMES}
