"""Layers of settings as plain data, and how one is laid over another."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, get_origin

from mage.config.base import PLUGIN_KEYS, Settings, section_of
from mage.config.files import MAX_DEPTH, read_mapping
from mage.config.recipe import Recipe
from mage.config.rollout import default_label
from mage.config.training import TrainingSettings
from mage.core.errors import InputError

Layer = dict[str, Any]

REPLACED_WHOLE = ("mix",)
_SYNONYMS: dict[tuple[type[Settings], str], str] = {(TrainingSettings, "group_size"): "batch_size"}
_BOUND_TO_ENVIRONMENT = ("population.mix", "population.opponents", "eval.mix", "guard.mix")


class Weights(dict[str, Any]):
    """Some weights of a mix, from dotted keys. The other weights stay, whereas a plain mapping replaces them."""


def _nested(keys: Sequence[str], value: Any) -> Any:
    for key in reversed(keys):
        value = {key: value}
    return value


def _named(dotted: str, value: Any, model: type[Settings]) -> Layer:
    """Split NAME.KEY, where the name may hold dots, as in gpt-4.1, and the key may too."""
    name, _, last = dotted.rpartition(".")
    if name and last.lower() in model.model_fields:
        return {name: {last: value}}
    if isinstance(value, Mapping) and any(str(key).lower() in model.model_fields for key in value):
        return {dotted: value}
    name, *keys = re.split(r"\.(?!\d)", dotted)
    return {name: _nested(keys, value)}


def tidy(layer: Mapping[Any, Any], model: type[Settings] = Recipe) -> Layer:
    """Lower the case of keys, nest dotted ones, and read an empty section as no change."""
    tidied: Layer = {}
    for written, value in layer.items():
        if str(written).count(".") >= MAX_DEPTH:
            raise InputError(f"The key {str(written)[:60]!r} is nested more than {MAX_DEPTH} levels deep.")
        key, _, rest = str(written).partition(".")
        key = key.strip().lower()
        key = _SYNONYMS.get((model, key), key)
        section = section_of(model, key)
        if section and get_origin(model.model_fields[key].annotation) is dict:
            value = _tidy_named(_named(rest, value, section) if rest else value, section)
        elif section and get_origin(model.model_fields[key].annotation) is tuple:
            if rest:
                raise InputError(f"{key} is a list, so {written} names nothing. Give it whole: {key}=[{{...}}, ...]")
            value = [_tidy_entry(entry, section) for entry in value] if isinstance(value, list) else value
        elif section:
            value = {rest: value} if rest else value
            value = tidy(value, section) if isinstance(value, Mapping) else value
        elif rest:
            value = Weights({rest: value}) if key in REPLACED_WHOLE else _nested(rest.split("."), value)
        if not (section and value is None):
            tidied = merge(tidied, {key: value}, replaced=())
    return tidied


def _tidy_entry(entry: Any, model: type[Settings]) -> Any:
    entry = {"name": entry} if isinstance(entry, str) else entry
    return tidy(entry, model) if isinstance(entry, Mapping) else entry


def _tidy_named(named: Any, model: type[Settings]) -> Any:
    if not isinstance(named, Mapping):
        return named
    tidied: Layer = {}
    for written, value in named.items():
        entry = {str(written): value} if isinstance(value, Mapping) else _named(str(written), value, model)
        for name, settings in entry.items():
            tidied = merge(tidied, {name: tidy(settings, model) if isinstance(settings, Mapping) else settings})
    return tidied


def _reweighted(mix: Layer, weights: Weights) -> Layer:
    changed = {name.lower() for name in weights}
    others = {name: weight for name, weight in mix.items() if str(name).lower() not in changed}
    return type(mix)(others | weights)


def merge(base: Layer, over: Layer, replaced: tuple[str, ...] = REPLACED_WHOLE) -> Layer:
    merged = dict(base)
    for key, value in over.items():
        both_mappings = isinstance(value, dict) and isinstance(merged.get(key), dict)
        if both_mappings and isinstance(value, Weights):
            merged[key] = _reweighted(merged[key], value)
        elif both_mappings and key not in replaced:
            merged[key] = merge(merged[key], value, replaced)
        else:
            merged[key] = value
    return merged


def lookup(layer: Any, dotted: str) -> Any:
    for key in dotted.split("."):
        layer = layer.get(key) if isinstance(layer, dict) else None
    return layer


def listed(layer: Layer) -> list[Layer]:
    """The entries of `envs`, as far as they are well formed."""
    entries = layer.get("envs")
    return [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []


def opponents_in(layer: Layer) -> dict[tuple[int, str], Any]:
    """The opponents that the recipe defines, and then each entry of `envs`."""
    sections = [lookup(owner, "population.opponents") for owner in (layer, *listed(layer))]
    return {
        (number, name): opponent
        for number, section in enumerate(sections)
        if isinstance(section, dict)
        for name, opponent in section.items()
    }


def _entry_called(name: str, entries: Sequence[Layer]) -> Layer | None:
    """By its label, or by a name that no other entry has."""
    for entry in entries:
        if name.lower() == str(entry.get("label") or default_label(str(entry.get("name")))).lower():
            return entry
    named = [entry for entry in entries if str(entry.get("name")).lower() == name.lower()]
    return named[0] if len(named) == 1 else None


def _under_environments_of(layer: Layer, settings: Layer) -> tuple[Layer, Layer]:
    """Prepare both for a layer that names other environments, or that chooses one from the list."""
    name, old_name = lookup(layer, "env.name"), lookup(settings, "env.name")
    if name and (entry := _entry_called(str(name), listed(settings))):
        env = {key: value for key, value in entry.items() if key not in ("weight", "label", "population")}
        own = {"population": entry["population"]} if entry.get("population") else {}
        return merge(layer, {"env": {"name": entry.get("name")}}), settings | own | {"env": env, "envs": []}
    is_another = str(name).lower() != str(old_name).lower()
    if (name and is_another and (old_name or listed(settings))) or (listed(layer) and old_name):
        settings = _without_environment(settings)
    return layer, settings


def _without_environment(settings: Layer) -> Layer:
    """Options and opponents of one environment mean nothing to another."""
    kept = {key: dict(value) if isinstance(value, dict) else value for key, value in settings.items()}
    for key in ("env", "envs"):
        kept.pop(key, None)
    for section, key in (dotted.split(".") for dotted in _BOUND_TO_ENVIRONMENT):
        if isinstance(kept.get(section), dict):
            kept[section].pop(key, None)
    return kept


def _without_stale_options(settings: Layer, layer: Layer) -> Layer:
    """One plug-in's options mean nothing to another. The same class, reached by another path, keeps them."""
    for section, key in PLUGIN_KEYS:
        old, new = lookup(settings, f"{section}.{key}"), layer.get(section)
        if old and isinstance(new, dict) and key in new and _class_name(old) != _class_name(new[key]):
            kept = {name: value for name, value in settings[section].items() if name != "options"}
            settings = settings | {section: kept}
    return settings


def _class_name(plugin: Any) -> str:
    return str(plugin).rpartition(":")[2].rpartition(".")[2].lower()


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


def _with_mixes_to_change(settings: Layer, layer: Layer) -> Layer:
    """A mix that is not set follows `population.mix`, so that is what one changed weight starts from."""
    for dotted in ("eval.mix", "guard.mix"):
        if isinstance(lookup(layer, dotted), Weights) and not lookup(settings, dotted):
            followed = lookup(merge(settings, layer), "population.mix")
            settings = merge(settings, _nested(dotted.split("."), followed))
    return settings


def stack(layers: Sequence[Layer]) -> Layer:
    """Later layers win. Only the last method named is applied, just under the layer that names it."""
    settings: Layer = {}
    names_method = next((layer for layer in reversed(layers) if "method" in layer), None)
    for layer in layers:
        if layer is names_method:
            settings = _without(settings, _preset(settings))
            settings = merge(_without_stale_options(settings, _preset(layer)), _preset(layer))
        layer, settings = _under_environments_of(layer, settings)
        settings = _without_stale_options(settings, layer)
        settings = merge(_with_mixes_to_change(settings, layer), layer)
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
