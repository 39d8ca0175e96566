"""Logs of one JSON row to a line."""

import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mage.core.atomic import staged
from mage.core.errors import InputError

log = logging.getLogger(__name__)


def read_rows(path: Path) -> Iterator[dict[str, Any]]:
    """Leaves out a last row that is cut, or still being written."""
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                if line.strip():
                    yield json.loads(line)
            except (ValueError, RecursionError):
                if line.endswith(b"\n"):
                    raise InputError(f"{path}, line {number}: not valid JSON. Delete that line.") from None


def _update_of(line: bytes) -> int | None:
    try:
        return int(json.loads(line).get("update", 0))
    except (ValueError, RecursionError, AttributeError, TypeError, OverflowError):
        return None


def cut_back(path: Path, update: int, saved_size: int) -> None:
    """Keep the whole rows up to `update`. The log was `saved_size` bytes long then."""
    content = path.read_bytes()
    rows = [(line, _update_of(line)) for line in content.splitlines()]
    kept = b"".join(line + b"\n" for line, written_at in rows if written_at is not None and written_at <= update)
    if len(kept) < saved_size:
        log.warning(f"{path} has lost rows from before update {update + 1}. Training does not need them, and goes on.")
    if kept != content:
        with staged(path) as stage:
            stage.write_bytes(kept)
