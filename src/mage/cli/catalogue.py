"""What is installed."""

import ast
from importlib.util import find_spec
from pathlib import Path

from mage.config.loading import load_recipe
from mage.config.names import built_in, installed, shipped_recipes

_METHODS = {
    "mage": "Trained reflections, differential reward, per-opponent normalisation, group baseline.",
    "literal": "The same returns, normalised, with no baseline.",
    "lamer": "Trained reflections, cumulative reward across episodes.",
    "grpo": "Single-episode RL with a group baseline.",
    "gigpo": "Single-episode RL with GiGPO's anchor baseline.",
    "react": "Untrained, with no memory.",
    "reflexion": "Untrained, with reflections.",
    "amem": "Untrained, with linked notes retrieved by embedding.",
}


def _summary(name: str) -> str:
    """An environment's docstring, read without importing it or its extra."""
    spec = find_spec(built_in()[name])
    assert spec and spec.origin
    return (ast.get_docstring(ast.parse(Path(spec.origin).read_bytes())) or "").partition("\n")[0]


def catalogue() -> dict[str, dict[str, str]]:
    return {
        "Recipe": {name: load_recipe(name).description for name in shipped_recipes()},
        "Environment": {name: _summary(name) for name in built_in()} | dict.fromkeys(installed(), "An entry point."),
        "Method": _METHODS,
    }
