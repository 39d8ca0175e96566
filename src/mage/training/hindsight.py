"""Give each call the replies that hindsight says it should have made, as records to imitate."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from mage.agent.conversation import Call
from mage.agent.parsing import tag_action
from mage.agent.policy import Kind
from mage.algorithms.hindsight import (
    advice_for_later,
    advice_on,
    best_throughout,
    gains,
    is_undecided,
    mean_outcomes,
    mentions,
    note,
)
from mage.algorithms.logged_hindsight import logged_notes
from mage.algorithms.normaliser import OverRanks
from mage.config.training import LearningSettings
from mage.models.local.model import LocalModel
from mage.rollout.mixture import Mixture
from mage.rollout.trajectory import Assignment, MetaEpisode, Outcome

_HOLDS = 0.75  # the share of episodes whose advice must be the next one's too, for advice alone to do

Gains = list[list[dict[Outcome, float]]]
"""For each episode and turn of a meta-episode."""


def with_replays(assignments: Sequence[Assignment], settings: LearningSettings) -> list[Assignment]:
    if not settings.loss.hindsight:
        return list(assignments)
    replays, hook = settings.training.replays, settings.warm_start.reflect_hook
    myopic = not settings.credit.step_gamma
    return [replace(each, replays=replays, myopic=myopic, uses_reflect_hook=hook) for each in assignments]


def _tally_advice(played: Sequence[MetaEpisode]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for meta in played:
        label = meta.assignment.env
        for now, then in pairwise([set(each.actions) for each in advice_on(episode)] for episode in meta.episodes):
            totals.update({f"pairs/{label}": bool(now), f"held/{label}": bool(now) and now == then})
    return totals


def _tally_gains(played: Sequence[MetaEpisode], gained: Sequence[Gains]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for meta, own in zip(played, gained, strict=True):
        label, sums = meta.assignment.env, [sum(turn.values()) for turns in own for turn in turns if turn]
        totals.update({f"turns/{label}": len(sums), f"gain/{label}": sum(sums)})
    return totals


@dataclass(frozen=True)
class Hindsight:
    mixture: Mixture
    model: LocalModel
    settings: LearningSettings

    def teach(self, played: Sequence[MetaEpisode], over_ranks: OverRanks) -> None:
        """Set `Call.targets`. Every rank must call this."""
        judged = best_throughout if self.settings.credit.traj_gamma == 1 else mean_outcomes
        gained = [[list(map(gains, turns)) for turns in judged(meta)] for meta in played]
        totals = Counter(over_ranks(_tally_gains(played, gained)))
        for meta, own in zip(played, gained, strict=True):
            label = meta.assignment.env
            if self.settings.trains_actions and totals[f"gain/{label}"]:
                self._teach_actions(meta, own, totals[f"turns/{label}"] / totals[f"gain/{label}"])
        if self.settings.trains_reflections:
            for call, text in self.notes(played, over_ranks):
                self._add(call, text, 1.0)

    def notes(self, played: Sequence[MetaEpisode], over_ranks: OverRanks) -> list[tuple[Call, str]]:
        """What each free reflection should have said. Every rank must call this."""
        totals, found = Counter(over_ranks(_tally_advice(played))), list[tuple[Call, str]]()
        for meta in played:
            label = meta.assignment.env
            found += self._notes_of(meta, totals[f"held/{label}"] >= _HOLDS * totals[f"pairs/{label}"])
        return found

    def _add(self, call: Call, text: str, weight: float) -> None:
        if record := self.model.chat.record(call.prompt, text, self.settings.sampling.temperature):
            call.targets += ((record, weight * self.settings.loss.hindsight),)

    def _teach_actions(self, meta: MetaEpisode, gained: Gains, scale: float) -> None:
        """Weighted by gain, the likeliest action becomes the one with the best expected reward."""
        is_free = self.mixture.first.prompter.settings.actions.mode == "free"
        for episode, turns in zip(meta.episodes, gained, strict=True):
            for call, offer, turn in zip(episode.actions, episode.offers, turns, strict=False):
                for outcome, gain in turn.items():
                    if offer.examples or _could_know(call, outcome):
                        text = tag_action(outcome.action) if is_free and not call.prompt.tools else outcome.action
                        self._add(call, text, scale * gain)

    def _notes_of(self, meta: MetaEpisode, advice_holds: bool) -> Iterator[tuple[Call, str]]:
        agent = self.mixture.first.prompter.settings
        cap = agent.memory.reflection_max_len - 1  # one token ends the note
        room: float = cap
        if agent.memory.budget:  # so that every episode can have a say
            room = min(room, agent.memory.budget / max(1, len(meta.episodes) - 1))

        def fits(text: str) -> bool:
            return len(self.model.chat.tokens(text)) <= room

        if log := self.mixture.runners[meta.assignment.env].log:
            yield from logged_notes(log, meta, lambda text: len(self.model.chat.tokens(text)) <= cap, agent.language)
            return
        for number, episode in enumerate(meta.episodes):
            earlier, later = meta.episodes[:number], meta.episodes[number + 1 :]
            if not episode.scripted_note and is_undecided(earlier, episode, later):
                continue
            for call in episode.reflections:
                if call.kind is Kind.REFLECTION and not call.prompt.passages:
                    advice = [*advice_on(episode), *advice_for_later(episode, later)]
                    yield call, episode.scripted_note or note(episode, advice, advice_holds, fits, agent.language)


def _could_know(call: Call, outcome: Outcome) -> bool:
    """To imitate typing what the prompt does not hold would teach the model to make things up."""
    return not outcome.typed or mentions(" ".join(each["content"] for each in call.prompt.messages), outcome.typed)
