"""Find the playable games in ALFWorld's official layout."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from mage.config.files import read_text
from mage.core.errors import InputError

MAX_FILE_BYTES = 16 << 20
SOURCE = "Run `alfworld-download`, and set env.data or ALFWORLD_DATA to the folder that holds json_2.1.1."
FOLDERS = ("train", "valid_train", "valid_seen", "valid_unseen")

M = TypeVar("M", bound=BaseModel)


class GameFile(BaseModel):
    pddl_domain: str
    grammar: str
    pddl_problem: str
    solvable: bool = False


class Targets(BaseModel):
    object_target: str
    parent_target: str = ""
    toggle_target: str = ""


class Chore(BaseModel):
    """The part of `traj_data.json` that the game's opening text also states."""

    task_type: str
    pddl_params: Targets


@dataclass(frozen=True, slots=True)
class Game:
    name: str
    folder: str
    path: Path
    chore: Chore
    digest: str


def read(path: Path, shape: type[M]) -> M:
    try:
        return shape.model_validate_json(read_text(path, MAX_FILE_BYTES))
    except ValidationError as failure:
        error = failure.errors(include_input=False)[0]
        place = "".join(f"[{part!r}]" for part in error["loc"])
        raise InputError(f"{path}{place}: {error['msg']}. {SOURCE}") from None


def _games_in(root: Path, folder: str) -> Iterator[Game]:
    for path in (root / folder).glob("*/*/game.tw-pddl"):
        name, trajectory = path.parent.relative_to(root).as_posix(), path.with_name("traj_data.json")
        if "movable" in name or "Sliced" in name or not trajectory.is_file():
            continue
        if (content := read(path, GameFile)).solvable:
            digest = sha256(json.dumps(content.model_dump()).encode()).hexdigest()
            yield Game(name, folder, path, read(trajectory, Chore), digest)


def find_games(data: Path) -> list[Game]:
    """In order of name, whatever order the file system lists them in."""
    root = data / "json_2.1.1" if (data / "json_2.1.1").is_dir() else data
    games = sorted((game for folder in FOLDERS for game in _games_in(root, folder)), key=lambda game: game.name)
    if not games:
        raise InputError(f"There are no solvable ALFWorld games in {data}. {SOURCE}")
    return games
