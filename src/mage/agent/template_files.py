"""Find and read the templates of prompts: the shipped ones, and the user's."""

import logging
from collections.abc import Collection
from difflib import get_close_matches
from functools import cache
from pathlib import Path

from mage.config.agent import AGENT_FILE, AgentSettings
from mage.config.files import read_text, visible_files
from mage.core.errors import InputError, suggest

log = logging.getLogger(__name__)

MAX_TEMPLATE_BYTES = 64 * 1024
_SHIPPED = Path(__file__).parent / "templates"
_TEMPLATE_SUFFIXES = {".j2", ".jinja", ".jinja2", ".tmpl", ".tpl"}


@cache  # one command makes several prompters
def _warn_once(message: str) -> None:
    log.warning(message)


def _meant_as_template(path: Path, names: Collection[str]) -> bool:
    stem = path.name.lower().partition(".")[0]
    suffixes = {suffix.lower() for suffix in path.suffixes}
    return bool(suffixes & _TEMPLATE_SUFFIXES or get_close_matches(f"{stem}.j2", names, n=1, cutoff=0.8))


def own_templates(folder: Path, names: Collection[str]) -> dict[str, Path]:
    """The files in a folder that replace the templates with these `names`."""
    own: dict[str, Path] = {}
    for path in filter(Path.is_file, visible_files(folder) + visible_files(folder, "*/*")):
        name = path.name.lower()
        if path.parent != folder or not name.endswith(".j2"):
            if _meant_as_template(path, names):
                hint = suggest(name, names)
                _warn_once(f"{path} is not used: a template is a .j2 file directly in prompts.folder. {hint}")
        elif name not in names:
            raise InputError(f"Unknown template {path}. {suggest(name, names)}")
        elif own.setdefault(name, path) != path:
            raise InputError(f"{own[name]} and {path} are the same template. Keep one.")
    return own


def trimmed(text: str) -> str:
    """Without spaces at the ends of lines. After a tag, they would add a blank line to the prompt."""
    return "\n".join(line.rstrip(" \t") for line in text.split("\n"))


def _read(path: Path) -> str:
    text = read_text(path, MAX_TEMPLATE_BYTES)
    if (path.parent.parent / AGENT_FILE).is_file():  # a stored agent was trained on exactly this text
        return text
    if not text.strip():
        _warn_once(f"The template {path} is empty.")
    return trimmed(text)


def read_templates(settings: AgentSettings) -> dict[str, str]:
    """The shipped templates of the language, with the user's laid over them."""
    files = {path.name: path for path in visible_files(_SHIPPED / settings.language, "*.j2")}
    if settings.prompts.folder:
        if not (own := own_templates(Path(settings.prompts.folder).expanduser(), files)):
            raise InputError(f"prompts.folder: {settings.prompts.folder} holds no .j2 template.")
        files |= own
    return {name: _read(path) for name, path in files.items()}
