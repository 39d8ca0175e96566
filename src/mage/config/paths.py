"""The files that settings name, and how to find them again once a project has been moved, renamed or copied."""

import filecmp
import logging
import os
import re
import stat
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

from mage.config.layers import Layer

log = logging.getLogger(__name__)

_PATH_KEYS = (
    "env.data",
    "env.levels",
    "envs.data",
    "envs.levels",
    "envs.population.opponents.*.checkpoint",
    "guard.questions",
    "memory.playbook_from",
    "population.opponents.*.checkpoint",
    "prompts.folder",
    "training.start_from",
)
_CLASS_IN_FILE = re.compile(r"(.+\.py)(:[\w.]+)")


def map_texts(value: Any, change: Callable[[str, str], str], key: str = "") -> Any:
    """A copy in which `change(dotted key, text)` replaces each text."""
    if isinstance(value, dict):
        return {name: map_texts(inner, change, f"{key}.{name}".lstrip(".")) for name, inner in value.items()}
    if isinstance(value, list):
        return [map_texts(inner, change, key) for inner in value]
    return change(key, value) if isinstance(value, str) else value


def _parts(text: str) -> tuple[Path, str]:
    """The path in a text, and the `:Class` that follows it, if any."""
    file, name = found.groups() if (found := _CLASS_IN_FILE.fullmatch(text)) else (text, "")
    return Path(os.path.expanduser(file)), name  # noqa: PTH111, since pathlib raises for ~nobody


def _exists(path: Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110, since pathlib raises for a text too long to be a path


def _must_be_path(key: str, text: str) -> bool:
    named = any(fnmatchcase(key, pattern) for pattern in _PATH_KEYS)
    return bool(text) and (named or bool(_CLASS_IN_FILE.fullmatch(text)))


def _may_be_path(key: str, text: str) -> bool:
    """A plain word, such as the option `split: train`, is none, even if a folder has that name."""
    return _must_be_path(key, text) or (bool(Path(text).name) and ("/" in text or "." in text))


def _lay_in_a_lost_folder(old: Path, new: Path) -> bool:
    """Whether `new` may be `old` after a move. If the old folder is still there, the file was deleted instead."""
    return old.is_absolute() and old.name == new.name and not _exists(old.parent)


def same_file(old: str, new: str) -> bool:
    """Whether two texts name one file or folder, its exact copy, or what it became when its project moved."""
    (before, old_class), (now, new_class) = _parts(old), _parts(new)
    if old_class != new_class or not (old and new and _exists(now)):
        return False
    if not _exists(before):
        return _lay_in_a_lost_folder(before, now.absolute())
    return before.samefile(now) or (before.is_file() and filecmp.cmp(before, now, shallow=False))


def paths_from(folder: Path, settings: Layer) -> dict[str, str]:
    """For each text that names a file near `folder`, the way from `folder` to that file."""
    folder, ways = folder.resolve(), {}

    def note(key: str, text: str) -> str:
        path = _parts(text)[0]
        if _may_be_path(key, text) and _exists(path):
            path = path.parent.resolve() / path.name  # a link moves with the project, though its target may not
            if Path(os.path.commonpath([path, folder])).name:
                ways[text] = os.path.relpath(path, folder)
        return text

    map_texts(settings, note)
    return ways


def _surroundings(folder: Path) -> list[Path]:
    """Where a run's project may be, nearest first. Anyone could have left a file in a folder such as /tmp."""
    run = folder.absolute()
    run = run.parents[1] if run.parent.name == "checkpoints" else run
    roots = [*Path(os.path.normpath(run)).parents, Path.cwd()]
    return [root for root in roots if root.name and _exists(root) and not root.stat().st_mode & stat.S_ISVTX]


def _search(path: Path, folder: Path) -> Path | None:
    """A missing file, by as much of the end of its path as matches."""
    if not path.is_absolute():
        return next((root / path for root in _surroundings(folder) if _exists(root / path)), None)
    tails = [Path(*path.parts[start:]) for start in range(1, len(path.parts))]
    candidates = (root / tail for tail in tails for root in _surroundings(folder))
    return next((found for found in candidates if _exists(found) and _lay_in_a_lost_folder(path, found)), None)


@cache  # one command reads a run's settings several times
def _tell(key: str, old: Path, new: Path) -> None:
    log.warning(f"{key}: using {new}, near the run, in place of {old}.")


def relocated(settings: Layer, folder: Path, ways: Mapping[str, str]) -> Layer:
    """Settings stored in `folder`, with each path pointing to where its file is now. `ways` is from `paths_from`."""

    def find(key: str, text: str) -> str:
        path, name = _parts(text)
        if text in ways and _exists(found := Path(os.path.normpath(folder.resolve() / ways[text]))):
            if _exists(path) and path.samefile(found):
                return text
            if _exists(path) and not same_file(str(path), str(found)):
                _tell(key, path, found)
            return f"{found}{name}"
        missing = (path.is_absolute() or _must_be_path(key, text)) and not _exists(path)
        if missing and (guess := _search(path, folder)):
            _tell(key, path, guess)
            return f"{guess}{name}"
        return text

    moved: Layer = map_texts(settings, find)
    return moved
