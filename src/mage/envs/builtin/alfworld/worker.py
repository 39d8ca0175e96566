"""A process that plays one game at a time: a line of JSON in, a line of JSON out.

A request is `{"load": path}`, `{"action": text}` or `{"ground": path, "kinds": [...]}`.
The process ends when its input does, even in mid-call.
"""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import Any

from mage.envs.builtin.alfworld.engine import make_engine
from mage.envs.builtin.alfworld.games import GameFile, read
from mage.envs.builtin.alfworld.grounding import ground

Message = dict[str, Any]


class Player:
    def __init__(self) -> None:
        self._game: Any = None
        self._path: str | None = None

    def answer(self, request: Message) -> Message:
        if "ground" in request:
            return ground(read(Path(request["ground"]), GameFile), request["kinds"])
        state = self._load(request["load"]) if "load" in request else self._game.step(request["action"])[0]
        # Of several operators with one command, TextWorld applies the first.
        operators = dict(zip(state["_valid_commands"][::-1], state["_valid_actions"][::-1], strict=True))
        held_in = [fact.names for fact in state["facts"] if fact.name == "inreceptacle"]
        return {
            "text": state["feedback"],
            "won": state["won"],
            "commands": {command: operators[command].name for command in state["admissible_commands"]},
            "places": dict(sorted(held_in)) if "load" in request else {},
        }

    def _load(self, path: str) -> Any:
        if self._game is None:
            self._game = make_engine()
        if path != self._path:
            self._game.load(read(Path(path), GameFile).model_dump())
            self._path = path
        return self._game.reset()


def serve(answer: Callable[[Message], Message]) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # The planner prints, and must not do so among the replies.
    requests: SimpleQueue[str] = SimpleQueue()

    def listen() -> None:
        for line in sys.stdin:
            requests.put(line)
        os._exit(0)  # However the parent ended, the system closed its end of the pipe.

    Thread(target=listen, daemon=True).start()
    while True:
        request = json.loads(requests.get())
        try:
            reply = answer(request)
        except (Exception, SystemExit) as error:
            reply = {"error": f"{type(error).__name__}: {error}"[:500]}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    serve(Player().answer)
