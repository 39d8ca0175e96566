"""The classical bandit algorithms. Each values the arms from their records, under a uniform prior."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from random import Random

import numpy as np
from numpy.typing import NDArray

from mage.core.errors import InputError

Record = tuple[int, int]
"""An arm's payouts and failures."""
Valuer = Callable[[Sequence[Record], int, Random], Sequence[float]]
"""From the records and the length of the whole game, a value for each arm. The highest is pulled."""

MOST_STATES = 200_000
_LONGEST_GITTINS_GAME = 250  # a longer one takes this one's table
_RIVAL_CHANCES = np.linspace(0, 1, 1001)[:, None]


class Gambler:
    def __init__(self, arms: int, pulls: int, value: Valuer) -> None:
        self._records, self._pulls, self._value = [(0, 0)] * arms, pulls, value
        self._arm = 0

    def act(self, observation: str, actions: Sequence[str], rng: Random) -> str:
        values = self._value(self._records, self._pulls, rng)
        self._arm = values.index(max(values))
        return actions[self._arm]

    def end_episode(self, observation: str, reward: float) -> None:
        paid, failed = self._records[self._arm]
        self._records[self._arm] = (paid + 1, failed) if reward else (paid, failed + 1)


def _mean(record: Record) -> float:
    return (record[0] + 1) / (sum(record) + 2)


@cache
def best_total(records: tuple[Record, ...], left: int) -> float:
    """The most that `left` more pulls can be expected to earn. Sorted records share their work."""
    return max(_worth(records, arm, left) for arm in range(len(records))) if left > 0 else 0.0


def _worth(records: Sequence[Record], arm: int, left: int) -> float:
    """Of pulling this arm, and then playing perfectly."""
    (paid, failed), chance = records[arm], _mean(records[arm])
    others = [*records[:arm], *records[arm + 1 :]]
    if_paid = best_total(tuple(sorted([*others, (paid + 1, failed)])), left - 1)
    if_failed = best_total(tuple(sorted([*others, (paid, failed + 1)])), left - 1)
    return chance * (1 + if_paid) + (1 - chance) * if_failed


def _bayes(records: Sequence[Record], pulls: int, rng: Random) -> list[float]:
    left = pulls - sum(map(sum, records))
    return [_worth(records, arm, left) for arm in range(len(records))]


def _states(arms: int, pulls: int) -> int:
    """The sets of records, in any order, that hold at most `pulls` pulls."""
    ways = np.zeros((arms + 1, pulls + 1))  # by the arms and the pulls that are used
    ways[0, 0] = 1
    for size in range(pulls + 1):
        for _ in range(size + 1):  # each record of that size
            for used in range(arms):
                ways[used + 1, size:] += ways[used, : pulls + 1 - size]
        if ways[arms].sum() > MOST_STATES:
            break
    return int(ways[arms].sum())


def bayes_optimal(arms: int, pulls: int) -> Valuer:
    if _states(arms, pulls) > MOST_STATES:
        raise InputError(
            f"The Bayes-optimal policy for {arms} arms and {pulls} pulls has more than {MOST_STATES:,} states. "
            "Try --agent gittins."
        )
    return _bayes


@cache
def gittins_indices(pulls: int) -> list[NDArray[np.float64]]:
    """By an arm's pulls and then its payouts, the highest known chance that it is still worth a pull against.

    The discount is 1 - 1/pulls, which is a game of that mean length. Learning is cut off after twice as many.
    """
    discount, depth = 1 - 1 / pulls, 2 * pulls
    value = np.maximum(_RIVAL_CHANCES, (np.arange(depth + 1) + 1) / (depth + 2))
    indices = []
    for tried in reversed(range(depth)):
        chance = (np.arange(tried + 1) + 1) / (tried + 2)
        pulling = (1 - discount) * chance + discount * (chance * value[:, 1:] + (1 - chance) * value[:, :-1])
        indices.append(np.where(pulling >= _RIVAL_CHANCES, _RIVAL_CHANCES, 0).max(axis=0))
        value = np.maximum(_RIVAL_CHANCES, pulling)
    return indices[::-1]


def gittins(records: Sequence[Record], pulls: int, rng: Random) -> list[float]:
    table = gittins_indices(min(pulls, _LONGEST_GITTINS_GAME))
    return [table[sum(record)][record[0]] if sum(record) < len(table) else _mean(record) for record in records]


def greedy(records: Sequence[Record], pulls: int, rng: Random) -> list[float]:
    return [_mean(record) for record in records]


def thompson(records: Sequence[Record], pulls: int, rng: Random) -> list[float]:
    return [rng.betavariate(paid + 1, failed + 1) for paid, failed in records]


def ucb(records: Sequence[Record], pulls: int, rng: Random) -> list[float]:
    """UCB1, with its textbook bonus."""
    made = sum(map(sum, records))

    def bound(paid: int, tried: int) -> float:
        return paid / tried + math.sqrt(2 * math.log(made) / tried) if tried else math.inf

    return [bound(paid, paid + failed) for paid, failed in records]
