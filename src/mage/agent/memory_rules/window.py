"""The default: keep the newest `memory.history_window` reflections and transcripts."""

from mage.agent.memory import Memory, Transcript
from mage.agent.memory_rules import MemoryRule


class Window(MemoryRule):
    def keep(self, memory: Memory, episode: Transcript) -> Memory:
        return memory.newest(self.settings.history_window)


PLUGIN = Window
