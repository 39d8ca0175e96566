"""A window, and the playbook counts each sentence of the reflections that leave it."""

import re
from collections import Counter
from collections.abc import Callable

from mage.agent.budget import estimated_tokens
from mage.agent.memory import Memory, Transcript
from mage.agent.memory_rules import MemoryRule
from mage.agent.passages import sentences

_HEADING = re.compile(r"^[ \t]*Tally:\s*$", re.MULTILINE | re.IGNORECASE)
_COUNTED = re.compile(r"^[ \t]*(\d{1,9}) × (\S.*)\n?", re.MULTILINE)


def _read(playbook: str) -> tuple[str, Counter[str]]:
    """The user's own text, and the counts."""
    own, *below = _HEADING.split(playbook)
    counts, tally = Counter[str](), "\n".join(below)
    for count, sentence in _COUNTED.findall(tally):
        counts[sentence.strip()] += int(count)
    return f"{own.strip()}\n{_COUNTED.sub('', tally).strip()}".strip(), counts


def _written(counts: dict[str, int], own: str = "") -> str:
    lines = [f"{count} × {sentence}" for sentence, count in counts.items()]
    return "\n".join([own, "Tally:", *lines]).strip() if lines else own


def _commonest(counts: dict[str, int], fits: Callable[[dict[str, int]], bool]) -> dict[str, int]:
    """As many as fit, in their order. Of equal counts, the newer comes first."""
    if fits(counts):
        return counts
    kept: dict[str, int] = {}
    for sentence in sorted(counts, key=counts.__getitem__)[::-1]:
        if fits(more := kept | {sentence: counts[sentence]}):
            kept = more
    return {sentence: count for sentence, count in counts.items() if sentence in kept}


class Tally(MemoryRule):
    def keep(self, memory: Memory, episode: Transcript) -> Memory:
        own, counts = _read(memory.playbook)
        leaving = memory.reflections[: -(self.settings.history_window or 0)]
        counts.update(sentence for note in leaving for sentence in sentences(note))
        kept = _commonest(counts, lambda some: estimated_tokens(_written(some)) <= self.settings.playbook_max_len)
        return memory.newest(self.settings.history_window)._replace(playbook=_written(kept, own))

    def recall(self, memory: Memory, observation: str) -> Memory:
        """A budget hides the rarest sentences, where it would otherwise cut through a line."""
        if self.fits(memory):
            return memory
        own, counts = _read(memory.playbook)
        shown = _commonest(counts, lambda some: self.fits(memory._replace(playbook=_written(some, own))))
        return memory._replace(playbook=_written(shown, own))


PLUGIN = Tally
