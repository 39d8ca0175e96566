"""Kuhn opponents: tables of bet probabilities for the Jack, Queen and King."""

from collections.abc import Mapping, Sequence
from functools import cache
from random import Random
from typing import Any

import pyspiel

from mage.config.base import Settings
from mage.config.training import Fraction
from mage.envs.protocol import Opponent

Row = tuple[Fraction, Fraction, Fraction]


class Table(Settings):
    opens: Row
    """Bets, in the first seat."""
    calls_after_check: Row
    """Calls after checking, in the first seat."""
    bets_after_check: Row
    """Bets after a check, in the second seat."""
    calls: Row
    """Calls, in the second seat."""


ROW_AFTER = {"": "opens", "pb": "calls_after_check", "p": "bets_after_check", "b": "calls"}
"""The row that applies after a history of passes and bets."""

_MUTATION_SPREAD = 0.15
_HELD_OUT_TABLES = 20


def _table(*rows: Sequence[float]) -> dict[str, list[float]]:
    return {name: list(row) for name, row in zip(Table.model_fields, rows, strict=True)}


def _random_table(rng: Random) -> dict[str, list[float]]:
    return _table(*([round(rng.random(), 3) for _ in range(3)] for _ in ROW_AFTER))


@cache
def _cfr_table() -> dict[str, list[float]]:
    solver = pyspiel.CFRSolver(pyspiel.load_game("kuhn_poker"))
    for _ in range(1000):
        solver.evaluate_and_update_policy()
    policy = solver.tabular_average_policy().policy_table()
    return _table(*([dict(policy[f"{card}{history}"])[1] for card in range(3)] for history in ROW_AFTER))


def opponents() -> list[Opponent]:
    tables = [_random_table(Random(seed)) for seed in range(_HELD_OUT_TABLES)]
    return [
        Opponent("conservative", _table((0, 0, 1), (0, 0, 1), (0, 0, 1), (0, 0, 1))),
        Opponent("aggressive", _table((1, 1, 1), (0, 1, 1), (1, 1, 1), (0, 1, 1))),
        Opponent("equilibrium", _table((1 / 6, 0, 1 / 2), (0, 1 / 2, 1), (1 / 3, 0, 1), (0, 1 / 3, 1))),
        Opponent("intermediate", _table((0, 1, 1), (0, 0, 1), (0, 1, 1), (0, 0, 1)), held_out=True),
        Opponent("cfr", _cfr_table(), held_out=True),
        *(Opponent(f"table-{n}", table, "random-table", held_out=True) for n, table in enumerate(tables, 1)),
    ]


_FAMILIES = {
    "bluffer": _table((1, 0, 1), (0, 0, 1), (1, 0, 1), (0, 0, 1)),
    "caller": _table((0, 0, 1), (1, 1, 1), (0, 0, 1), (1, 1, 1)),
    "trapper": _table((0, 0, 0), (0, 1, 1), (0, 0, 1), (0, 1, 1)),
    "maniac": _table((1, 1, 1), (1, 1, 1), (1, 1, 1), (1, 1, 1)),
}


def mutated(table: Mapping[str, Any], rng: Random) -> dict[str, list[float]]:
    def nudged(probability: float) -> float:
        return round(min(1, max(0, rng.gauss(probability, _MUTATION_SPREAD))), 3)

    return {name: [nudged(probability) for probability in table[name]] for name in Table.model_fields}


def newcomer(rng: Random) -> Opponent:
    family = rng.choice(list(_FAMILIES))
    return Opponent(family, mutated(_FAMILIES[family], rng))
