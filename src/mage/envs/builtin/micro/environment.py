"""Micro combat's options, rules and opponents."""

from collections.abc import Mapping
from math import ceil
from random import Random
from typing import Any

from pydantic import Field, field_validator

from mage.config.agent import Language
from mage.config.base import validate
from mage.core.keys import derive
from mage.envs.builtin.micro.battle import TICK, Battle
from mage.envs.builtin.micro.episode import OPENING_SECONDS, TIME_LIMIT, MicroEpisode
from mage.envs.builtin.micro.tactics import HYBRIDS, STYLES, Tactic
from mage.envs.builtin.micro.units import Race
from mage.envs.protocol import Environment, Opponent, Options, Task

_BRIEF_RULES = "Order your squad to destroy theirs in time."
_RULES = f"""You command a squad. Destroy the enemy's within {TIME_LIMIT:g} seconds, or lose.
Your first order lasts {OPENING_SECONDS:g} seconds, and each later one {{seconds:g}}.
charge: run at the nearest enemy.
focus: walk in and shoot at the weakest enemy.
kite: shoot, and back away while reloading.
hold: stay in cover at your starting place.
flank: circle round to their side, holding fire until you get there.
A report says what the enemy did, then your strength and theirs, from 9 down to 0."""


class MicroOptions(Options):
    races: tuple[Race, ...] = Field(("terran", "protoss"), min_length=1)
    """The races that the agent's is drawn from."""
    enemy_races: tuple[Race, ...] = Field(("terran", "protoss"), min_length=1)
    """The same for the enemy. `zerg` and `burrower` are held out unless they are named here."""
    order_seconds: float = Field(2.5, gt=0, le=TIME_LIMIT, multiple_of=TICK)
    """How long each order after the first lasts."""
    brief_rules: bool = False
    """State the rules in one line, for a model that cannot read them anyway."""

    @field_validator("races", "enemy_races", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        names = value.split(",") if isinstance(value, str) else value
        return [str(name).strip().lower() for name in names] if isinstance(names, list | tuple) else names


class Micro(Environment):
    Options = MicroOptions
    options: MicroOptions
    opponents = tuple(Opponent(name, style.model_dump()) for name, style in STYLES.items())

    def __init__(self, options: MicroOptions | None = None, language: Language = "en") -> None:
        super().__init__(options, language)
        seconds = self.options.order_seconds
        self.rules = _BRIEF_RULES if self.options.brief_rules else _RULES.format(seconds=seconds)
        self.max_turns = 1 + ceil((TIME_LIMIT - OPENING_SECONDS) / seconds)

    def matchup(self, task: Task) -> tuple[Race, Race]:
        rng = Random(derive(task.seed, "matchup"))
        return rng.choice(self.options.races), rng.choice(self.options.enemy_races)

    def _enemy(self, task: Task) -> Opponent:
        return task.opponent or Random(derive(task.seed, "style")).choice(self.opponents)

    def start(self, task: Task, seed: int) -> MicroEpisode:
        ours, theirs = self.matchup(task)
        battle, style = Battle(ours, theirs, Random(seed)), Tactic(**self._enemy(task).params)
        return MicroEpisode(battle, style, f"{ours} against {theirs}", self.options.order_seconds)

    def category(self, task: Task) -> str:
        return f"{self.matchup(task)[1]} {self._enemy(task).type}"

    def opponent_params(self, params: Mapping[str, Any], where: str) -> Mapping[str, Any]:
        return validate(Tactic, params, f"{where}.").model_dump()

    def mutate(self, opponent: Opponent, rng: Random) -> Mapping[str, Any]:
        return Tactic(**opponent.params).mutated(rng).model_dump()

    def invent(self, rng: Random) -> Opponent:
        name, style = rng.choice([*STYLES.items(), *HYBRIDS.items()])
        return Opponent(name, style.mutated(rng).model_dump())
