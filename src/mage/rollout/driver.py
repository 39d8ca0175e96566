"""Drive many state machines at once: batch their requests by policy, and run slow steps in threads."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Mapping, Sequence
from queue import SimpleQueue
from typing import Any, TypeVar

from mage.agent.policy import Policy, Request

T = TypeVar("T")
Process = Generator[Request | Callable[[], Any], Any, T]
"""Yields a request and is sent the reply, or yields a slow function and is sent its result.
The function keeps its own time limit."""


def _free_tokens(request: Request) -> int:
    return 0 if request.prompt.choices else request.prompt.max_tokens


class _Driver:
    def __init__(self, processes: Sequence[Process[Any]], width: Callable[[], int]) -> None:
        self.processes, self.width = processes, width
        self.results: list[Any] = [None] * len(processes)
        self.waiting = deque(range(len(processes)))
        self.running = self.stepping = 0
        self.asking: list[tuple[int, Request]] = []
        self.finished: SimpleQueue[tuple[int, Any, BaseException | None]] = SimpleQueue()

    def advance(self, index: int, value: Any = None, error: BaseException | None = None) -> None:
        process = self.processes[index]
        try:
            wanted = process.throw(error) if error else process.send(value)
        except StopIteration as stop:
            self.results[index] = stop.value
            self.running -= 1
            return
        if isinstance(wanted, Request):
            self.asking.append((index, wanted))
        else:
            self.stepping += 1
            # A daemon thread, unlike a pool's, does not hold up an interrupted program.
            threading.Thread(target=self._work, args=(index, wanted), daemon=True).start()

    def _work(self, index: int, function: Callable[[], Any]) -> None:
        try:
            self.finished.put((index, function(), None))
        except BaseException as error:
            self.finished.put((index, None, error))

    def _collect(self) -> None:
        """Take in finished steps, and wait while more processes are stepping than asking."""
        while self.stepping > len(self.asking) or not self.finished.empty():
            outcome = self.finished.get()
            self.stepping -= 1
            self.advance(*outcome)

    def _take_shortest(self) -> list[tuple[int, Request]]:
        """Long replies wait for the short ones to run out, and are then decoded in one batch instead of many."""
        lengths = [_free_tokens(request) for _, request in self.asking]
        shortest = min(lengths, default=0)
        taken = [pair for pair, length in zip(self.asking, lengths, strict=True) if length == shortest]
        self.asking = [pair for pair, length in zip(self.asking, lengths, strict=True) if length != shortest]
        return taken

    def run(self, policies: Mapping[str | None, Policy]) -> None:
        while self.waiting or self.running:
            while self.waiting and self.running < max(1, self.width()):
                self.running += 1
                self.advance(self.waiting.popleft())
            self._collect()
            asking = self._take_shortest()
            for player in dict.fromkeys(request.player for _, request in asking):
                batch = [pair for pair in asking if pair[1].player == player]
                replies = policies[player].answer([request for _, request in batch])
                for (index, _), reply in zip(batch, replies, strict=True):
                    self.advance(index, reply)


def drive(
    processes: Sequence[Process[T]], policies: Mapping[str | None, Policy], width: Callable[[], int] | None = None
) -> list[T]:
    """Run every process to its end. `width` says how many may run at once, which can change on the way."""
    driver = _Driver(processes, width or processes.__len__)
    try:
        driver.run(policies)
    finally:
        for process in processes:
            process.close()
    return driver.results
