"""The actions that replays try at one turn, in the order that they are tried."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from random import Random

from mage.agent.memory import Transcript
from mage.envs.protocol import SLOT, Step
from mage.envs.slots import fill, fixed_parts, has_slot

_CLAUSE_END = re.compile(r"[.,;:!?](?=\s|$)|[\n\"“”()\[\]。，；：！？、]")
_BRACKETED = re.compile(r"[\[{(](.+)[\]})]")
_LONGEST_PHRASE = 3  # words

Try = tuple[str, str]
"""An action, and what it has in its slots."""


def _phrases(transcripts: Sequence[Transcript]) -> list[str]:
    """What a slot is tried with: the words that were seen, the latest first, and then short runs of them."""
    texts = [text for each in transcripts for text in each.observations]
    clauses = [clause.split() for text in reversed(texts) for clause in _CLAUSE_END.split(text)]
    runs = (
        " ".join(words[start : start + length])
        for length in range(1, _LONGEST_PHRASE + 1)
        for words in clauses
        for start in range(len(words) - length + 1)
    )
    return list(dict.fromkeys(runs))


@lru_cache(maxsize=16384)
def _typed_in(example: str) -> str:
    return inner[1] if (inner := _BRACKETED.search(example)) else example


def _examples(
    examples: Sequence[str], winners: Collection[str], seen: Sequence[Transcript], rng: Random
) -> Iterator[Try]:
    """There may be far more than can be tried, so those that have won come first, and then those that were seen."""
    known = [move for move in winners if move in examples]
    yield from ((move, _typed_in(move)) for move in known)
    if known and (other := rng.choice(examples)) not in known:  # mostly the last one needed, which spares the sorting
        known.append(other)
        yield other, _typed_in(other)
    places = {phrase: place for place, phrase in enumerate(_phrases(seen))}
    tries = [(move, _typed_in(move)) for move in rng.sample(examples, len(examples)) if move not in known]
    yield from sorted(tries, key=lambda each: places.get(each[1], len(places)))


def candidates(offer: Step, winners: Collection[str], seen: Sequence[Transcript], rng: Random) -> Iterator[Try]:
    """Listed actions come first, in no order."""
    listed = [action for action in offer.actions if not has_slot(action)]
    yield from ((action, "") for action in rng.sample(listed, len(listed)))
    if offer.examples:
        yield from _examples(offer.examples, winners, seen, rng)
        return
    templates = [action for action in offer.actions or [SLOT] if has_slot(action)]
    phrases = _phrases(seen) if templates else []
    for phrase in phrases:
        for template in templates:
            typed = [phrase, *rng.choices(phrases, k=len(fixed_parts(template)) - 2)]
            yield fill(template, iter(typed).__next__), " ".join(typed)
