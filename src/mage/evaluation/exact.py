"""Exact evaluation of a deterministic policy: play every deal once from every memory that can arise."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from mage.agent.conversation import Conversation
from mage.agent.memory import BLANK, Memory
from mage.agent.policy import Policy
from mage.core.errors import InputError, RunError
from mage.envs.failures import describe_error
from mage.envs.protocol import Ending, Task
from mage.evaluation.controls import Control
from mage.evaluation.scores import Outcome
from mage.rollout.runner import Runner
from mage.rollout.trajectory import PlayedEpisode


class _Situation(NamedTuple):
    case: int
    """An index into the (task, weight) cases."""
    memory: Memory
    has_won: bool


@dataclass
class _Path:
    """Chance that follows `picks`, then takes the first outcome and notes the paths not taken."""

    picks: tuple[int, ...] = ()
    probability: float = 1.0
    others: list[tuple[int, ...]] = field(default_factory=list)
    _made: int = 0

    def __call__(self, probabilities: Sequence[float]) -> int:
        if self._made == len(self.picks):
            self.others += [(*self.picks, other) for other in range(1, len(probabilities))]
            self.picks += (0,)
        pick = self.picks[self._made]
        self._made += 1
        self.probability *= probabilities[pick]
        return pick


def is_enumerable(runner: Runner, tasks: Sequence[Task]) -> bool:
    protocol = runner.settings.protocol
    if protocol.replay_deal or protocol.stop_at_win or any(t.opponent and not t.opponent.scripted for t in tasks):
        return False
    return runner.environment.start_enumerated(tasks[0], _Path()) is not None


def _every_episode(
    runner: Runner, policy: Policy, tasks: Sequence[Task], situations: Sequence[_Situation], reflect: bool
) -> Iterator[tuple[_Situation, float, PlayedEpisode, Memory]]:
    frontier = [(situation, _Path()) for situation in situations]
    while frontier:
        agents = [Conversation(runner.prompter, situation.memory) for situation, _ in frontier]
        starts = [partial(runner.environment.start_enumerated, tasks[s.case], path) for s, path in frontier]
        processes = [runner.episode(start, agent, 0, reflect) for start, agent in zip(starts, agents, strict=True)]
        try:
            results = runner.drive(processes, policy)
        except (InputError, RunError):
            raise
        except Exception as error:  # no outcome can be left out of an exact sum
            raise RunError(f"Exact evaluation of {runner.settings.env.name} failed: {describe_error(error)}") from None
        for (situation, path), played, agent in zip(frontier, results, agents, strict=True):
            if path.probability:
                yield situation, path.probability, played, agent.memory
        frontier = [(situation, _Path(picks)) for situation, path in frontier for picks in path.others]


def enumerate_outcomes(
    runner: Runner,
    policy: Policy,
    cases: Sequence[tuple[Task, float]],
    episodes: int,
    control: Control | None,
    max_situations: int,
) -> list[Outcome] | None:
    """Every outcome with its probability, or None if some episode can begin in too many situations."""
    tasks, outcomes = [task for task, _ in cases], []
    donors = enumerate_outcomes(runner, policy, cases, episodes, None, max_situations) if control == "swapped" else []
    if donors is None:
        return None
    chances = {_Situation(case, runner.prompter.first_memory, False): w for case, (_, w) in enumerate(cases)}
    for number in range(episodes):
        if control:
            chances = _with_supplied_memory(chances, tasks, [donor for donor in donors if donor.number == number])
        if len(chances) > max_situations:
            return None
        following: dict[_Situation, float] = defaultdict(float)
        reflect = number + 1 < episodes and not control
        for situation, chance, played, memory in _every_episode(runner, policy, tasks, list(chances), reflect):
            weight, wins = chances[situation] * chance, played.ending is Ending.WIN
            outcomes.append(Outcome(tasks[situation.case], number, played, weight, wins and not situation.has_won))
            following[_Situation(situation.case, memory, wins or situation.has_won)] += weight
        chances = following
    return outcomes


def _with_supplied_memory(
    chances: dict[_Situation, float], tasks: Sequence[Task], donors: Sequence[Outcome]
) -> dict[_Situation, float]:
    """Replace each memory with a donor's from the same seat, or with none if there are no donors."""
    memories: dict[int, dict[Memory, float]] = defaultdict(lambda: defaultdict(float))
    for donor in donors:
        memories[donor.task.seat][donor.played.memory] += donor.weight
    supplied: dict[_Situation, float] = defaultdict(float)
    for situation, chance in chances.items():
        options = memories[tasks[situation.case].seat] or {BLANK: 1.0}
        total = sum(options.values())
        for memory, weight in options.items():
            supplied[situation._replace(memory=memory)] += chance * weight / total
    return supplied
