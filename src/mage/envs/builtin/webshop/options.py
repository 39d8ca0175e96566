"""The keys that WebShop takes under `env`."""

from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from mage.envs.protocol import Options


class WebShopOptions(Options):
    data: str | None = None
    """A folder in the official layout; null uses a small generated catalogue."""
    catalogue: str | None = None
    """The `items_shuffle*.json` to read, if the folder has several; null takes the smallest."""
    goals: Literal["synthetic", "human"] = "synthetic"
    """One goal for each combination of a product's options, or the instructions that people wrote."""
    split: Literal["product", "official"] = "product"
    """`product` keeps all goals of a product in one split. `official` shuffles goals, as upstream does."""
    split_seed: NonNegativeInt = 0
    """The seed of either split's shuffle. WebShop's own server uses 233."""
    goals_per_product: PositiveInt | None = None
    """Keep at most this many goals of a product in a split; null keeps all."""
    reward: Literal["score", "success"] = "score"
    """A purchase pays its official score, or 1 only for a score of 1."""
    max_turns: PositiveInt = 12
    """Turns in an episode."""
    pages: Literal["official", "compact", "checked"] = "official"
    """`compact` shows the goal once, numbers results and option values, and suggests two searches.
    `checked` also has an item's page say whether it has the options and price asked for, and shows no titles."""
    results_per_page: PositiveInt = 10
    """Products on a page of results."""
    text_words: PositiveInt | None = None
    """Cut each title, description and list of features to its first words; null keeps all."""
    option_values: PositiveInt | None = None
    """Show this many values of each option, those that the goal's text names first; null shows all."""
