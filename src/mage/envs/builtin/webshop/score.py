"""WebShop's official score for a purchase, quirks included."""

import re
from collections.abc import Iterable, Sequence

from rapidfuzz.fuzz import token_set_ratio

from mage.envs.builtin.webshop.catalogue import Product
from mage.envs.builtin.webshop.goals import Goal, WantedOption
from mage.envs.builtin.webshop.words import words

# Part of the metric's definition, in this order. From WebShop (Yao et al., 2022; MIT licence).
_COLOUR_LIST = """
alabaster apricot aqua ash asphalt azure banana beige black blue blush bordeaux bronze brown burgundy
camel camo caramel champagne charcoal cheetah chestnut chocolate christmas coffee cognac copper coral
cranberry cream crystal dark denim eggplant elephant espresso fuchsia gold granite grape graphite grass
gray green grey heather indigo ivory ivy khaki lavender lemon leopard light lilac lime magenta maroon
mauve merlot midnight mint mocha multicolor mushroom mustard natural navy nude olive orange peach pewter
pink plum purple rainbow red rose royal rust sand sapphire seashell silver skull slate steel stone
stonewash sunflower tan taupe teal tiger turquoise violet walnut wheat white wine yellow
"""
COLOURS = tuple(_COLOUR_LIST.split())
_LATIN_1 = dict.fromkeys(range(128, 256))


def _plain(text: str) -> str:
    return re.sub(r"\W", " ", text.translate(_LATIN_1)).lower()


def matches(first: str, second: str) -> bool:
    return bool(round(token_set_ratio(_plain(first), _plain(second))) > 85)


def _reduce(option: WantedOption) -> str:
    # As upstream, `in` looks for a substring of a string, but for a whole member of a (name, value) pair.
    return next((colour for colour in COLOURS if colour in option), str(option))


def option_hits(wanted: Iterable[WantedOption], chosen: Iterable[str]) -> int:
    values = [_reduce(value) for value in chosen]
    return sum(any(matches(value, option) for value in values) for option in map(_reduce, wanted))


def _attribute_hits(wanted: Iterable[str], product: Product) -> int:
    texts = [text.lower() for text in (product.title, " ".join(product.bullets), product.description)]
    return sum(
        any(attribute in text for text in texts) or any(matches(own, attribute) for own in product.attributes)
        for attribute in wanted
    )


def _nouns(product: Product) -> Sequence[str]:
    if product.nouns is None:
        return [word for word in words(product.title) if word.isalpha()]
    return product.nouns


def _type_factor(target: Product, bought: Product) -> float:
    wanted, offered = _nouns(target), _nouns(bought)
    shared = len(set(wanted) & set(offered)) / len(wanted) if wanted else 0.2
    if shared < 0.1:
        return 0.1 if shared else 0.0
    related = target.query == bought.query or len(set(target.path) & set(bought.path)) >= 2
    return 1.0 if related or shared > 0.2 else 0.5


def score(goal: Goal, product: Product, chosen: Iterable[str]) -> float:
    hits = _attribute_hits(goal.attributes, product) + option_hits(goal.options, chosen)
    share = (hits + (product.price <= goal.price_cap)) / (len(goal.attributes) + len(goal.options) + 1)
    return _type_factor(goal.product, product) * share


def reachable(goal: Goal) -> bool:
    """False if the goal's own product, with the very options asked for, scores under 1."""
    values = [option if isinstance(option, str) else option[1] for option in goal.options]
    return score(goal, goal.product, values) == 1
