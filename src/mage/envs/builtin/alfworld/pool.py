"""Worker processes that answer in JSON within a time limit, and are reused."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from threading import Event, Lock, Timer
from typing import Any

COMMAND = (sys.executable, "-P", "-m", "mage.envs.builtin.alfworld.worker")


class WorkerError(Exception):
    """A worker hung, died or failed. The message names the game."""


class Worker:
    def __init__(self, command: Sequence[str], variables: Mapping[str, str], timeout: float) -> None:
        self.game: str | None = None
        self._timeout = timeout
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, **variables},
            start_new_session=True,  # Ctrl-C is for the parent to handle.
        )

    @property
    def alive(self) -> bool:
        return self.process.poll() is None

    def ask(self, request: Mapping[str, object]) -> dict[str, Any]:
        """Any failure ends the process, whose state can no longer be trusted."""
        try:
            reply: dict[str, Any] = json.loads(self._exchange(json.dumps(request).encode() + b"\n"))
            if "error" in reply:
                raise WorkerError(f"The game {self.game} failed: {reply['error']}")
        except BaseException:
            self.kill()
            raise
        return reply

    def _exchange(self, request: bytes) -> bytes:
        assert self.process.stdin and self.process.stdout
        late, reply = Event(), b""

        def give_up() -> None:
            late.set()
            self.process.kill()

        timer = Timer(self._timeout, give_up)
        timer.daemon = True
        timer.start()
        try:
            with suppress(OSError, ValueError):  # The process died, or the pool was closed.
                self.process.stdin.write(request)
                self.process.stdin.flush()
                reply = self.process.stdout.readline()
        finally:
            timer.cancel()
        if late.is_set():
            raise WorkerError(f"The game {self.game} gave no answer in {self._timeout:g} s (env.worker_timeout).")
        if not reply.endswith(b"\n"):
            raise WorkerError(f"The worker for the game {self.game} ended with status {self.process.wait()}.")
        return reply

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        for pipe in filter(None, (self.process.stdin, self.process.stdout)):
            with suppress(OSError):
                pipe.close()


class Pool:
    """Starts a worker only when none is idle, so there are never more of them than open episodes."""

    def __init__(self, variables: Mapping[str, str], timeout: float, command: Sequence[str] = COMMAND) -> None:
        self._command, self._variables, self._timeout = command, variables, timeout
        self._lock = Lock()
        self._closed = False
        self._idle: list[Worker] = []
        self.workers: list[Worker] = []

    def acquire(self, game: str) -> Worker:
        """Prefers a worker that has this game loaded."""
        with self._lock:
            if self._closed:
                raise WorkerError(f"Cannot play the game {game}: the environment is closed.")
            for dead in [worker for worker in self._idle if not worker.alive]:
                dead.kill()
                self._idle.remove(dead)
                self.workers.remove(dead)
            if self._idle:
                worker = max(self._idle, key=lambda worker: worker.game == game)
                self._idle.remove(worker)
            else:
                worker = Worker(self._command, self._variables, self._timeout)
                self.workers.append(worker)
        worker.game = game
        return worker

    def release(self, worker: Worker) -> None:
        with self._lock:
            self._idle.append(worker)

    def close(self) -> None:
        """Also ends workers in mid-call, which wakes the threads that wait for them."""
        with self._lock:
            self._closed = True
        for worker in self.workers:
            worker.kill()
