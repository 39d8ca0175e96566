"""The shop's pages: where a shopper is, what is shown there, and where each link leads."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from mage.envs.builtin.webshop.catalogue import Product
from mage.envs.builtin.webshop.goals import PRICE_CLAUSE
from mage.envs.builtin.webshop.options import WebShopOptions
from mage.envs.builtin.webshop.search import Index

BACK, PREVIOUS, NEXT, BUY = "Back to Search", "< Prev", "Next >", "Buy Now"
NEXT_RESULT = "Next Result"
SECTIONS = ("Description", "Features", "Reviews")
SUGGESTIONS = ("Search Goal", "Search Kind")
_NAMED_OPTION = re.compile(r"(?: with|, and) [^:,]+: ")


@dataclass(frozen=True, slots=True)
class Place:
    """All of a shopper's state. The default is the start page."""

    query: str | None = None
    results: Sequence[str] = ()
    page: int = 0
    product: Product | None = None
    chosen: Mapping[str, str] = field(default_factory=dict)
    section: str | None = None
    bought: bool = False

    @property
    def rank(self) -> int:
        """The open product's place among the results, from 1."""
        assert self.product
        return self.results.index(self.product.asin) + 1


@dataclass(slots=True)
class Page:
    strings: list[str] = field(default_factory=list)
    links: dict[str, Place | str] = field(default_factory=dict)
    """By lower-cased label: a place, or a query to run."""

    def link(self, label: str, target: Place | str, shown: str | None = None) -> None:
        self.strings.append(shown or label)
        self.links[label.lower()] = target


def nearest_values(goal: str, name: str, values: Sequence[str]) -> list[str]:
    """Values that the goal's text names come first, longest first, so that `x-large` precedes `large`."""
    goal = goal.lower()
    return sorted(values, key=lambda value: (f"{name}: {value}" not in goal, -len(value) * (value in goal)))


class Browser:
    """Draws pages for one goal. It is given the goal's text alone, so no page can show the target."""

    def __init__(self, products: Mapping[str, Product], index: Index, options: WebShopOptions, goal: str) -> None:
        self._products, self._index, self._options = products, index, options
        self.goal = goal
        self.request = goal.partition(PRICE_CLAUSE)[0]
        self.compact, self.checked = options.pages != "official", options.pages == "checked"

    def search(self, query: str) -> Place:
        return Place(query, self._index.search(query))

    def shown_results(self, place: Place) -> range:
        """The indices in `place.results` of the products on its page."""
        first = place.page * self._options.results_per_page
        return range(first, min(first + self._options.results_per_page, len(place.results)))

    def shown_values(self, product: Product, name: str) -> Sequence[str]:
        values, limit = product.options[name], 1 if self.checked else self._options.option_values
        return nearest_values(self.goal, name, values)[:limit] if limit else values

    def fits(self, product: Product) -> bool:
        """Whether it has the options that the goal's text names, and its lowest listed price is within the limit."""
        goal, limit = self.goal.lower(), self.goal.partition(PRICE_CLAUSE)[2].removesuffix(" dollars")
        clauses = f"{goal}, and "  # so that a value is not taken for the start of a longer one
        options = product.options.items()
        offered = sum(any(f"{name}: {value}, and " in clauses for value in values) for name, values in options)
        lowest = float(product.price_tag.split()[0].removeprefix("$"))
        return offered >= len(_NAMED_OPTION.findall(goal)) and lowest <= float(limit or "inf")

    def join(self, strings: Sequence[str]) -> str:
        return ("\n" if self.compact else " [SEP] ").join(filter(None, map(str.strip, strings)))

    def draw(self, place: Place) -> Page:
        if place.query is None:
            return self._start()
        page = Page([] if self.compact else ["Instruction:", self.goal])
        self._button(page, BACK, Place())
        if place.product is None:
            self._results(page, place)
        elif place.section is None:
            self._item(page, place, place.product)
        else:
            self._section(page, place, place.product)
        return page

    def _cut(self, text: str) -> str:
        limit = self._options.text_words
        return " ".join(text.split()[:limit]) if limit else text

    def _button(self, page: Page, label: str, target: Place) -> None:
        """Compact pages leave the standing buttons to the rules."""
        page.links[label.lower()] = target
        if not self.compact:
            page.strings.append(label)

    def _start(self) -> Page:
        if not self.compact:
            return Page(["WebShop", "Instruction:", self.goal, "Search"])
        queries = (self.request, self.request.partition(" with ")[0])
        return Page([self.goal], {label.lower(): query for label, query in zip(SUGGESTIONS, queries, strict=True)})

    def _results(self, page: Page, place: Place) -> None:
        number = f"Page {place.page + 1}"
        page.strings.append(number if self.compact else f"{number} (Total results: {len(place.results)})")
        if place.page:
            self._button(page, PREVIOUS, replace(place, page=place.page - 1))
        self._button(page, NEXT, replace(place, page=place.page + 1))
        for index in self.shown_results(place):
            product = self._products[place.results[index]]
            title, target = self._cut(product.title), replace(place, product=product)
            if self.checked:
                self._button(page, str(index + 1), target)
            elif self.compact:
                page.link(str(index + 1), target, f"{index + 1}. {title}")
            else:
                page.link(product.asin, target)
                page.strings += [title, product.price_tag]

    def _item(self, page: Page, place: Place, product: Product) -> None:
        self._button(page, PREVIOUS, replace(place, product=None, chosen={}))
        offers = 0
        if self.checked:
            self._check(page, place, product)
        for name in product.options:
            if not self.compact:
                page.strings.append(name)
            for value in self.shown_values(product, name):
                target = replace(place, chosen={**place.chosen, name: value})
                offers += 1
                if not self.compact:
                    page.link(value, target)
                elif place.chosen.get(name) != value:
                    label = f"option {offers}"
                    page.link(label, target, label if self.checked else f"{label}. {name}: {value}")
        if not self.compact:
            page.strings += [self._cut(product.title), f"Price: {product.price_tag}", "Rating: N.A."]
        elif not self.checked:
            page.strings.append(f"Price: {product.price_tag}")
        for section in SECTIONS:
            self._button(page, section, replace(place, section=section))
        self._button(page, BUY, replace(place, bought=True))

    def _check(self, page: Page, place: Place, product: Product) -> None:
        page.strings.append(f"Result {place.rank} {'fits' if self.fits(product) else 'differs'}.")
        if place.rank < len(place.results):
            following, number = self._products[place.results[place.rank]], place.rank // self._options.results_per_page
            self._button(page, NEXT_RESULT, replace(place, page=number, product=following, chosen={}))

    def _section(self, page: Page, place: Place, product: Product) -> None:
        self._button(page, PREVIOUS, replace(place, section=None))
        texts = {"Description": [product.description], "Features": product.bullets}.get(str(place.section), [])
        if self.compact:
            page.strings.append(f"{place.section}:")
        page.strings += [self._cut(" ".join(texts))] if self._options.text_words else texts
