"""Supervised steps on the environment's scripted demonstrations."""

from collections import Counter
from collections.abc import Iterator, Sequence

from mage.agent.conversation import Call
from mage.agent.policy import Kind, Policy, Record
from mage.algorithms.loss import Imitation
from mage.config.training import LearningSettings
from mage.core.errors import InputError
from mage.core.keys import derive
from mage.models.local.model import LocalModel
from mage.rollout.mix import resolve_mix
from mage.rollout.mixture import Mixture
from mage.rollout.runner import Runner
from mage.rollout.schedule import MixedTasks
from mage.rollout.scripted import demonstrator, with_scripted_players
from mage.rollout.trajectory import MetaEpisode
from mage.training.batch import Example
from mage.training.hindsight import Hindsight, with_replays
from mage.training.kit import NO_KIT, Kit
from mage.training.learner import Learner

_WARM_UP_STEPS = 10


class Demonstrations:
    def __init__(self, mixture: Mixture, settings: LearningSettings, kit: Kit = NO_KIT) -> None:
        def policy(_label: str, runner: Runner) -> Policy:
            return kit.demonstrator(demonstrator(runner.environment, runner.prompter, settings.warm_start.reflect_hook))

        self._settings, self._mixture = settings, mixture.with_runners(lambda _, runner: with_scripted_players(runner))
        self._teaches_notes = mixture.first.prompter.settings.reflection.form == "free"
        self._tasks, self._policies = MixedTasks(mixture), mixture.each(policy)
        self._mixes = mixture.each(lambda _, runner: resolve_mix(runner.environment, runner.settings.population))

    def play(self, purpose: int | str, count: int, share: slice = slice(None)) -> list[MetaEpisode]:
        key = derive(self._settings.seed, "demonstration", purpose)
        assignments = self._tasks.groups(key, range(count)[share], 1, self._mixes)
        if self._teaches_notes:
            assignments = with_replays(assignments, self._settings)
        return self._mixture.first.without_failures(self._mixture.play_each(assignments, self._policies))


def own_calls(played: Sequence[MetaEpisode], settings: LearningSettings) -> list[Call]:
    """The calls that are the model's own to make."""
    calls = (call for meta in played for call in meta.calls())
    return [call for call in calls if settings.trains_actions or call.kind is not Kind.ACTION]


def warm_start(
    mixture: Mixture, model: LocalModel, learner: Learner, learning: LearningSettings, kit: Kit = NO_KIT
) -> Iterator[float]:
    """Take each step, and yield its loss."""
    settings, cluster, demonstrations = learning.warm_start, learner.cluster, Demonstrations(mixture, learning, kit)
    for step in range(settings.steps):
        played = demonstrations.play(step, settings.batch_size, cluster.share)
        calls = own_calls(played, learning)
        notes = Hindsight(mixture, model, learning).notes(played, cluster.total) if learning.loss.hindsight else ()
        texts = {id(call): text for call, text in notes}
        counts = Counter(
            (call.prompt, texts.get(id(call), call.reply.text), call.kind)
            for call in calls
            if model.fits(call.prompt) and not call.reply.record
        )
        recorded = (Example(call.reply.record, False, 1) for call in calls if call.reply.record)
        examples = [example for example in recorded if example.trained]
        for (prompt, text, kind), count in counts.items():
            ids = model.chat.answer_ids(prompt, text)
            record = Record(model.chat.encode(prompt).ids, ids, (0.0,) * len(ids), 1.0, (None,) * len(ids))
            examples.append(Example(record, kind is Kind.ACTION, count))
        if not (tokens := sum(cluster.gather(sum(example.count * len(example.trained) for example in examples)))):
            raise InputError("No demonstration fits the model's context. Raise model.context_tokens.")
        examples += kit.examples(played, calls, is_warm_start=True)
        rate = settings.learning_rate * min((step + 1) / _WARM_UP_STEPS, 1, 2 * (1 - step / settings.steps))
        yield learner.step(examples, Imitation(), tokens, rate)["loss"]
    learner.reset_optimizer()
