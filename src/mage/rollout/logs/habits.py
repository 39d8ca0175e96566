"""What the training users of a log have in common: which words and which rewarded replies come back for one user.

Only counts are used, so nothing here knows a task or a language.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import fmean

import numpy as np

from mage.agent.memory import Transcript
from mage.agent.passages import WORD

History = Sequence[Transcript]
"""One user's conversations, oldest first."""
Phrase = tuple[str, ...]

_LIFT = 2  # a personal word comes back for its user at least this many times as often as chance would have it
_FEWEST = 4  # cases, for any conclusion
_USUALLY = 2 / 3
_LONGEST_CHOICE = 3  # words


def words(text: str) -> Phrase:
    return tuple(WORD.findall(text.casefold()))


def told(conversation: Transcript) -> tuple[str, ...]:
    """What the user said after the assistant had spoken, when it was too late to use. If nothing, their opening."""
    opening, *replies = conversation.observations
    return tuple(filter(None, replies)) or (opening,)


def _plan(conversation: Transcript) -> tuple[Phrase, ...]:
    return tuple(words(turn.action) for turn in conversation.turns)


class Habits:
    def __init__(self, histories: Sequence[History]) -> None:
        rewards = [each.reward for history in histories for each in history if each.reward is not None]
        # Halfway from the usual reward to a high one, which suits wins, stars and partial credit alike.
        varies = len(set(rewards)) > 1
        self._bar = (fmean(rewards) + float(np.quantile(rewards, 0.99))) / 2 if varies else np.inf
        self._again, self._by_chance = self._repeats(histories)
        self.replies_hold = self._replies_hold(histories)
        """What paid for a user once pays for them again, and is not what pays for others."""
        self._cues = self._find_cues(histories)
        self.named_choices_pay = self._named_choices_pay(histories)
        """A reply that the user has named is usually rewarded."""

    def paid(self, conversation: Transcript) -> bool:
        return bool(conversation.turns) and conversation.reward is not None and conversation.reward > self._bar

    def worth_foreseeing(self, conversation: Transcript) -> set[str]:
        """The words of what the user told, and of the assistant's replies if those paid."""
        replies = [turn.action for turn in conversation.turns] if self.paid(conversation) else []
        return set(words("\n".join([*told(conversation), *replies])))

    def _repeats(self, histories: Sequence[History]) -> tuple[Counter[str], dict[str, float]]:
        """For each word, the pairs of one user's conversations that share it, and how many would at others' rate."""
        counts = [Counter(word for each in history for word in self.worth_foreseeing(each)) for history in histories]
        overall, again, by_chance = Counter[str](), Counter[str](), dict[str, float]()
        for own in counts:
            overall.update(own)
        total = sum(map(len, histories))
        for history, own in zip(histories, counts, strict=True):
            for word, count in own.items():
                rate = (overall[word] - count) / max(1, total - len(history))
                again[word] += count * (count - 1)
                by_chance[word] = by_chance.get(word, 0.0) + count * (len(history) - 1) * rate
        return again, by_chance

    def is_common(self, word: str) -> bool:
        """Shown to say nothing about who speaks. A rare or a new word, such as a name, is not."""
        return self._again[word] + 1 < _LIFT * self._by_chance.get(word, 0.0)

    def is_lasting(self, word: str) -> bool:
        """Shown to come back for the user who said it."""
        return self._again[word] >= _LIFT * self._by_chance.get(word, 0.0) + _FEWEST

    def _replies_hold(self, histories: Sequence[History]) -> bool:
        plans = [[_plan(each) for each in history if self.paid(each)] for history in histories]
        held = [now == then for own in plans for now, then in pairwise(own)]
        shared = [mine[0] == theirs[0] for mine, theirs in pairwise(filter(None, plans))]
        return len(held) >= _FEWEST and fmean(held) >= _USUALLY > fmean(shared or [True])

    def _find_cues(self, histories: Sequence[History]) -> dict[Phrase, set[str]]:
        """For each short reply that has paid, the words that mark the questions which it answers."""
        turns = [
            (set(words(turn.observation)), words(turn.action), self.paid(each))
            for history in histories
            for each in history
            for turn in each.turns
        ]
        overall, answered = Counter(word for asked, _, _ in turns for word in asked), dict[Phrase, list[set[str]]]()
        for asked, reply, paid in turns:
            if paid and len(reply) <= _LONGEST_CHOICE and not all(map(self.is_common, reply)):
                answered.setdefault(reply, []).append(asked)
        return {
            reply: {
                word
                for word, count in Counter(word for asked in questions for word in asked).items()
                if count / len(questions) >= _USUALLY and overall[word] / len(turns) < _USUALLY and word not in reply
            }
            for reply, questions in answered.items()
        }

    def choices_in(self, sentence: str) -> Iterator[tuple[str, str]]:
        """Each reply that the sentence names, as it spells it, with its word for the question, or else nothing."""
        found = list(WORD.finditer(sentence))
        folded, start = tuple(word[0].casefold() for word in found), 0
        while start < len(found):
            ends = range(min(len(found), start + _LONGEST_CHOICE), start, -1)
            if end := next((end for end in ends if folded[start:end] in self._cues), None):
                cues = [word[0] for word in found if word[0].casefold() in self._cues[folded[start:end]]]
                yield sentence[found[start].start() : found[end - 1].end()], "".join(cues[:1])
            start = end or start + 1

    def _named_choices_pay(self, histories: Sequence[History]) -> bool:
        outcomes = []
        for history in histories:
            named = set[Phrase]()
            for each in history:
                if each.reward is not None and (tried := named & set(_plan(each))):
                    outcomes.append(self.paid(each))
                    named -= tried
                named |= {words(choice) for text in told(each) for choice, _ in self.choices_in(text)}
        return len(outcomes) >= _FEWEST and fmean(outcomes) >= _USUALLY
