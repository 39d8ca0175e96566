"""PettingZoo's turn-based (AEC) games."""

import re
from typing import Any

from mage.envs.adapters.base import Adapter, Game
from mage.envs.adapters.spaces import describe, legal_actions, reseed, stated_ending
from mage.envs.protocol import Ending, Step


class PettingZooGame(Game):
    def __init__(self, env: Any, seed: int) -> None:
        self._env = env
        env.reset(seed=seed)
        self.totals = [0.0] * len(env.possible_agents)
        self._seen: dict[int, tuple[Any, dict[str, Any]]] = {}
        self._find_mover()

    def _find_mover(self) -> None:
        """`last` holds an agent's rewards since it moved. Finished agents get one more call, to collect."""
        env = self._env
        while env.agents:
            player = env.possible_agents.index(env.agent_selection)
            observation, reward, terminated, truncated, info = env.last()
            self.totals[player] += float(reward)
            self._seen[player] = observation, info
            if not (terminated or truncated):
                self.mover = player
                return
            self.truncated = truncated and not terminated
            env.step(None)
        self.mover = None

    def look(self, player: int) -> Step:
        # Never `render`: it draws the whole table, hidden cards included.
        observation, info = self._seen[player]
        space = self._env.action_space(self._env.possible_agents[player])
        return Step(describe(observation), legal_actions(space, observation, info))

    def play(self, action: str) -> bool:
        self._env.step(int(action))
        self._find_mover()
        return True

    def judge(self) -> Ending | None:
        return stated_ending(self._seen[0][1], self.truncated)

    def reseed(self, seed: int) -> None:
        reseed(self._env, seed)

    def close(self) -> None:
        self._env.close()


class PettingZoo(Adapter):
    library = "pettingzoo"
    example = "classic/tictactoe_v3"

    def load(self) -> None:
        self._package = self.require("pettingzoo")
        # Its docs write `tictactoe_v3`, and its registry `tictactoe-v3`.
        self._name = self.find(re.sub(r"_(?=[vV]\d+$)", "-", self.options.game), list(self._package.aec_registry))

    def open(self, seed: int) -> Game:
        return PettingZooGame(self._package.make("aec", self._name, **self.options.kwargs), seed)
