"""A meta-episode as data: what is to be played, and what happened."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from mage.agent.conversation import Call
from mage.agent.memory import Memory, Transcript
from mage.envs.protocol import Ending, Task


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

    def calls(self) -> Iterator[Call]:
        for episode in self.episodes:
            yield from episode.actions
            yield from episode.reflections
