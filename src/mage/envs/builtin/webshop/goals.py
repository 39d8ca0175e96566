"""Shopping goals, and their division into training, validation and test sets."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random

from mage.core.errors import InputError
from mage.core.keys import derive
from mage.envs.builtin.webshop.catalogue import Catalogue, Product
from mage.envs.protocol import Split

MAX_COMBINATIONS = 100_000
PRICE_CLAUSE = ", and price lower than "
_OFFICIAL_TEST, _OFFICIAL_VALIDATION = 500, 1000
_TEST_SHARE, _VALIDATION_SHARE = 0.2, 0.1

WantedOption = str | tuple[str, str]
"""A value in a human goal; a name and a value in a synthetic one."""


@dataclass(frozen=True, slots=True)
class Goal:
    name: str
    product: Product
    text: str
    attributes: Sequence[str]
    options: Sequence[WantedOption]
    price_cap: float


def _price_cap(product: Product) -> float:
    above = [float(cap) for cap in range(10, 1000, 10) if cap > product.price][:4]
    return max(Random(f"cap {product.asin}").sample(above, 2)) if len(above) >= 2 else math.inf


def _combinations(product: Product) -> Iterator[tuple[tuple[str, str], ...]]:
    if math.prod(map(len, product.options.values())) > MAX_COMBINATIONS:
        raise InputError(f"env.data: product {product.asin} has over {MAX_COMBINATIONS:,} option combinations.")
    names = sorted(product.options)
    return itertools.product(*([(name, value) for value in product.options[name]] for name in names))


def make_goals(catalogue: Catalogue, human: bool = False) -> Iterator[Goal]:
    """Every goal, in the catalogue's order. A goal is named by its product and its number there."""
    for asin, product in catalogue.products.items():
        numbers = itertools.count(1)
        for note in catalogue.instructions.get(asin, ()):
            if not (note.instruction and note.instruction_attributes):
                continue
            cap = _price_cap(product)
            budget = f"{PRICE_CLAUSE}{cap:.2f} dollars" if cap < math.inf else ""
            variants: list[tuple[str, Sequence[WantedOption]]] = []
            if human:
                variants.append((note.instruction.strip("."), note.instruction_options))
            else:
                for pairs in _combinations(product):
                    details = ", and ".join(f"{name}: {value}" for name, value in pairs)
                    variants.append((note.instruction + (f" with {details}" if pairs else ""), pairs))
            for text, options in variants:
                name = f"{asin}-{next(numbers)}"
                yield Goal(name, product, text + budget, note.instruction_attributes, options, cap)


def _turns(goals: Sequence[Goal]) -> Iterator[tuple[int, Goal]]:
    """Each goal, with the number of its product's goals that came before it."""
    seen: Counter[str] = Counter()
    for goal in goals:
        yield seen[goal.product.asin], goal
        seen[goal.product.asin] += 1


def split_by_product(goals: Sequence[Goal], seed: int) -> dict[Split, list[Goal]]:
    """Independent of file order. Products take turns, so that a short evaluation meets many of them."""
    asins = sorted({goal.product.asin for goal in goals}, key=lambda asin: derive(seed, "split", asin))
    test = math.ceil(len(asins) * _TEST_SHARE)
    held_out = test + math.ceil(len(asins) * _VALIDATION_SHARE)
    place = {asin: index for index, asin in enumerate(asins)}
    shuffled = sorted(goals, key=lambda goal: derive(seed, "order", goal.name))
    splits: dict[Split, list[Goal]] = {"train": [], "validation": [], "test": []}
    for _, goal in sorted(_turns(shuffled), key=lambda pair: (pair[0], place[pair[1].product.asin])):
        index = place[goal.product.asin]
        splits["test" if index < test else "validation" if index < held_out else "train"].append(goal)
    return splits


def split_officially(goals: Sequence[Goal], seed: int) -> dict[Split, list[Goal]]:
    """Upstream's one shuffle of the goals in file order."""
    shuffled = list(goals)
    Random(seed).shuffle(shuffled)
    held_out = _OFFICIAL_TEST + _OFFICIAL_VALIDATION
    return {
        "train": shuffled[held_out:],
        "validation": shuffled[_OFFICIAL_TEST:held_out],
        "test": shuffled[:_OFFICIAL_TEST],
    }


def thin(goals: Sequence[Goal], per_product: int | None) -> list[Goal]:
    return [goal for turn, goal in _turns(goals) if per_product is None or turn < per_product]
