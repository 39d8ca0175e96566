"""What random play shows of an environment, before any model is loaded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random
from statistics import fmean, pstdev

from mage.agent.memory import BLANK
from mage.agent.passages import passages, size_in_words
from mage.agent.policy import Request
from mage.core.keys import derive
from mage.envs.slots import has_slot
from mage.rollout.mix import resolve_mix
from mage.rollout.runner import Runner
from mage.rollout.schedule import TrainingTasks
from mage.rollout.scripted import Script, random_action

_TASKS, _FEWEST_TASKS = 128, 8
_KEY = derive(0, "survey")  # not the run's seed, so that every seed gets the same settings


@dataclass(frozen=True)
class Survey:
    spread: float
    """The standard deviation of an episode's reward."""
    turns: float
    """The agent's turns in an episode."""
    actions: float
    """The legal actions at a turn."""
    lists_actions: bool
    """No action has free text."""
    episode_words: int
    """Words and marks in the longest episode."""
    scripted_words: int
    """The same in the longest reflection from the `reflect` hook; 0 without one, or if it is ignored."""
    demonstrates: bool
    """Its `demonstrate` hook gives actions."""
    is_slow: bool
    """It has workers, or a model for an opponent."""
    environments: int = 1
    """How many this is the survey of."""


def with_scripted_players(runner: Runner) -> Runner:
    """A script stands in for any model among the opponents, so that play spends no requests."""
    return runner.with_players(lambda player: Script(player.prompter, random_action))


def survey(runner: Runner, reflect_hook: bool) -> Survey:
    environment, settings = runner.environment, runner.settings
    offered: list[Sequence[str]] = []
    demonstrated: list[str | None] = []
    scripted: list[str] = []

    def act(request: Request) -> str:
        assert request.episode
        offered.append(request.actions)
        demonstrated.append(request.episode.demonstrate((), Random(request.key)))
        return random_action(request)

    def write(request: Request) -> str:
        assert request.episode
        scripted.append((reflect_hook and request.episode.reflect()) or "")
        return ""

    count = max(environment.workers, _FEWEST_TASKS) if environment.workers else _TASKS
    mix = resolve_mix(environment, settings.population)
    assignments = TrainingTasks(environment, settings).groups(_KEY, range(count), 1, mix)
    assignments = [replace(each, tasks=[each.tasks[0]] * 2) for each in assignments]
    played = with_scripted_players(runner).play(assignments, Script(runner.prompter, act, write))
    played = runner.without_failures(played)
    episodes = [episode for meta in played for episode in meta.episodes]
    told = (" ".join(passages(BLANK, episode.transcript, runner.prompter.settings.language)) for episode in episodes)
    return Survey(
        demonstrates=any(demonstrated),
        is_slow=bool(environment.workers or runner.players),
        spread=pstdev(episode.reward for episode in episodes),
        turns=fmean(len(episode.actions) for episode in episodes),
        actions=fmean(map(len, offered or [()])),
        lists_actions=all(actions and not any(map(has_slot, actions)) for actions in offered),
        episode_words=max(map(size_in_words, told)),
        scripted_words=max(map(size_in_words, scripted or [""])),
    )


def combined(surveys: Mapping[str, Survey], weights: Mapping[str, float], scales: Mapping[str, float]) -> Survey:
    """Sizes that serve every environment, and costs that are their weighted mean. All are by label."""
    each, shares = list(surveys.values()), [weights[label] for label in surveys]
    spreads = [scales.get(label, 1.0) * own.spread for label, own in surveys.items() if own.spread]
    return Survey(
        spread=min(spreads, default=0.0),
        turns=fmean([own.turns for own in each], shares),
        actions=fmean([own.actions for own in each], shares),
        lists_actions=all(own.lists_actions for own in each),
        episode_words=max(own.episode_words for own in each),
        scripted_words=max(own.scripted_words for own in each),
        demonstrates=any(own.demonstrates for own in each),
        is_slow=any(own.is_slow for own in each),
        environments=len(each),
    )
