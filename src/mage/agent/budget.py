"""Hold a memory to `memory.budget`: the tokens that it adds to an action's prompt, all told."""

import math
import re
from bisect import bisect_left
from collections.abc import Callable

from mage.agent.memory import Memory, Transcript
from mage.agent.passages import sentences, size_in_words

Count = Callable[[str], int]
"""The tokens in a text."""
Fits = Callable[[Memory], bool]

# Any other lead-in, such as "Next time,", may head statements that have nothing to do with each other.
_KEYED = re.compile(r"For [^,]+, choose |关于[^，]+，选择")


def estimated_tokens(text: str) -> int:
    """For a model whose tokenizer is not at hand."""
    return max(size_in_words(text), math.ceil(len(text.encode(errors="replace")) / 4))


def _subject(sentence: str) -> str:
    """The question that it answers, as in "For drink, choose the tea.", or else all of it."""
    return (keyed[0] if (keyed := _KEYED.match(sentence)) else sentence).casefold()


def _less_one(notes: tuple[str, ...]) -> tuple[str, ...]:
    """Without the oldest statement that a later one corrects, or else repeats, or else without the oldest note.

    A note of such answers alone is a list of statements. Any other is one, since a part of it might mislead.
    """
    parted = [list(sentences(note)) for note in notes]
    latest = {_subject(sentence): (place, sentence) for place, own in enumerate(parted) for sentence in own}
    spare: list[tuple[bool, int, list[str]]] = []
    for place, own in enumerate(parted):
        for statement in [[each] for each in own] if all(map(_KEYED.match, own)) else [own]:
            newest = [latest[_subject(each)] for each in statement]
            if all(later > place for later, _ in newest):
                is_repeated = [each.casefold() for _, each in newest] == [each.casefold() for each in statement]
                spare.append((is_repeated, place, [each for each in own if each not in statement]))
    _, place, rest = min(spare, default=(True, 0, []))
    return (*notes[:place], *([" ".join(rest)] if rest else []), *notes[place + 1 :])


def _ending(text: str, fits: Callable[[str], bool]) -> str:
    """The most of a text's last words that fit."""
    words = text.split(" ")
    return " ".join(words[bisect_left(range(len(words)), True, key=lambda start: fits(" ".join(words[start:]))) :])


def condensed(memory: Memory, fits: Fits) -> Memory:
    """Drop items, transcripts before notes, until it fits. The newest of all, and the playbook, stay."""
    while len(memory.transcripts) + len(memory.reflections) > 1 and not fits(memory):
        if memory.transcripts:
            memory = memory._replace(transcripts=memory.transcripts[1:])
        else:
            memory = memory._replace(reflections=_less_one(memory.reflections))
    return memory


def shown(memory: Memory, fits: Fits) -> Memory:
    """What a prompt holds. An item that is too long by itself stays in memory, and shows its ending."""
    if fits(memory := condensed(memory, fits)):
        return memory
    if memory.playbook:
        memory = memory._replace(playbook=_ending(memory.playbook, lambda text: fits(memory._replace(playbook=text))))
    if fits(memory):
        return memory

    def cut_to(text: str) -> Memory:
        if memory.reflections:
            return Memory(reflections=(text,))
        return Memory(transcripts=(Transcript((), text, memory.transcripts[0].reward),))

    whole = memory.reflections[0] if memory.reflections else memory.transcripts[0].last
    ending = _ending(whole, lambda text: fits(cut_to(text)))
    return cut_to(ending) if ending else Memory()
