"""What random play shows of an environment, before any model is loaded."""

import math
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random
from statistics import fmean, pstdev

from mage.agent.memory import BLANK
from mage.agent.passages import passages, sentences, size_in_words
from mage.agent.policy import Request
from mage.core.keys import derive
from mage.envs.slots import has_slot
from mage.rollout.mix import resolve_mix
from mage.rollout.runner import Runner
from mage.rollout.schedule import TrainingTasks, fixed_set, seats_of
from mage.rollout.scripted import Script, random_action, with_scripted_players
from mage.rollout.trajectory import Assignment, MetaEpisode, PlayedEpisode

_TASKS, _FEWEST_TASKS = 128, 8
_KEY = derive(0, "survey")  # not the run's seed, so that every seed gets the same settings
_NUMBER, _WORD = re.compile(r"\d+"), re.compile(r"\w+")
_SLOW_TURN = 0.02  # seconds, which only a call to something outside takes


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
    is_costly: bool = False
    """Its own steps take time, and may take money."""
    novelty: float = 0.0
    """The share of test episodes with a word or sentence that training's play never showed."""
    is_open: bool = False
    """That share is more than chance explains."""
    prompt_characters: int = 0
    """In the longest prompt of a first episode."""
    examples: int = 0
    """The most examples of free-text moves that a step gives, in a game for one."""
    environments: int = 1
    """How many this is the survey of."""


def _wording(episode: PlayedEpisode) -> set[str]:
    """Its words, and its sentences without their numbers."""
    text = "\n".join(episode.transcript.observations)
    return {*_WORD.findall(text), *sentences(_NUMBER.sub("0", text))}


def _novelty(trained_on: Sequence[MetaEpisode], tested_on: Sequence[MetaEpisode], words: Iterable[str]) -> float:
    known = set(words).union(*(_wording(episode) for meta in trained_on for episode in meta.episodes))
    return fmean(not _wording(meta.episodes[0]) <= known for meta in tested_on)


def survey(runner: Runner, reflect_hook: bool, known_words: Iterable[str] = ()) -> Survey:
    """`known_words` are those that the model reads with no training."""
    if runner.log:  # nothing in it can be played, and a conversation is read in one call
        return Survey(0.0, 1.0, 0.0, False, episode_words=0, scripted_words=0, demonstrates=False, is_slow=False)
    environment, settings = runner.environment, runner.settings
    offered: list[Sequence[str]] = []
    demonstrated: list[str | None] = []
    scripted: list[str] = []
    examples = [0]

    def act(request: Request) -> str:
        assert request.episode
        offered.append(request.actions)
        examples.append(len(request.examples))
        demonstrated.append(request.episode.demonstrate((), Random(request.key)))
        return random_action(request)

    def write(request: Request) -> str:
        assert request.episode
        scripted.append((reflect_hook and request.episode.reflect()) or "")
        return ""

    count = max(environment.workers, _FEWEST_TASKS) if environment.workers else _TASKS
    mix = resolve_mix(environment, settings.population)

    def play(assignments: Sequence[Assignment], episodes: int, script: Script) -> list[MetaEpisode]:
        assignments = [replace(each, tasks=[each.tasks[0]] * episodes) for each in assignments]
        return runner.without_failures(with_scripted_players(runner).play(assignments, script))

    assignments, began = TrainingTasks(environment, settings).groups(_KEY, range(count), 1, mix), time.monotonic()
    played = play(assignments, 2, Script(runner.prompter, act, write))
    seconds = time.monotonic() - began
    # Only the test's words are looked at: a model that knows none of them cannot pass it.
    tests = fixed_set(environment, "test", mix, seats_of(environment, settings.population.seat), count // 4, 1)
    novelty = _novelty(played, play(tests, 1, Script(runner.prompter, random_action)), known_words)
    episodes = [episode for meta in played for episode in meta.episodes]
    firsts = (meta.episodes[0] for meta in played)
    prompts = (call.prompt for episode in firsts for call in (*episode.actions[-1:], *episode.reflections))
    told = (" ".join(passages(BLANK, episode.transcript, runner.prompter.settings.language)) for episode in episodes)
    return Survey(
        demonstrates=any(demonstrated),
        is_slow=bool(environment.workers or runner.players),
        is_costly=bool(environment.workers) or seconds > _SLOW_TURN * len(offered),
        novelty=novelty,
        examples=max(examples) if environment.seats == 1 else 0,
        prompt_characters=max((len(prompt.system + prompt.user) for prompt in prompts), default=0),
        is_open=novelty > min(0.9, 3 / math.sqrt(count)),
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
        is_costly=any(own.is_costly for own in each),
        novelty=max(own.novelty for own in each),
        is_open=any(own.is_open for own in each),
        prompt_characters=max(own.prompt_characters for own in each),
        examples=min(own.examples for own in each),
        environments=len(each),
    )
