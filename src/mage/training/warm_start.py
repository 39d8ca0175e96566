"""Supervised steps on the environment's scripted demonstrations."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random

from mage.agent.conversation import Call
from mage.agent.policy import Kind, Policy, Record, Reply, Request, Tokens
from mage.algorithms.loss import Imitation
from mage.config.training import LearningSettings
from mage.core.errors import InputError
from mage.core.keys import derive
from mage.models.local.grammar import End, FreeText
from mage.models.local.model import LocalModel
from mage.models.local.quoting import Junction
from mage.rollout.mix import resolve_mix
from mage.rollout.mixture import Mixture
from mage.rollout.runner import Runner
from mage.rollout.schedule import MixedTasks
from mage.rollout.scripted import Script, demonstrator, random_action
from mage.rollout.trajectory import MetaEpisode
from mage.training.batch import Example
from mage.training.forecast import forecasts
from mage.training.learner import Learner

_TOKENIZER_EPISODES = 256
_WARM_UP_STEPS = 10
_STRAYING = 0.02  # leaves reinforcement learning some other choices to try


@dataclass(frozen=True)
class RandomQuoter:
    """Quotes all of an episode if that fits, and otherwise passages at random. It never looks at what they say."""

    model: LocalModel
    otherwise: Policy

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        others = iter(self.otherwise.answer([request for request in requests if not request.prompt.passages]))
        return [self._quote(request) if request.prompt.passages else next(others) for request in requests]

    def _quote(self, request: Request) -> Reply:
        if not self.model.fits(request.prompt):
            return Reply(overflow=True)
        encoded, rng = self.model.chat.encode(request.prompt), Random(request.key)
        state, ids, allowed = encoded.grammar, list[int](), list[Tokens | None]()
        while not isinstance(state, End):
            if isinstance(state, FreeText):  # thinking, which is left empty
                closer = self.model.chat.tokens(state.closer)
                ids += closer
                allowed += [None] * len(closer)
                state = state.on_closer
                continue
            take = state.take if isinstance(state, Junction) and state.rest_fits else None
            ids.append(take if take is not None and rng.random() > _STRAYING else rng.choice(state.allowed))
            allowed.append(state.allowed)
            state = state.children[ids[-1]]
        return Reply(state.text or "", record=Record(encoded.ids, tuple(ids), (0.0,) * len(ids), 1.0, tuple(allowed)))


def _with_scripted_players(_label: str, runner: Runner) -> Runner:
    """A script stands in for any model among the opponents, so that demonstrations spend no requests."""
    return runner.with_players(lambda player: Script(player.prompter, random_action))


class Demonstrations:
    def __init__(self, mixture: Mixture, settings: LearningSettings, model: LocalModel | None = None) -> None:
        """Without a `model`, whose tokens measure a quotation, one holds the whole episode."""

        def policy(_label: str, runner: Runner) -> Policy:
            script = demonstrator(runner.environment, runner.prompter, settings.warm_start.reflect_hook)
            return RandomQuoter(model, script) if model else script

        self._seed, self._mixture = settings.seed, mixture.with_runners(_with_scripted_players)
        self._tasks, self._policies = MixedTasks(mixture), mixture.each(policy)
        self._mixes = mixture.each(lambda _, runner: resolve_mix(runner.environment, runner.settings.population))

    def play(self, purpose: int | str, count: int, share: slice = slice(None)) -> list[MetaEpisode]:
        key = derive(self._seed, "demonstration", purpose)
        assignments = self._tasks.groups(key, range(count)[share], 1, self._mixes)
        return self._mixture.first.without_failures(self._mixture.play_each(assignments, self._policies))


def _shown(played: Sequence[MetaEpisode], settings: LearningSettings) -> list[Call]:
    """The calls that are the model's own to make."""
    calls = (call for meta in played for call in meta.calls())
    return [call for call in calls if settings.trains_actions or call.kind is not Kind.ACTION]


def corpus(mixture: Mixture, settings: LearningSettings) -> Iterator[str]:
    """For the starter model's tokenizer. Each environment gives as much as it would alone, however small its weight."""
    for label, runner in mixture.runners.items():
        count = runner.environment.workers or max(1, _TOKENIZER_EPISODES * 3 // runner.settings.episodes)
        played = Demonstrations(Mixture({label: runner}, {label: 1.0}), settings).play("tokenizer", count)
        for call in _shown(played, settings):
            yield from (f"{call.prompt.system}\n{call.prompt.user}", call.reply.text, *call.prompt.choices)
            if call.prompt.tools:
                yield "\n".join(message["content"] for message in call.prompt.messages)


def warm_start(mixture: Mixture, model: LocalModel, learner: Learner, learning: LearningSettings) -> Iterator[float]:
    """Take each step, and yield its loss."""
    settings, cluster, demonstrations = learning.warm_start, learner.cluster, Demonstrations(mixture, learning, model)
    forecast = learning.loss.forecast if settings.forecast is None else settings.forecast
    for step in range(settings.steps):
        played = demonstrations.play(step, settings.batch_size, cluster.share)
        calls = _shown(played, learning)
        counts = Counter(
            (call.prompt, call.reply.text, call.kind)
            for call in calls
            if model.fits(call.prompt) and not call.reply.record
        )
        quotes = (Example(call.reply.record, False, 1) for call in calls if call.reply.record)
        examples = [example for example in quotes if example.trained]
        for (prompt, text, kind), count in counts.items():
            ids = model.chat.answer_ids(prompt, text)
            record = Record(model.chat.encode(prompt).ids, ids, (0.0,) * len(ids), 1.0, (None,) * len(ids))
            examples.append(Example(record, kind is Kind.ACTION, count))
        if not (tokens := sum(cluster.gather(sum(example.count * len(example.trained) for example in examples)))):
            raise InputError("No demonstration fits the model's context. Raise model.context_tokens.")
        examples += forecasts(played, model, forecast, 1.0, cluster.total)
        rate = settings.learning_rate * min((step + 1) / _WARM_UP_STEPS, 1, 2 * (1 - step / settings.steps))
        yield learner.step(examples, Imitation(), tokens, rate)["loss"]
    learner.reset_optimizer()
