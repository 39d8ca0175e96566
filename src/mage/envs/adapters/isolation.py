"""Contain code that seeds or draws from the global random generators."""

import random
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, redirect_stdout
from inspect import iscoroutine
from threading import RLock
from types import coroutine
from typing import Any

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

_HAS_NORMAL = 3  # in NumPy's state
_LOCK = RLock()  # the global generators can have one owner at a time


class Isolation:
    """Private states for `random` and `numpy.random`, which carry over from one use to the next."""

    def __init__(self, seed: int) -> None:
        self._python = random.getstate()
        self._numpy: np.random.BitGenerator = np.random.MT19937(0)
        self._numpy_state: Any = None
        self._seed: int | None = seed

    @contextmanager
    def active(self) -> Iterator[None]:
        """Put the private states in place. Prints go to stderr meanwhile, since stdout may hold JSON."""
        with _LOCK, redirect_stdout(sys.stderr):
            self._swap()
            try:
                if self._seed is not None:
                    self.reseed(self._seed)
                yield
            finally:
                self._swap()

    def reseed(self, seed: int) -> None:
        """While it is active."""
        random.seed(seed)
        np.random.seed(seed % 2**32)
        self._seed = None

    def call(self, function: Callable[[], Any]) -> Any:
        with self.active():
            return function()

    @coroutine
    def finish(self, result: Any) -> Generator[Any, Any, Any]:
        """Await this for the value of a call's result. A coroutine gives the generators up whenever it waits."""
        if not iscoroutine(result):
            return result
        resume: Callable[[Any], Any] = result.send
        value = None
        while True:
            try:
                with self.active():
                    waiting_for = resume(value)
            except StopIteration as stop:
                return stop.value
            try:
                resume, value = result.send, (yield waiting_for)
            except BaseException as error:  # such as a cancellation
                resume, value = result.throw, error

    def _swap(self) -> None:
        """NumPy's state is slow to set, so its generator is exchanged. That drops a cached normal, if there is one."""
        outgoing = random.getstate(), get_bit_generator(), np.random.get_state()
        random.setstate(self._python)
        set_bit_generator(self._numpy)
        if self._numpy_state and self._numpy_state[_HAS_NORMAL]:
            np.random.set_state(self._numpy_state)
        self._python, self._numpy, self._numpy_state = outgoing
