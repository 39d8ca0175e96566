"""Scripted shoppers: a demonstrator that sees only the pages, and an expert that knows the target."""

import itertools
import re
from collections.abc import Mapping, Sequence
from random import Random

from mage.envs.builtin.webshop.browser import (
    BACK,
    BUY,
    NEXT,
    NEXT_RESULT,
    PREVIOUS,
    SUGGESTIONS,
    Browser,
    Place,
    nearest_values,
)
from mage.envs.builtin.webshop.catalogue import Product
from mage.envs.builtin.webshop.goals import Goal
from mage.envs.builtin.webshop.score import option_hits

# The demonstrator sometimes strays, so that a warm-started model still explores.
_SKIP_RESULT, _READ_FEATURES, _HEED_CHECK = 0.15, 0.1, 0.25
_VERDICT = re.compile(r"because result (\d{1,2}) (matched|fell short)")
_CHECK = re.compile(r"[Rr]esult (\d{1,2}) (matched|fits|fell short|differs)")


def _click(label: str) -> str:
    return f"click[{label.lower()}]"


def _open_result(browser: Browser, place: Place, index: int) -> str:
    shown = browser.shown_results(place)
    if index not in shown:
        return _click(PREVIOUS if index < shown.start else NEXT)
    return _click(str(index + 1) if browser.compact else place.results[index])


def _choose_then_buy(browser: Browser, place: Place, wanted: Mapping[str, str]) -> str:
    missing = {name: value for name, value in wanted.items() if place.chosen.get(name) != value}
    for label, target in browser.draw(place).links.items():
        if isinstance(target, Place) and missing.items() & target.chosen.items():
            return _click(label)
    return _click(BUY)


def _after(browser: Browser, place: Place, index: int) -> list[int]:
    """The page's results, going round from the one after `index`."""
    return sorted(browser.shown_results(place), key=lambda each: each <= index)


def reflect(browser: Browser, place: Place, won: bool) -> str:
    """It spells out the action, since a small model learns to copy far sooner than to infer."""
    if not (place.bought and place.product):
        return "I lost because I bought nothing, so I should buy sooner."
    rank = place.rank
    index, plan = (rank - 1, "buy it again") if won else (_after(browser, place, rank - 1)[0], "try another")
    if not (place.page or browser.checked) and (won or index != rank - 1):  # the next visit's first click opens it
        plan = _open_result(browser, place, index)
    return (
        f"I {'won' if won else 'lost'} because result {rank} {'matched' if won else 'fell short'}, so I should {plan}."
    )


def _first_to_check(browser: Browser, place: Place, reflections: Sequence[str], rng: Random) -> int:
    """It goes down the results in order, so those before the furthest that it knows of are ruled out."""
    reached = [int(rank) - (word in ("matched", "fits")) for rank, word in _CHECK.findall(" ".join(reflections))]
    if not reached and rng.random() < _SKIP_RESULT:
        return rng.choice(browser.shown_results(place) or [0])
    return max(reached, default=0) % len(place.results)


def demonstrate(browser: Browser, place: Place, reflections: Sequence[str], rng: Random) -> str:
    """Search for the goal, and buy the result that won before, or else the next one that has not failed."""
    if browser.checked and place.results and not place.product:
        return _open_result(browser, place, _first_to_check(browser, place, reflections, rng))
    verdicts = {int(rank) - 1: word == "matched" for rank, word in _VERDICT.findall(" ".join(reflections))}
    winners = [index for index, won in verdicts.items() if won and index < len(place.results)]
    if place.section:
        return _click(PREVIOUS)
    if place.product:
        differs = browser.checked and not browser.fits(place.product)
        if differs and not place.chosen and place.rank < len(place.results) and rng.random() < _HEED_CHECK:
            return _click(NEXT_RESULT)
        if not winners and not place.chosen and rng.random() < _READ_FEATURES:
            return _click("Features")
        options = place.product.options.items()
        wanted = {name: nearest_values(browser.goal, name, values)[0] for name, values in options if values}
        return _choose_then_buy(browser, place, wanted)
    if not place.results:
        return _click(SUGGESTIONS[0]) if browser.compact and not place.query else f"search[{browser.request}]"
    if winners:
        return _open_result(browser, place, winners[-1])
    in_turn = _after(browser, place, next(reversed(verdicts), -1))
    beyond = browser.shown_results(place).stop
    first, *others = [index for index in in_turn if index not in verdicts] or [beyond % len(place.results)]
    stray = others and rng.random() < _SKIP_RESULT
    return _open_result(browser, place, rng.choice(others) if stray else first)


def _best_options(browser: Browser, goal: Goal, product: Product) -> dict[str, str]:
    """The shown values that meet the most of the goal's options."""
    useful = {}
    for name in product.options:
        values = nearest_values(goal.text, name, browser.shown_values(product, name))
        by_effect = {tuple(option_hits([o], [value]) for o in goal.options): value for value in reversed(values)}
        if candidates := [value for effect, value in by_effect.items() if any(effect)]:
            useful[name] = candidates
    best = max(itertools.product(*useful.values()), key=lambda values: option_hits(goal.options, values))
    return dict(zip(useful, best, strict=True))


def expert(browser: Browser, place: Place, goal: Goal) -> str:
    target = goal.product
    if place.section:
        return _click(PREVIOUS)
    if place.product is target:
        return _choose_then_buy(browser, place, _best_options(browser, goal, target))
    if place.product:
        return _click(BACK)
    query = " ".join(target.title.lower().split())
    if target.asin not in browser.search(query).results[:1]:
        query = " ".join(target.search_text.split())
    if place.query != query or target.asin not in place.results:
        return f"search[{query}]"
    return _open_result(browser, place, place.results.index(target.asin))
