"""Where the targets come from: a latent that is drawn for the meta-episode, or a recorded sequence."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from random import Random
from typing import get_args

from pydantic import Field

from mage.config.agent import Language
from mage.core.errors import InputError
from mage.envs.builtin.number_guessing.baselines import Bisection, Posterior, Recall
from mage.envs.builtin.number_guessing.game import GUESSES, RULES, Game
from mage.envs.builtin.number_guessing.latents import Latent, possible_targets
from mage.envs.builtin.number_guessing.records import read_records
from mage.envs.protocol import Baselines, Environment, Options, Split, Task

_DRAWN_ITEMS = 500  # of a latent in a split, beside recorded tests


class NumberGuessingOptions(Options):
    latents: list[Latent] = Field(list(get_args(Latent)), min_length=1)
    """The patterns that the targets may follow. Each meta-episode has one, and the agent is not told which."""
    data: str | None = None
    """A JSONL file of `latent` and `targets`, whose sequences become the test set; null draws the test's too."""


def _latent_of(item: str) -> str:
    return item.partition(" ")[0]


class NumberGuessing(Environment):
    Options = NumberGuessingOptions
    options: NumberGuessingOptions
    rules = RULES
    max_turns = GUESSES
    always_answers = True

    def __init__(self, options: NumberGuessingOptions | None = None, language: Language = "en") -> None:
        super().__init__(options, language)
        self._latents = list(dict.fromkeys(self.options.latents))
        self._target = lru_cache(maxsize=1)(self._draw)  # replays start one game hundreds of times in a row
        self._recorded: dict[str, list[int]] = {}
        if self.options.data:
            sequences, digest = read_records(Path(self.options.data).expanduser())
            self._recorded = {item: own for item, own in sequences.items() if _latent_of(item) in self._latents}
            self.data_version = f"recorded sequences {digest}"
            if not self._recorded:
                raise InputError(f"env.data: {self.options.data} has no sequence of {' or '.join(self._latents)}.")

    def items(self, split: Split | None) -> Sequence[str] | None:
        if not self._recorded:
            return None
        if split is None:
            return [item for each in get_args(Split) for item in self.items(each) or ()]
        if split == "test":
            return list(self._recorded)
        return [f"{latent} {split} {number}" for latent in self._latents for number in range(_DRAWN_ITEMS)]

    def _latent(self, item: str | None, task_seed: int) -> str:
        return _latent_of(item) if item else Random(f"latent {task_seed}").choice(self._latents)

    def _draw(self, item: str | None, task_seed: int, seed: int) -> int:
        possible = possible_targets(self._latent(item, task_seed), Random(f"pattern {task_seed}"))
        return Random(f"target {seed}").choice(possible)

    def category(self, task: Task) -> str:
        return self._latent(task.item, task.seed)

    def start(self, task: Task, seed: int) -> Game:
        if task.item in self._recorded:
            return self.resume(task, seed, 0)
        return Game(self._target(task.item, task.seed, seed))

    def resume(self, task: Task, seed: int, carry: int) -> Game:
        """Past its end, a recorded sequence begins again."""
        targets = self._recorded[task.item or ""]
        return Game(targets[carry % len(targets)], carry + 1)

    def baselines(self, episodes: int) -> Baselines:
        return {"bisection": Bisection, "posterior": Posterior, "recall": Recall}
