"""Build a recipe in layers: a recipe, then a file, then KEY=VALUE."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

from mage.config.base import S, given_values, validate
from mage.config.files import MAX_DEPTH, parse_yaml, read_mapping
from mage.config.layers import REPLACED_WHOLE, Layer, lookup, merge, restricted, stack, tidy
from mage.config.names import SHIPPED, locate, shipped_recipes
from mage.config.recipe import Recipe
from mage.config.stored import stored_settings
from mage.errors import InputError

__all__ = ["Origin", "amend", "load_recipe", "load_with_origin", "parse_overrides", "shipped_recipes"]


@dataclass(frozen=True)
class Origin:
    """Which part of a recipe is the user's own. The rest may differ from release to release."""

    shipped: str | None
    """The shipped recipe that it is, or extends."""
    own: Layer
    """The values of the keys that the user's own files and KEY=VALUE name."""


class _Source(NamedTuple):
    layer: Layer
    file: Path | None = None

    @property
    def shipped(self) -> str | None:
        return self.file.stem if self.file and self.file.parent == SHIPPED else None


def _find_classes(layer: Layer, beside: Path) -> None:
    """Make each `file.py:Class` absolute if the file lies beside the recipe."""
    opponents = lookup(layer, "population.opponents")
    players = [(opponent, "player") for opponent in opponents.values()] if isinstance(opponents, dict) else []
    for section, key in [(layer.get("env"), "name"), *players]:
        file, _, class_name = str(lookup(section, key)).rpartition(":")
        if section and file.endswith(".py") and (beside / file).is_file():
            section[key] = f"{(beside / file).resolve()}:{class_name}"


def _read_file(path: Path, depth: int = 0) -> list[_Source]:
    """A file's layer, after those of the files that it extends."""
    if depth > MAX_DEPTH:
        raise InputError(f"{path}: `extends` goes in a circle, or more than {MAX_DEPTH} files deep.")
    layer = tidy(read_mapping(path))
    if "format_version" in layer:  # a run's config.yaml is a recipe too
        layer = stored_settings(layer, path)
    layer.pop("versions", None)
    _find_classes(layer, path.parent)
    parent = layer.pop("extends", None)
    earlier = _read_named(str(parent), path.parent, depth + 1) if parent else []
    return [*earlier, _Source(layer, path)]


def _read_named(name: str | Path, beside: Path, depth: int = 0) -> list[_Source]:
    if file := locate(name, beside):
        return _read_file(file, depth)
    layer = {"env": {"name": str(name)}}
    _find_classes(layer, beside)
    return [_Source(layer)]


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    overrides: Layer = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals or not key:
            raise InputError(f"Expected KEY=VALUE, such as training.updates=50, but got {assignment!r}.")
        overrides.pop(key, None)  # a repeated key counts where it comes last
        overrides[key] = parse_yaml(value, f"The value of {key}")
    return overrides


def _override_layer(layers: Sequence[Layer], overrides: Mapping[str, Any]) -> Layer:
    layer: Layer = {}
    for dotted, value in overrides.items():
        keys = dotted.split(".")
        if len(keys) > MAX_DEPTH:
            raise InputError(f"The key {dotted[:60]!r} is nested more than {MAX_DEPTH} levels deep.")
        if len(keys) > 2 and keys[-2].lower() in REPLACED_WHOLE:
            # One weight changes; a whole mapping would replace the mix.
            name, settings = keys.pop(), stack([*layers, layer])
            mix = lookup(settings, ".".join(keys).lower()) or lookup(settings, "population.mix")
            others = mix.items() if isinstance(mix, dict) else ()
            value = {other: weight for other, weight in others if str(other).lower() != name.lower()} | {name: value}
        for key in reversed(keys):
            value = {key: value}
        layer = merge(layer, tidy(value))
    return layer


def load_with_origin(
    recipe: str | Path, overrides: Mapping[str, Any] | None = None, config: str | Path | None = None
) -> tuple[Recipe, Origin]:
    named = _read_named(recipe, Path())
    laid_over = _read_file(Path(config)) if config else []
    sources = named + laid_over
    try:
        sources.append(_Source(_override_layer([source.layer for source in sources], overrides or {})))
        settings = validate(Recipe, stack([source.layer for source in sources]))
    except InputError as error:
        users = [str(source.file) for source in named[-1:] + laid_over[-1:] if source.file and not source.shipped]
        where = " or ".join(users + ["KEY=VALUE"] * bool(overrides))
        raise InputError(f"In {where}: {error}" if users else str(error)) from None
    shipped = next((source.shipped for source in reversed(sources) if source.shipped), None)
    own_keys = reduce(merge, (source.layer for source in sources if not source.shipped))
    return settings, Origin(shipped, restricted(given_values(settings), own_keys))


def load_recipe(
    recipe: str | Path, overrides: Mapping[str, Any] | None = None, config: str | Path | None = None
) -> Recipe:
    """`recipe` is a shipped name, a YAML file, or the name of an environment."""
    return load_with_origin(recipe, overrides, config)[0]


def amend(settings: S, overrides: Mapping[str, Any]) -> S:
    """Lay `overrides` over `settings`. A key that neither gives stays not given."""
    layers = [given_values(settings)]
    return validate(type(settings), stack([*layers, _override_layer(layers, overrides)]))
