"""The version of stored files, and the one migration of their settings. Every release reads every earlier version."""

from pathlib import Path
from typing import Any

from mage.config import format_1
from mage.config.files import read_mapping
from mage.config.layers import Layer, merge, tidy
from mage.errors import InputError

FORMAT_VERSION = 2
_HEADER = ("format_version", "versions")


class NewerFormatError(InputError):
    pass


def check_version(content: Any, path: Path) -> int:
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path} has no format_version, so MAGE did not write it.")
    if version > FORMAT_VERSION:
        raise NewerFormatError(f"{path} has format {version}, which needs a later release of mage-rl.")
    return version


def implied_settings(version: int) -> Layer:
    """The layer that lies under the settings in a file of this version."""
    return tidy(format_1.IMPLIED) if version == 1 else {}


def stored_settings(content: Layer, path: Path) -> Layer:
    """The settings in a config.yaml, in today's terms."""
    version = check_version(content, path)
    return merge(implied_settings(version), {key: value for key, value in content.items() if key not in _HEADER})


def format_1_recipe(description: str) -> str | None:
    """The shipped recipe that a run of format 1 came from, where its description tells."""
    descriptions = read_mapping(Path(__file__).with_name("format_1_recipes.yaml"))
    return next((name for name, text in descriptions.items() if text == description), None)
