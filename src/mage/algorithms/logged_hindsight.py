"""The note that hindsight would have written on a logged conversation.

No action can be replayed, so the user's other conversations stand in for replays: they show which replies paid, and
which words came back.
"""

from collections.abc import Callable, Iterable, Iterator
from statistics import fmean
from typing import NamedTuple

from mage.agent.conversation import Call
from mage.agent.memory import Transcript
from mage.agent.passages import WORD, sentences
from mage.agent.policy import Kind
from mage.config.agent import Language
from mage.rollout.logs.environment import Log
from mage.rollout.logs.habits import Habits, History, told, words
from mage.rollout.trajectory import MetaEpisode

Fits = Callable[[str], bool]


class _Wording(NamedTuple):
    """A small frozen player follows these, where it misses a bare name or a quotation."""

    choose: str
    then: str
    choose_for: str


_WORDING = {
    "en": _Wording("I should choose the {}.", ", then the ", "For {1}, choose the {0}."),
    "zh": _Wording("我应该选择{}。", "，然后", "关于{1}，选择{0}。"),
}
_LEAST_SHARE = 1 / 3  # of a sentence's personal words, which must be new and lasting for it to be quoted


def _as_many_as_fit(items: Iterable[str], fits: Fits) -> str:
    text = ""
    for item in dict.fromkeys(items):
        text = longer if fits(longer := f"{text} {item}".lstrip()) else text
    return text


def _what_paid(habits: Habits, history: History, place: int, wording: _Wording) -> str:
    """The replies of the user's nearest rewarded conversation."""
    paid = (number for number, each in enumerate(history) if habits.paid(each))
    nearest = history[min(paid, key=lambda number: (abs(number - place), -number))]
    return wording.choose.format(wording.then.join(turn.action for turn in nearest.turns))


def _named_choices(habits: Habits, conversation: Transcript, fits: Fits, wording: _Wording) -> str:
    named = [each for text in told(conversation) for said in sentences(text) for each in habits.choices_in(said)]
    advice = ((wording.choose_for if cue else wording.choose).format(choice, cue) for choice, cue in named)
    return _as_many_as_fit(advice, fits)


def _what_lasts(habits: Habits, history: History, place: int, fits: Fits) -> str:
    """The user's own sentences for the personal words that come back, or if none fits, the bare words."""
    conversation = history[place]
    later = set[str]().union(*map(habits.worth_foreseeing, history[place + 1 :]))
    lasting = {word for word in later if not habits.is_common(word)}
    lasting |= {word for text in told(conversation) for word in words(text) if habits.is_lasting(word)}
    said = list(sentences("\n".join(conversation.observations)))

    def share(sentence: str) -> float:
        return fmean([word in lasting for word in words(sentence) if not habits.is_common(word)] or [0])

    kept, replies = dict[str, list[str]](), set(sentences("\n".join(told(conversation))))
    for sentence in sorted(said, key=lambda sentence: (sentence in replies, share(sentence)), reverse=True):
        if share(sentence) >= _LEAST_SHARE:
            kept[sentence] = [word for word in WORD.findall(sentence) if word.casefold() in lasting]
            lasting -= set(words(sentence))
    quoted = [sentence for sentence in said if sentence in kept]
    return _as_many_as_fit(quoted, fits) or _as_many_as_fit(
        (f"{word}." for each in quoted for word in kept[each]), fits
    )


def _note(habits: Habits, history: History, place: int, fits: Fits, wording: _Wording) -> str:
    """Empty if the log does not tell what was worth keeping."""
    text = ""
    if habits.replies_hold and any(map(habits.paid, history)):
        text = _what_paid(habits, history, place, wording)
    elif habits.named_choices_pay:
        text = _named_choices(habits, history[place], fits, wording)
    return text if text and fits(text) else _what_lasts(habits, history, place, fits)


def logged_notes(log: Log, meta: MetaEpisode, fits: Fits, language: Language) -> Iterator[tuple[Call, str]]:
    """What each free reflection should have said."""
    history, places = log.window(meta.task, len(meta.assignment.tasks))
    for place, episode in zip(places, meta.episodes, strict=True):
        for call in episode.reflections:
            is_free = call.kind is Kind.REFLECTION and not call.prompt.passages
            if is_free and (text := _note(log.habits, history, place, fits, _WORDING[language])):
                yield call, text
