"""The environments of a run, each with its runner and its weight. A single environment is the mixture of one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from random import Random
from typing import TypeVar

from mage.agent.policy import Policy
from mage.core.errors import InputError
from mage.rollout.runner import Runner
from mage.rollout.trajectory import Assignment, MetaEpisode

T = TypeVar("T")


@contextmanager
def blaming(label: str) -> Iterator[None]:
    """Say which of several environments some input is bad for."""
    try:
        yield
    except InputError as error:
        if not label:
            raise
        raise InputError(f"In the environment {label}: {error}") from None


@dataclass(frozen=True)
class Mixture:
    runners: Mapping[str, Runner]
    """By label. The label of a run's only environment is empty."""
    weights: Mapping[str, float]
    """They sum to 1."""

    @property
    def trained(self) -> "Mixture":
        """Without those that are held out."""
        weights = {label: weight for label, weight in self.weights.items() if weight}
        return Mixture({label: self.runners[label] for label in weights}, weights)

    @property
    def first(self) -> Runner:
        """For what all share: the agent's settings, the protocol and the number of episodes."""
        return next(iter(self.runners.values()))

    def each(self, work: Callable[[str, Runner], T]) -> dict[str, T]:
        results = {}
        for label, runner in self.runners.items():
            with blaming(label):
                results[label] = work(label, runner)
        return results

    def with_runners(self, change: Callable[[str, Runner], Runner]) -> "Mixture":
        return Mixture(self.each(change), self.weights)

    def draw(self, key: int) -> str:
        return Random(key).choices(list(self.weights), list(self.weights.values()))[0]

    def play(self, assignments: Sequence[Assignment], policy: Policy) -> list[MetaEpisode]:
        return self.play_each(assignments, dict.fromkeys(self.runners, policy))

    def play_each(self, assignments: Sequence[Assignment], policies: Mapping[str, Policy]) -> list[MetaEpisode]:
        """One environment at a time, since their rules differ and they share no prefix. The order is kept."""

        def play(label: str, runner: Runner) -> Iterator[MetaEpisode]:
            return iter(runner.play([each for each in assignments if each.env == label], policies[label]))

        played = self.each(play)
        return [next(played[each.env]) for each in assignments]
