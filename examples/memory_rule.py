"""A memory rule that keeps the transcripts of the best episodes, not of the newest.

mage train kuhn memory.mode=history memory.rule=examples/memory_rule.py:BestEpisodes memory.options.count=1
"""

from pydantic import PositiveInt

import mage


class BestEpisodes(mage.MemoryRule):
    class Options(mage.Options):
        count: PositiveInt = 2
        """How many transcripts stay."""

    def keep(self, memory, episode):
        best = sorted(memory.transcripts, key=lambda past: past.reward)[-self.options.count :]
        return memory.newest(self.settings.history_window)._replace(transcripts=best)
