"""A task with typed tools: mage train on_call.py:OnCall

One of four services keeps failing. A night allows one look at a log, and then one restart.
"""

from random import Random
from typing import Literal, get_args

import mage

Service = Literal["cache", "queue", "search", "billing"]
SERVICES = get_args(Service)


class Night(mage.ToolEpisode):
    def __init__(self, faulty: str) -> None:
        self.faulty = faulty
        super().__init__("The site is down.", [self.read_log, self.restart])

    def read_log(self, service: Service) -> str:
        """Read one service's log. There is time for only one."""
        self.tools = [self.restart]
        return f"The {service} log is {'full of errors' if service == self.faulty else 'clean'}."

    def restart(self, service: Service) -> mage.Step:
        """Restart one service, which ends the night."""
        if service == self.faulty:
            return mage.Step("The site is back.", reward=1, ending=mage.Ending.WIN)
        return mage.Step("The site is still down.", ending=mage.Ending.LOSS)


class OnCall(mage.Environment):
    rules = "You are on call. The same service fails every night. Find it and restart it."
    max_turns = 2

    def start(self, task: mage.Task, seed: int) -> Night:
        return Night(Random(task.seed).choice(SERVICES))

    def ceilings(self, mix, seat, episodes) -> mage.Ceilings:
        """A night tries two services: the one whose log it reads, and another. With memory, they are new ones."""
        return mage.Ceilings(static=0.5, adaptive=min(1.0, episodes / 2), oracle=1.0)
