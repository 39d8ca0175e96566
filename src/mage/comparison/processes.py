"""Run commands side by side, one for each core or GPU, and leave none behind."""

import os
import signal
import subprocess
import time
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mage.core.atomic import writing
from mage.core.errors import InputError

_POLL_SECONDS = 0.1
_SECONDS_TO_SAVE = 60
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS")

Slot = Mapping[str, str]
"""The environment variables that confine a job to its share of the machine."""


class Command(NamedTuple):
    arguments: Sequence[str]
    log: Path


def slots(gpus: int) -> list[Slot]:
    """One for each GPU, or with none, for each core. MAGE_JOBS caps their number."""
    cap = os.environ.get("MAGE_JOBS", "").strip()
    if cap and not (cap.isdecimal() and len(cap) < 10 and int(cap)):
        raise InputError(f"MAGE_JOBS must be a whole number above 0, not {cap[:40]!r}.")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    devices = visible.split(",")[:gpus] if visible else [str(number) for number in range(gpus)]
    threads = dict.fromkeys(_THREAD_VARIABLES, "1")
    shares: list[Slot] = [threads | {"CUDA_VISIBLE_DEVICES": device} for device in devices]
    return (shares or [threads] * cores)[: int(cap) if cap else None]


def _start(command: Command, slot: Slot) -> subprocess.Popen[bytes]:
    with writing(command.log), command.log.open("ab") as log:
        # In a session of its own, a job gets one signal from us and none from the terminal.
        return subprocess.Popen(
            command.arguments,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env={**os.environ, **slot},
            start_new_session=True,
        )


def _reap(process: subprocess.Popen[bytes]) -> None:
    """End the process and whatever it started."""
    with process, suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


def _stop(processes: Collection[subprocess.Popen[bytes]]) -> None:
    """Give each the time to save. A second Ctrl-C cuts that short."""
    try:
        for process in processes:
            process.terminate()
        deadline = time.monotonic() + _SECONDS_TO_SAVE
        while time.monotonic() < deadline and any(process.poll() is None for process in processes):
            time.sleep(_POLL_SECONDS)
    finally:
        for process in processes:
            _reap(process)


def run_all(commands: Sequence[Command], shares: Sequence[Slot], on_exit: Callable[[int], None]) -> dict[Path, int]:
    """Return each exit status, by log. `on_exit` is told how many have ended."""
    waiting, free = deque(commands), deque(shares)
    running: dict[subprocess.Popen[bytes], tuple[Command, Slot]] = {}
    statuses: dict[Path, int] = {}
    try:
        while waiting or running:
            while waiting and free:
                command, slot = waiting.popleft(), free.popleft()
                running[_start(command, slot)] = command, slot
            time.sleep(_POLL_SECONDS)
            for process in [process for process in running if process.poll() is not None]:
                _reap(process)
                command, slot = running.pop(process)
                free.append(slot)
                statuses[command.log] = process.returncode
                on_exit(len(statuses))
    finally:
        _stop(running)
    return statuses
