"""SIGINT and SIGTERM stop a run: at once where nothing is lost, and otherwise when its state is whole."""

import signal
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from mage.core.errors import RunError


class Interrupted(BaseException):
    """Not an `Exception`, so that it passes through environments' handlers."""


class StoppedError(RunError):
    """The run stopped before its end, and can be resumed."""


class StopSignal:
    def __init__(self) -> None:
        self.received: str | None = None
        self._immediate = False

    def _handle(self, number: int, _frame: object) -> None:
        self.received = signal.Signals(number).name
        self._interrupt_if_due()

    def _interrupt_if_due(self) -> None:
        if self.received and self._immediate:
            self._immediate = False  # a second signal must not break off the clean-up
            raise Interrupted

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Take over both signals. They interrupt at once, except where `deferred`."""
        in_main_thread = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
        previous = {number: signal.signal(number, self._handle) for number in numbers}
        try:
            with self.immediate():
                yield
        except Interrupted:
            raise StoppedError(f"Stopped by {self.received}. Continue with --resume.") from None
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def immediate(self) -> AbstractContextManager[None]:
        """For work that can be dropped and done again."""
        return self._mode(immediate=True)

    def deferred(self) -> AbstractContextManager[None]:
        """For work that must not be cut in two. A signal takes effect when it ends."""
        return self._mode(immediate=False)

    @contextmanager
    def _mode(self, immediate: bool) -> Iterator[None]:
        before, self._immediate = self._immediate, immediate
        try:
            self._interrupt_if_due()
            yield
        except BaseException:
            self._immediate = False
            raise
        self._immediate = before
        self._interrupt_if_due()
