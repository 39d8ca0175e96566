"""Playbook files: what an agent has learnt, as Markdown that a person can read and edit."""

import re
from pathlib import Path

from mage.agent.memory import Memory
from mage.config.files import read_text, visible_files
from mage.core.atomic import write_text
from mage.core.errors import InputError

FORMAT_VERSION = 1
MAX_BYTES = 64 * 1024
MAX_FILES = 1000
_TITLE = re.compile(r"#+\s*mage playbook(?:\W+format\s+(\d{1,9}))?\W*", re.IGNORECASE)
_NOTES = re.compile(r"[#*\s]*recent reflections\W*", re.IGNORECASE)
_BULLET = re.compile(r"(?:[-*+]|\d+[.)])(?: |$)|• ?")


def save_playbook(memory: Memory, path: Path) -> None:
    if path.expanduser().is_dir():
        raise InputError(f"{path} is a folder. Name a file for the playbook, such as {path / 'playbook.md'}.")
    notes = [f"- {' '.join(note.split())}" for note in memory.reflections]
    lines = [f"# MAGE playbook, format {FORMAT_VERSION}", "", memory.playbook, ""]
    write_text(path.expanduser(), "\n".join([*lines, "## Recent reflections", "", *notes, ""]))


def load_playbook(path: Path) -> Memory:
    """Both headings are optional: plain text is a playbook with no recent reflections."""
    playbook: list[str] = []
    notes: list[str] | None = None
    for line in filter(None, (" ".join(line.split()) for line in read_text(path, MAX_BYTES).split("\n"))):
        if title := _TITLE.fullmatch(line):
            if int(title[1] or FORMAT_VERSION) > FORMAT_VERSION:
                raise InputError(f"{path} has playbook format {title[1]}. Upgrade mage-rl to read it.")
        elif _NOTES.fullmatch(line):
            notes = notes or []
        elif notes is None:
            playbook.append(line)
        elif bullet := _BULLET.match(line):
            notes.append(line[bullet.end() :])
        elif notes:
            notes[-1] = f"{notes[-1]} {line}".lstrip()
        else:
            notes.append(line)
    reflections = tuple(filter(None, notes or ()))
    if not playbook and not reflections:
        raise InputError(f"The playbook {path} is empty.")
    return Memory("\n".join(playbook), reflections)


def library_files(folder: Path) -> list[Path]:
    files = [path for path in visible_files(folder) if path.suffix.lower() in (".md", ".txt") and path.is_file()]
    if not 0 < len(files) <= MAX_FILES:
        raise InputError(f"{folder} must hold 1 to {MAX_FILES} playbooks (.md or .txt), not {len(files)}.")
    return files


def load_library(folder: Path) -> list[Memory]:
    return [load_playbook(path) for path in library_files(folder)]
