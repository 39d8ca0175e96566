"""The worker pool, with a stand-in for the game: time-outs, reuse, and no child left behind."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mage.envs.builtin.alfworld.pool import Pool, WorkerError
from mage.envs.builtin.alfworld.session import Views

STAND_IN = """
import os, pathlib
from mage.envs.builtin.alfworld.worker import serve

def answer(request):
    os.write(1, b"noise from the planner\\n")
    if "hang" in request:
        pathlib.Path(request["hang"]).touch()
        while True:
            pass
    if "crash" in request:
        os._exit(3)
    return request

serve(answer)
"""
PARENT = """
import sys
from mage.envs.builtin.alfworld.pool import Pool

pool = Pool({}, 600, [sys.executable, "-c", sys.argv[1]])
idle, busy = pool.acquire("idle"), pool.acquire("busy")
print(idle.process.pid, busy.process.pid, flush=True)
busy.ask({"hang": sys.argv[2]})
"""
COMMAND = [sys.executable, "-c", STAND_IN]


@pytest.fixture
def pool():
    workers = Pool({}, 600, COMMAND)
    yield workers
    workers.close()


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def running(pid):
    """An orphan that has ended stays a zombie where no init process collects it."""
    if sys.platform == "linux":
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
        except (FileNotFoundError, ProcessLookupError):
            return False
    return subprocess.run(["ps", "-p", str(pid)], capture_output=True).returncode == 0


def test_a_hanging_game_is_killed_and_named(tmp_path):
    worker = Pool({}, 0.5, COMMAND).acquire("kitchen-7")
    with pytest.raises(WorkerError, match=r"kitchen-7 gave no answer in 0\.5 s"):
        worker.ask({"hang": str(tmp_path / "hung")})
    assert not worker.alive


def test_a_crashed_worker_is_named_and_replaced(pool):
    worker = pool.acquire("kitchen-7")
    with pytest.raises(WorkerError, match="kitchen-7 ended with status 3"):
        worker.ask({"crash": ""})
    pool.release(worker)
    assert pool.acquire("kitchen-7").ask({"text": "é\n杯"}) == {"text": "é\n杯"}
    assert worker not in pool.workers


def test_idle_workers_are_reused_for_the_game_that_they_have_loaded(pool):
    first, second = pool.acquire("a"), pool.acquire("b")
    pool.release(first)
    pool.release(second)
    assert [pool.acquire("b"), pool.acquire("c")] == [second, first]


def test_a_hang_holds_up_no_other_game_and_closing_ends_it(pool, tmp_path):
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(pool.acquire("slow").ask, {"hang": str(tmp_path / "hung")})
        try:
            assert eventually((tmp_path / "hung").exists)
            assert pool.acquire("quick").ask({"a": "b"}) == {"a": "b"}
        finally:
            pool.close()
        assert isinstance(waiting.exception(), WorkerError)
    assert not any(worker.alive for worker in pool.workers)
    with pytest.raises(WorkerError, match="closed"):
        pool.acquire("late")


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_no_worker_outlives_its_parent(ending, tmp_path):
    restore_interrupt = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    command = [sys.executable, "-c", restore_interrupt + PARENT, STAND_IN, str(tmp_path / "hung")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        children = [int(pid) for pid in parent.stdout.readline().split()]
        started = eventually((tmp_path / "hung").exists) and all(map(running, children))
        os.kill(parent.pid, ending)
    assert started and len(children) == 2
    assert eventually(lambda: not any(map(running, children)))


def test_the_least_recently_used_view_is_forgotten():
    views = Views(capacity=2)
    views.put("a", (), "first")
    views.put("b", (), "second")
    views.get("a", ())
    views.put("c", (), "third")
    assert [views.get(game, ()) for game in "abc"] == ["first", None, "third"]
