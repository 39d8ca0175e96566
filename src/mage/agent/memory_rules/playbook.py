"""A window, and the model merges each reflection that leaves it into the playbook."""

from mage.agent.memory import Memory
from mage.agent.memory_rules.window import Window


class Playbook(Window):
    def to_merge(self, memory: Memory) -> tuple[str, ...]:
        return memory.reflections[: -(self.settings.history_window or 0)]


PLUGIN = Playbook
