"""Each arm pays 1 with a hidden chance, drawn uniformly for the meta-episode."""

from collections.abc import Mapping
from functools import partial
from random import Random
from string import ascii_uppercase

from pydantic import Field

from mage.config.agent import Language
from mage.envs.builtin.bandit.baselines import Gambler, bayes_optimal, gittins, greedy, thompson, ucb
from mage.envs.protocol import Baselines, Ending, Environment, Episode, Options, Step, Task


class BanditOptions(Options):
    arms: int = Field(5, ge=2, le=len(ascii_uppercase))
    """The arms, named from A. `episodes` is the number of pulls."""


class Pull(Episode):
    def __init__(self, chances: Mapping[str, float], luck: float) -> None:
        """One draw serves every arm, so the members of a group differ by their choice and not by luck."""
        self._chances, self._luck, self._chosen = chances, luck, 0.0
        self.opening = Step("Pull an arm.", tuple(chances))

    def step(self, action: str) -> Step:
        if action not in self._chances:
            return Step("There is no such arm.", ending=Ending.LOSS, valid=False)
        self._chosen = self._chances[action]
        if self._luck < self._chosen:
            return Step(f"Arm {action} paid.", reward=1.0, ending=Ending.WIN)
        return Step(f"Arm {action} failed.", ending=Ending.LOSS)

    def expert(self) -> str:
        return max(self._chances, key=self._chances.__getitem__)

    def statistics(self) -> Mapping[str, float]:
        return {"regret": max(self._chances.values()) - self._chosen}


class Bandit(Environment):
    Options = BanditOptions
    options: BanditOptions
    rules = "Each arm pays 1 with its own hidden chance, which never changes. Earn all that you can over your pulls."
    max_turns = 1
    always_answers = True

    def __init__(self, options: BanditOptions | None = None, language: Language = "en") -> None:
        super().__init__(options, language)
        self.arms = ascii_uppercase[: self.options.arms]

    def start(self, task: Task, seed: int) -> Pull:
        rng = Random(task.seed)
        return Pull({arm: rng.random() for arm in self.arms}, Random(f"luck {seed}").random())

    def baselines(self, episodes: int) -> Baselines:
        gambler = partial(Gambler, len(self.arms), episodes)
        offered = {rule.__name__: partial(gambler, rule) for rule in (gittins, greedy, thompson, ucb)}
        return {"bayes": lambda: gambler(bayes_optimal(len(self.arms), episodes)), **offered}
