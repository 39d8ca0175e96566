"""A meta-episode as data: what is to be played, and what happened."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mage.agent.conversation import Call
from mage.agent.memory import Memory, Transcript
from mage.envs.protocol import Ending, Episode, Step, Task


@dataclass(frozen=True, slots=True)
class Assignment:
    tasks: Sequence[Task]
    """One for each episode. They differ only if the opponent switches."""
    chance_key: int
    """Keys chance events. The members of a group share it."""
    key: int
    """Keys the agent's samples."""
    group: int = 0
    memories: Sequence[Memory] | None = None
    """For a control: the memory to play each episode with, in place of the agent's own."""
    env: str = ""
    """In a mixture of several environments, the label of the one that it is for."""
    replays: int = 0
    """How many times each episode may be replayed, with one action changed."""
    myopic: bool = False
    """A replay ends with its changed action."""
    uses_reflect_hook: bool = False
    scored: int = 1
    """How many of its last episodes count, in validation or a test."""


class Outcome(NamedTuple):
    """What an episode would have earned with this action at one turn."""

    action: str
    reward: float
    typed: str = ""
    """What the action has in its slots."""


@dataclass(slots=True)
class PlayedEpisode:
    memory: Memory
    """What the agent remembered as it began."""
    transcript: Transcript
    reward: float
    ending: Ending
    actions: list[Call]
    statistics: Mapping[str, float]
    reflections: list[Call] = field(default_factory=list)
    """The reflection and merge that followed it."""
    carry: object = None
    """The environment's state for the next episode, until that takes it."""
    offers: list[Step] = field(default_factory=list)
    """The step that each of its actions answered."""
    opponent_moves: list[str] = field(default_factory=list)
    resumed: bool = False
    """It began from the last episode's carry."""
    restart: Callable[[], Episode] | None = None
    """Begins it again, if it is to be replayed."""
    outcomes: list[list[Outcome]] = field(default_factory=list)
    """For each of its first turns, what replays found."""
    best_line: list[list[Outcome]] = field(default_factory=list)
    """The same, had its earlier turns been played as well as replays found that they could be."""
    scripted_note: str | None = None
    """From the environment's `reflect` hook, if the assignment uses that."""


@dataclass(slots=True)
class MetaEpisode:
    assignment: Assignment
    episodes: list[PlayedEpisode] = field(default_factory=list)
    failure: Ending | None = None
    """Set if the system failed. The whole meta-episode is then left out, and counted."""
    failure_message: str = ""

    @property
    def task(self) -> Task:
        return self.assignment.tasks[0]

    @property
    def scored(self) -> list[PlayedEpisode]:
        return self.episodes[-self.assignment.scored :]

    def calls(self) -> Iterator[Call]:
        for episode in self.episodes:
            yield from episode.actions
            yield from episode.reflections
