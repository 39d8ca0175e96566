"""Half-rational opponents: they may take a win or block one, and otherwise follow a fixed order of cells."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from random import Random
from typing import Any

from pydantic import field_validator

from mage.config.base import Settings
from mage.config.training import Fraction
from mage.envs.builtin.tictactoe.board import CELLS, completing, sides
from mage.envs.protocol import Opponent

PAPER_ORDERS = ("402681357", "026841357", "135740268", "048261357", "246081357", "862047531")
_HABIT_SPREAD = 0.05
_FAMILIES = {"edges-first": "135740268", "row-by-row": "012345678", "spiral": "012587634"}


class Pattern(Settings):
    order: str
    """The cells 0 to 8, in the order that it takes them."""
    takes_wins: Fraction = 0.0
    """How often it completes a line when it can."""
    blocks: Fraction = 0.0
    """How often it otherwise blocks a line."""

    @field_validator("order", mode="before")
    @classmethod
    def _each_cell_once(cls, order: Any) -> str:
        cells = "".join(map(str, order)) if isinstance(order, list | tuple) else str(order)
        if sorted(cells) != [str(cell) for cell in CELLS]:
            raise ValueError("expected each of the cells 0 to 8 once, such as 402681357")
        return cells


def opponents(orders: Sequence[str], type: str, rationality: float, held_out: bool = False) -> list[Opponent]:
    habits = {"takes_wins": rationality, "blocks": rationality}
    return [Opponent(f"{type}-{order}", {"order": order, **habits}, type, held_out) for order in orders]


def strategy(params: Mapping[str, Any], history: Sequence[int]) -> list[tuple[int, float]]:
    mine, theirs = sides(history)
    free = [cell for cell in map(int, params["order"]) if cell not in history]
    chances: dict[int, float] = defaultdict(float)
    undecided = 1.0
    for urgent, habit in ((completing(mine, theirs), "takes_wins"), (completing(theirs, mine), "blocks")):
        if urgent:
            chances[next(cell for cell in free if cell in urgent)] += undecided * params[habit]
            undecided *= 1 - params[habit]
    chances[free[0]] += undecided
    return [(cell, chance) for cell, chance in chances.items() if chance]


def mutated(params: Mapping[str, Any], rng: Random) -> dict[str, Any]:
    """Two neighbours in the order change places, and both habits drift."""
    order, place = list(params["order"]), rng.randrange(len(CELLS) - 1)
    order[place : place + 2] = order[place + 1], order[place]
    habits = {name: rng.gauss(params[name], _HABIT_SPREAD) for name in ("takes_wins", "blocks")}
    return {"order": "".join(order)} | {name: round(min(1, max(0, habit)), 3) for name, habit in habits.items()}


def newcomer(rng: Random) -> Opponent:
    family = rng.choice(list(_FAMILIES))
    return Opponent(family, mutated({"order": _FAMILIES[family], "takes_wins": 0.9, "blocks": 0.9}, rng))
