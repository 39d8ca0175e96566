"""Products, and the reader for WebShop's official files."""

import logging
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from mage.config.files import read_text
from mage.core.errors import InputError, suggest
from mage.envs.builtin.webshop.prices import UNPRICED, read_price

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 8 << 30
_PRODUCTS, _ATTRIBUTES = "items_shuffle", "items_ins_v2"
_SOURCE = "The official files come from setup.sh in https://github.com/princeton-nlp/WebShop."
_ID_CHARS = 10
_EXAMPLES = 3

T = TypeVar("T")


def _keyword(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).lower().split())


Keyword = Annotated[str, AfterValidator(_keyword)]
"""Text that is compared or grouped, so that its case, width and spacing must not count."""


class _Entry(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, entry: Any) -> Any:
        """Keys in any letter case, and null for a key that is left out."""
        if not isinstance(entry, dict):
            return entry
        return {key.strip().lower(): value for key, value in entry.items() if value is not None}


class OptionValue(_Entry):
    value: str


class Listing(_Entry):
    """An entry of `items_shuffle*.json`."""

    asin: str
    name: str
    full_description: str | None = None
    small_description: list[str] | str | None = None
    pricing: str | float | None = None
    category: Keyword = "all"
    query: str = ""
    product_category: str = ""
    customization_options: dict[str, list[OptionValue] | None] = Field(default_factory=dict)

    @field_validator("customization_options", mode="before")
    @classmethod
    def _empty_means_none(cls, value: Any) -> Any:
        return value or {}


class Annotation(_Entry):
    """An entry of `items_ins_v2*.json` or `items_human_ins.json`."""

    attributes: list[Keyword] = Field(default_factory=list)
    instruction: str | None = None
    instruction_attributes: list[Keyword] | None = None
    instruction_options: list[str] = Field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Product:
    asin: str
    title: str
    description: str
    bullets: tuple[str, ...]
    price: float
    price_tag: str
    department: str
    query: str
    path: tuple[str, ...]
    options: Mapping[str, tuple[str, ...]]
    attributes: tuple[str, ...]
    nouns: tuple[str, ...] | None
    """The title's nouns, if a tagger's are at hand."""

    @property
    def search_text(self) -> str:
        options = ", and ".join(f"{name}: {', '.join(values)}" for name, values in self.options.items())
        return " ".join([self.title, self.description, *self.bullets[:1], options]).lower()


@dataclass(frozen=True, slots=True)
class Catalogue:
    label: str
    products: Mapping[str, Product]
    instructions: Mapping[str, list[Annotation]]


def _price(asin: str, pricing: str | float | None) -> tuple[float, str]:
    ends = read_price(pricing)
    price = Random(f"price {asin}").uniform(*ends) if len(ends) == 2 else ends[0]
    return price, " to ".join(f"${end}" for end in ends)


def make_product(listing: Listing, attributes: list[str], nouns: list[str] | None = None) -> Product:
    bullets = listing.small_description or []
    price, price_tag = _price(listing.asin, listing.pricing)
    return Product(
        asin=listing.asin,
        title=listing.name,
        description=listing.full_description or "",
        bullets=(bullets,) if isinstance(bullets, str) else tuple(bullets),
        price=price,
        price_tag=price_tag,
        department=listing.category,
        query=listing.query.lower().strip(),
        path=tuple(part.strip() for part in listing.product_category.split("›")),
        options={
            name.lower(): tuple(entry.value.strip().replace("/", " | ").lower() for entry in values)
            for name, values in listing.customization_options.items()
            if values is not None
        },
        attributes=tuple(attributes),
        nouns=None if nouns is None else tuple(nouns),
    )


def _read(path: Path, shape: type[T]) -> T:
    size = path.stat().st_size
    if size > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes.")
    try:
        return TypeAdapter(shape).validate_json(read_text(path, size))
    except ValidationError as failure:
        error = failure.errors(include_input=False)[0]
        place = "".join(f"[{part!r}]" for part in error["loc"])
        raise InputError(f"{path}{place}: {error['msg']}. {_SOURCE}") from None


def _id(asin: str) -> str:
    """The same for every spelling that a click would take."""
    return asin.strip().upper()


def _by_id(entries: Mapping[str, T]) -> dict[str, T]:
    return {_id(asin): entry for asin, entry in entries.items()}


def _notice(path: Path, problem: str, cases: Sequence[str]) -> None:
    if cases:
        log.warning(f"{path}: {problem} ({len(cases):,} in all): {', '.join(cases[:_EXAMPLES])}.")


def _products(
    path: Path, listings: Sequence[Listing], notes: Mapping[str, Annotation], nouns: Mapping[str, list[str]]
) -> dict[str, Product]:
    """By `_id`. As upstream does, it keeps a product's first listing, and none with an id of nan or a long one."""
    products: dict[str, Product] = {}
    odd_ids, odd_prices = [], []
    for listing in listings:
        listing.asin, key = listing.asin.strip(), _id(listing.asin)
        if key == "NAN" or key in products:
            continue
        if not 0 < len(key) <= _ID_CHARS:
            odd_ids.append(f"{listing.asin!r:.40}")
            continue
        try:
            products[key] = make_product(listing, notes[key].attributes if key in notes else [], nouns.get(key))
        except ValueError:
            odd_prices.append(f"{listing.pricing!r:.40} of {listing.asin!r}")
    _notice(path, f"products are left out, since their asin is not of 1 to {_ID_CHARS} characters", odd_ids)
    _notice(path, "products are left out, since their pricing is no clear amount such as $1,299.00", odd_prices)
    if listings and all(listing.pricing in (None, "") for listing in listings):
        log.warning(f"{path}: no product has a `pricing`, so each costs ${UNPRICED:g}.")
    return products


def read_catalogue(folder: Path, name: str | None = None, human: bool = False) -> Catalogue:
    try:
        files = {path.name.lower(): path for path in sorted(folder.iterdir()) if path.is_file()}
    except OSError as error:
        raise InputError(f"env.data: cannot open the folder {folder}: {error.strerror}. {_SOURCE}") from None

    def require(file: str) -> Path:
        if file not in files:
            raise InputError(f"env.data: {folder} has no {file}. {_SOURCE}")
        return files[file]

    candidates = [file for file in files if file.startswith(_PRODUCTS) and file.endswith(".json")]
    if name and name.lower() not in candidates:
        raise InputError(f"env.catalogue: {folder} has no catalogue {name!r}. {suggest(name, candidates)}")
    smallest = min(candidates, key=lambda file: files[file].stat().st_size, default=f"{_PRODUCTS}*.json")
    chosen = name.lower() if name else smallest
    listings_file, notes_file = require(chosen), require(chosen.replace(_PRODUCTS, _ATTRIBUTES))
    listings = _read(listings_file, list[Listing])
    notes = _by_id(_read(notes_file, dict[str, Annotation]))
    nouns = _by_id(_read(path, dict[str, list[str]])) if (path := files.get("title_nouns.json")) else {}
    products = _products(listings_file, listings, notes, nouns)
    listed = {_id(listing.asin) for listing in listings}
    _notice(notes_file, f"ids are of no product in {chosen}", [f"{key!r:.40}" for key in notes if key not in listed])

    instructions = {key: [note] for key, note in notes.items()}
    if human:  # this file covers the whole shop, so most of its ids are in no smaller catalogue
        instructions = _by_id(_read(require("items_human_ins.json"), dict[str, list[Annotation]]))
    return Catalogue(
        chosen,
        {product.asin: product for product in products.values()},
        {product.asin: instructions[key] for key, product in products.items() if key in instructions},
    )
