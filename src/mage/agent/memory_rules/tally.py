"""A window, and the playbook counts each sentence of the reflections that leave it."""

import re
from collections import Counter

from mage.agent.budget import estimated_tokens
from mage.agent.memory import Memory, Transcript
from mage.agent.memory_rules import MemoryRule
from mage.agent.passages import sentences

_COUNTED = re.compile(r"^(\d{1,9}) × (.+)\n?", re.MULTILINE)


def _lines(counts: Counter[str]) -> str:
    return "\n".join(f"{count} × {sentence}" for sentence, count in counts.items())


class Tally(MemoryRule):
    def keep(self, memory: Memory, episode: Transcript) -> Memory:
        """The playbook's other lines are the user's, and stay."""
        leaving = memory.reflections[: -(self.settings.history_window or 0)]
        new = [sentence for note in leaving for sentence in sentences(note)]
        counts = Counter[str]()
        for count, sentence in _COUNTED.findall(memory.playbook):
            counts[sentence.strip()] += int(count)
        counts.update(new)
        # The rarest go first, but the new ones last, or a full tally could never change.
        spare = iter(sorted(counts, key=lambda sentence: (sentence in new, counts[sentence])))
        while estimated_tokens(tally := _lines(counts)) > self.settings.playbook_max_len:
            del counts[next(spare)]
        playbook = "\n".join(filter(None, (_COUNTED.sub("", memory.playbook).strip(), tally)))
        return memory.newest(self.settings.history_window)._replace(playbook=playbook)


PLUGIN = Tally
