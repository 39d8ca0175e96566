"""An episode as the sentences that a reflection may quote."""

import re
from collections.abc import Iterator, Sequence

from mage.agent.memory import Memory, Transcript
from mage.config.agent import Language

_PHRASES = {
    "en": ("I chose {action}.", "I chose {action} and got {reward:g}.", "I scored {reward:g}.", "."),
    "zh": ("我选择了{action}。", "我选择了{action}，得到 {reward:g} 分。", "我得了 {reward:g} 分。", "。"),
}
_ADVICE = {"en": "I should choose the {action} one.", "zh": "我应该选择{action}。"}
MOST_ADVISED = 16
WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")
_WORD_OR_MARK = re.compile(r"[\u3040-\u9fff]{1,2}|[^\W\u3040-\u9fff]+|\S")  # Chinese has about two characters a word
_ABBREVIATIONS = "Mr Mrs Ms Dr Prof St Mt Jr Sr Capt Sgt Rev Gen Inc Ltd Co Ave Rd Fig Vol vs approx dept ext"
_AFTER_ABBREVIATION = (
    "".join(rf"(?<!\b{word}\.)" for word in _ABBREVIATIONS.split()) + r"(?<!\b[^\W\d]\.[^\W\d]\.)(?!(?<=\bNo\.)\s\d)"
)
_BREAK = re.compile(rf"\n|(?<=[.!?]){_AFTER_ABBREVIATION}\s|(?<=[.!?][\"'”’)])\s|(?<=[。！？])(?![”」])")


def size_in_words(text: str) -> int:
    """Words and marks. Few tokenizers make fewer tokens than this."""
    return len(_WORD_OR_MARK.findall(text))


def sentences(text: str) -> Iterator[str]:
    """Each sentence or line, with single spaces."""
    return filter(None, (" ".join(part.split()) for part in _BREAK.split(text)))


def passages(memory: Memory, episode: Transcript, language: Language, advised: Sequence[str] = ()) -> tuple[str, ...]:
    """The earlier reflections that the writer is shown, all that it saw, did and scored, and what it may advise."""
    chose, chose_and_got, scored, stop = _PHRASES[language]
    found = [sentence for note in (memory.playbook, *memory.reflections) for sentence in sentences(note)]
    for turn in episode.turns:
        found += sentences(turn.observation)
        phrase = chose_and_got if turn.reward else chose
        found.append(phrase.format(action=" ".join(turn.action.split()), reward=turn.reward))
    found += sentences(episode.last)
    if episode.reward is not None:
        found.append(scored.format(reward=episode.reward))
    found += [_ADVICE[language].format(action=" ".join(action.split())) for action in advised]
    return tuple(text + stop if text[-1].isalnum() else text for text in found)
