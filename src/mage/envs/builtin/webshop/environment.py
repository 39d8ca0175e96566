"""The shop that episodes share: its catalogue, search index and goals."""

from collections.abc import Sequence
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path

from mage.config.agent import Language
from mage.core.errors import InputError, missing_extra
from mage.envs.builtin.webshop.catalogue import Catalogue, read_catalogue
from mage.envs.builtin.webshop.generated import generate_catalogue
from mage.envs.builtin.webshop.goals import Goal, make_goals, split_by_product, split_officially, thin
from mage.envs.builtin.webshop.options import WebShopOptions
from mage.envs.protocol import Environment, Episode, Split, Task

_RULES = {
    "official": (
        "You are shopping on a website. Buy the product that best fits the instruction, with the options "
        "that it asks for, within {turns} turns. Use search[words] to search and click[label] to press a "
        "button, open a product by its code or choose an option. click[buy now] ends the visit and scores "
        "it from 0 to 1. Only a score of 1 is a success."
    ),
    "compact": (
        "Buy what is asked for in {turns} turns. Use search[words] or click[label]: search goal, "
        "search kind, a result's number, option N, description, features, < prev, next >, back to search, "
        "buy now."
    ),
    "checked": "Buy what is asked for in {turns} turns. Open results, choose their options, and buy one.",
}


class WebShop(Environment):
    Options = WebShopOptions
    options: WebShopOptions

    def __init__(self, options: WebShopOptions | None = None, language: Language = "en") -> None:
        super().__init__(options, language)
        if not all(map(find_spec, ("rapidfuzz", "Stemmer", "regex"))):
            raise missing_extra("webshop", "WebShop")
        from mage.envs.builtin.webshop.search import Index

        self.max_turns = self.options.max_turns
        self.rules = _RULES[self.options.pages].format(turns=self.max_turns)
        catalogue = self._catalogue()
        goals = list(make_goals(catalogue, human=self.options.goals == "human"))
        if not goals:
            raise InputError(f"env.data: no product in {catalogue.label} has a {self.options.goals} goal.")
        self.products = catalogue.products
        self.goals = {goal.name: goal for goal in goals}
        self.index = Index({asin: product.search_text for asin, product in self.products.items()})
        divide = split_by_product if self.options.split == "product" else split_officially
        self._splits = {
            split: [goal.name for goal in thin(members, self.options.goals_per_product)]
            for split, members in divide(goals, self.options.split_seed).items()
        }
        self.data_version = f"{catalogue.label}, {len(self.products):,} products, sha256 {self._fingerprint()}"

    def _catalogue(self) -> Catalogue:
        human = self.options.goals == "human"
        if self.options.data:
            return read_catalogue(Path(self.options.data).expanduser(), self.options.catalogue, human)
        if human or self.options.catalogue:
            raise InputError("env.goals=human and env.catalogue need env.data, the folder of official files.")
        return generate_catalogue()

    def _fingerprint(self) -> str:
        """Covers the products and held-out goals as read, so how a file was saved is no part of it."""
        digest = sha256()
        for asin in sorted(self.products):
            digest.update(ascii(self.products[asin]).encode())
        for name in (*self._splits["validation"], *self._splits["test"]):
            goal = self.goals[name]
            digest.update(ascii((name, goal.text, goal.attributes, goal.options)).encode())
        return digest.hexdigest()[:12]

    def items(self, split: Split | None) -> Sequence[str]:
        if split is None:
            return list(self.goals)
        if not self._splits[split]:
            raise InputError(
                f"env.split={self.options.split} leaves no {split} goals of the {len(self.goals):,} in this "
                "catalogue. Use more data, or the other split."
            )
        return self._splits[split]

    def _goal(self, task: Task) -> Goal:
        if task.item is None:
            names = self.items(task.split)
            return self.goals[names[task.seed % len(names)]]
        return self.goals[task.item]

    def category(self, task: Task) -> str:
        return self._goal(task).product.department

    def start(self, task: Task, seed: int) -> Episode:
        # These need the extra, which `mage list` must do without.
        from mage.envs.builtin.webshop.browser import Browser
        from mage.envs.builtin.webshop.episode import Visit

        goal = self._goal(task)
        browser = Browser(self.products, self.index, self.options, goal.text)
        return Visit(browser, goal, partial_credit=self.options.reward == "score")
