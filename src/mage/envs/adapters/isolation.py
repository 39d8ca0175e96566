"""Contain code that seeds or draws from the global random generators."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from threading import RLock
from typing import Any

import numpy as np

_LOCK = RLock()  # the global generators can have one owner at a time


class Isolation:
    """Private states for `random` and `numpy.random`, which carry over from one use to the next."""

    def __init__(self, seed: int) -> None:
        self._python = random.Random(seed).getstate()
        self._numpy: Any = np.random.RandomState(seed % 2**32).get_state()

    @contextmanager
    def active(self) -> Iterator[None]:
        """Put the private states in place. Prints go to stderr meanwhile, since stdout may hold JSON."""
        with _LOCK, redirect_stdout(sys.stderr):
            self._swap()
            try:
                yield
            finally:
                self._swap()

    def _swap(self) -> None:
        outgoing = random.getstate(), np.random.get_state()
        random.setstate(self._python)
        np.random.set_state(self._numpy)
        self._python, self._numpy = outgoing
