"""An MDP in words: its states are rooms, and its actions are doors."""

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from random import Random
from string import ascii_uppercase

from pydantic import Field

from mage.config.agent import Language
from mage.envs.builtin.mdp.baselines import Greedy, PosteriorSampling
from mage.envs.builtin.mdp.tables import Floats, Tables, draw
from mage.envs.protocol import Baselines, Ending, Environment, Episode, Options, Step, Task

_RULES = "Take {steps} doors. A door's hidden odds of pay and of the next room never change. Earn all that you can."


class MdpOptions(Options):
    states: int = Field(10, ge=1, le=100)
    """The rooms."""
    actions: int = Field(5, ge=2, le=len(ascii_uppercase))
    """The doors in each room, named from A."""
    steps: int = Field(10, ge=1, le=100)
    """The length of an episode."""


@lru_cache(maxsize=256)  # every episode of a group asks
def _solved(states: int, actions: int, steps: int, seed: int) -> tuple[Tables, Floats]:
    tables = draw(states, actions, Random(seed))
    return tables, tables.action_values(steps)


class Walk(Episode):
    def __init__(self, rooms: Sequence[str], doors: Sequence[str], tables: Tables, values: Floats, rng: Random) -> None:
        self._rooms, self._doors, self._tables, self._values, self._rng = rooms, doors, tables, values, rng
        self._state, self._left, self._regret = 0, len(values) - 1, 0.0
        self.opening = Step(rooms[0], doors)

    def step(self, action: str) -> Step:
        """The regret counts what each choice gave away, which has the mean of the shortfall and none of its luck."""
        state, values, valid = self._state, self._values[self._left, self._state], action in self._doors
        self._left -= 1
        if valid:
            door = self._doors.index(action)
            reward = round(self._rng.gauss(self._tables.rewards[state, door], 1))
            [self._state] = self._rng.choices(range(len(self._rooms)), self._tables.transitions[state, door].tolist())
            self._regret += values.max() - values[door]
        else:
            reward = 0
            self._regret += values.max() - self._values[self._left, state].max()
        if self._left:
            return Step(self._rooms[self._state], self._doors, float(reward), valid=valid)
        return Step(self._rooms[self._state], (), float(reward), Ending.DRAW, valid)

    def expert(self) -> str:
        return self._doors[int(self._values[self._left, self._state].argmax())]

    def statistics(self) -> Mapping[str, float]:
        return {"regret": float(self._regret), "optimum": float(self._values[-1, 0].max())}


class Mdp(Environment):
    Options = MdpOptions
    options: MdpOptions
    always_answers = True

    def __init__(self, options: MdpOptions | None = None, language: Language = "en") -> None:
        super().__init__(options, language)
        self.rules, self.max_turns = _RULES.format(steps=self.options.steps), self.options.steps
        self._rooms = tuple(f"Room {number + 1}." for number in range(self.options.states))
        self._doors = tuple(ascii_uppercase[: self.options.actions])

    def start(self, task: Task, seed: int) -> Walk:
        tables, values = _solved(len(self._rooms), len(self._doors), self.max_turns, task.seed)
        return Walk(self._rooms, self._doors, tables, values, Random(f"luck {seed}"))

    def baselines(self, episodes: int) -> Baselines:
        shape = (self._rooms, len(self._doors), self.max_turns)
        return {"greedy": partial(Greedy, *shape), "psrl": partial(PosteriorSampling, *shape)}
