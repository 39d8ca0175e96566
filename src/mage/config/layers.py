"""Layers of settings as plain data, and how one is laid over another."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, get_origin

from mage.config.base import Settings, section_of
from mage.config.files import read_mapping
from mage.config.recipe import Recipe

Layer = dict[str, Any]

REPLACED_WHOLE = ("mix",)
_BOUND_TO_ENVIRONMENT = ("population.mix", "population.opponents", "eval.mix", "guard.mix")


def tidy(layer: Mapping[Any, Any], model: type[Settings] = Recipe) -> Layer:
    """Lower the case of keys, nest dotted ones, and read an empty section as no change."""
    tidied: Layer = {}
    for written, value in layer.items():
        key, _, rest = str(written).partition(".")
        key, value = key.strip().lower(), {rest: value} if rest else value
        if section := section_of(model, key):
            if value is None:
                continue
            if isinstance(value, Mapping) and get_origin(model.model_fields[key].annotation) is dict:
                value = _tidy_named(value, section)
            elif isinstance(value, Mapping):
                value = tidy(value, section)
        tidied = merge(tidied, {key: value}, replaced=())
    return tidied


def _tidy_named(named: Mapping[Any, Any], model: type[Settings]) -> Layer:
    tidied: Layer = {}
    for written, value in named.items():
        name = str(written)
        if "." in name and not isinstance(value, Mapping):  # a name may hold a dot, as in gpt-4.1
            name, _, key = name.rpartition(".")
            value = {key: value}
        tidied = merge(tidied, {name: tidy(value, model) if isinstance(value, Mapping) else value})
    return tidied


def merge(base: Layer, over: Layer, replaced: tuple[str, ...] = REPLACED_WHOLE) -> Layer:
    merged = dict(base)
    for key, value in over.items():
        both_mappings = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge(merged[key], value, replaced) if both_mappings and key not in replaced else value
    return merged


def lookup(layer: Any, dotted: str) -> Any:
    for key in dotted.split("."):
        layer = layer.get(key) if isinstance(layer, dict) else None
    return layer


def _without_environment(settings: Layer) -> Layer:
    """Options and opponents of one environment mean nothing to another."""
    kept = {key: dict(value) if isinstance(value, dict) else value for key, value in settings.items()}
    kept["env"] = {}
    for section, key in (dotted.split(".") for dotted in _BOUND_TO_ENVIRONMENT):
        if isinstance(kept.get(section), dict):
            kept[section].pop(key, None)
    return kept


def _without(settings: Layer, values: Layer) -> Layer:
    """Leave out what equals `values`. A run's config.yaml spells out its method's preset, which must not outlive it."""
    return {
        key: _without(value, values[key]) if isinstance(value, dict) and isinstance(values.get(key), dict) else value
        for key, value in settings.items()
        if key not in values or value != values[key]
    }


def _preset(layer: Layer) -> Layer:
    preset: Layer = _methods().get(str(layer.get("method")).lower(), {})
    return preset


def stack(layers: Sequence[Layer]) -> Layer:
    """Later layers win. Only the last method named is applied, just under the layer that names it."""
    settings: Layer = {}
    names_method = next((layer for layer in reversed(layers) if "method" in layer), None)
    for layer in layers:
        if layer is names_method:
            settings = merge(_without(settings, _preset(settings)), _preset(layer))
        name, old_name = lookup(layer, "env.name"), lookup(settings, "env.name")
        if name and old_name and str(name).lower() != str(old_name).lower():
            settings = _without_environment(settings)
        settings = merge(settings, layer)
    return settings


@cache
def _methods() -> Layer:
    return read_mapping(Path(__file__).parent / "methods.yaml")


def restricted(settings: Layer, keys: Layer) -> Layer:
    """The part of `settings` that the layer `keys` speaks of."""
    kept = {}
    for key in (key for key in keys if key in settings):
        nested = isinstance(settings[key], dict) and isinstance(keys[key], dict) and key not in REPLACED_WHOLE
        kept[key] = restricted(settings[key], keys[key]) if nested else settings[key]
    return kept
