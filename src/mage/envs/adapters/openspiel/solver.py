"""Exact ceilings of a small game, by dynamic programming over beliefs about the opponent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mage.envs.protocol import Ceilings

Values = NDArray[np.float64]
Strategy = Callable[[Any], Sequence[tuple[int, float]] | None]
World = tuple[Any, int, float]
"""A state, the index of the opponent, and the chance that luck and that opponent lead there."""

MAX_STATES = 150_000
MAX_BELIEF_ENTRIES = 20_000_000


class _TooLargeError(Exception):
    pass


@dataclass
class _Observations:
    """All that the agent may see next: endings, and decisions with one subtree for each action."""

    endings: list[int] = field(default_factory=list)
    decisions: list[list["_Observations"]] = field(default_factory=list)

    def best(self, ending_values: Values) -> Values:
        """The best policy's total over (ending, case) values, for each case."""
        total: Values = ending_values[self.endings].sum(0)
        for actions in self.decisions:
            total += np.max([action.best(ending_values) for action in actions], axis=0)
        return total


@dataclass
class _Explorer:
    """Builds the game as the agent sees it: worlds with the same text cannot be told apart."""

    seat: int
    describe: Callable[[Any, int], str]
    strategies: Sequence[Strategy]
    likelihoods: list[Values] = field(default_factory=list)
    rewards: list[Values] = field(default_factory=list)
    states: int = 0

    def explore(self, worlds: list[World]) -> _Observations:
        alike: dict[tuple[str, float | None], list[World]] = {}
        while worlds:
            state, opponent, chance = world = worlds.pop()
            self.states += 1
            if self.states > MAX_STATES:
                raise _TooLargeError
            if (over := state.is_terminal()) or state.current_player() == self.seat:
                reward = state.returns()[self.seat] if over else None
                alike.setdefault((self.describe(state, self.seat), reward), []).append(world)
                continue
            moves = state.chance_outcomes() if state.is_chance_node() else self.strategies[opponent](state)
            worlds += [(state.child(move), opponent, chance * p) for move, p in moves or ()]
        node = _Observations()
        for (_, reward), group in alike.items():
            if reward is None:
                moves = group[0][0].legal_actions()
                node.decisions.append([self.explore([(s.child(m), o, c) for s, o, c in group]) for m in moves])
                continue
            likelihood = np.zeros(len(self.strategies))
            for _, opponent, chance in group:
                likelihood[opponent] += chance
            node.endings.append(len(self.likelihoods))
            self.likelihoods.append(likelihood)
            self.rewards.append(likelihood * reward)
        return node


def _adaptive(root: _Observations, likelihoods: Values, rewards: Values, prior: Values, episodes: int) -> float | None:
    """List the beliefs that each episode can end with, then back the last episode's value up through them."""
    beliefs, steps, entries = prior[None], [], 0
    for _ in range(episodes - 1):
        entries += likelihoods.size * len(beliefs)
        if entries > MAX_BELIEF_ENTRIES // 10:
            return None
        joint = likelihoods[:, None] * beliefs
        chance = joint.sum(-1, keepdims=True)
        posterior = (joint / np.where(chance > 0, chance, 1)).reshape(-1, len(prior))
        beliefs, successor = np.unique(posterior.round(12), axis=0, return_inverse=True)
        steps.append((chance[..., 0], successor.reshape(chance.shape[:2])))
    if len(rewards) * len(beliefs) > MAX_BELIEF_ENTRIES:
        return None
    values = root.best(rewards @ beliefs.T)
    for chance, successor in reversed(steps):
        values = root.best(chance * values[successor])
    return float(values[0])


def solve(
    start: Any,
    seat: int,
    describe: Callable[[Any, int], str],
    strategies: Sequence[Strategy],
    weights: Sequence[float],
    episodes: int,
) -> Ceilings | None:
    explorer, prior = _Explorer(seat, describe, strategies), np.array(weights, float)
    try:
        root = explorer.explore([(start, opponent, 1.0) for opponent in range(len(strategies))])
    except _TooLargeError:
        return None
    likelihoods, rewards = np.array(explorer.likelihoods), np.array(explorer.rewards)
    return Ceilings(
        static=float(root.best(rewards @ prior[:, None])[0]),
        adaptive=_adaptive(root, likelihoods, rewards, prior, episodes),
        oracle=float(root.best(rewards) @ prior),
    )
