"""Keep every reflection as a linked note, and show those nearest the observation."""

from mage.agent.memory import Memory, Transcript
from mage.agent.memory_rules import MemoryRule
from mage.agent.retrieval import recall


class Retrieval(MemoryRule):
    def keep(self, memory: Memory, episode: Transcript) -> Memory:
        return memory.newest(self.settings.history_window)._replace(reflections=memory.reflections)

    def recall(self, memory: Memory, observation: str) -> Memory:
        if not (window := self.settings.history_window):
            return memory
        return memory._replace(reflections=recall(memory.reflections, observation, window, self.embed))


PLUGIN = Retrieval
