"""Sokoban's options, rules and splits."""

from collections.abc import Sequence
from hashlib import sha256
from math import ceil
from pathlib import Path
from typing import Self, cast, get_args

from pydantic import Field, PositiveInt, model_validator

from mage.config.agent import Language
from mage.envs.builtin.sokoban.episode import Play, SokobanEpisode
from mage.envs.builtin.sokoban.generator import Shape, generate
from mage.envs.builtin.sokoban.level import Level
from mage.envs.builtin.sokoban.reader import read_levels
from mage.envs.builtin.sokoban.solver import solve
from mage.envs.protocol import Environment, Options, Split, Task

SPLITS: tuple[Split, ...] = get_args(Split)
ROOMS: dict[Split, int] = {"test": 1000, "validation": 1000, "train": 10_000}
MIN_FILE_MOVES = 21
UNSOLVED_FILE_MOVES = 3000
"""The moves allowed in a level that the solver cannot solve."""
MAX_FILE_TURNS = 100_000

_GRID_RULES = (
    "Sokoban. Push every box onto a goal. You cannot pull a box, or push two at once.\n"
    "# wall, - floor, @ you, $ box, . goal, * box on a goal, + you on a goal."
)
_COMPASS_RULES = "Push each box onto a goal. Places are steps from you, and n is up."


class SokobanOptions(Options):
    levels: str | None = None
    """An XSB/SOK file, or a folder of them, to play in place of generated rooms."""
    size: int = Field(6, ge=5, le=10)
    """The side of a generated room, walls included."""
    boxes: int = Field(2, ge=1, le=4)
    """Boxes in a generated room."""
    min_moves: PositiveInt = 5
    """The shortest solution of a generated room has at least this many moves..."""
    max_moves: int = Field(21, ge=1, le=50)
    """...and at most this many."""
    compass: bool = False
    """Describe a generated room in a few words, in place of its grid. Levels from a file are always drawn."""
    moves_per_turn: int = Field(3, ge=1, le=4)
    """The most moves in one action."""
    turns: PositiveInt | None = None
    """Turns in an episode; null allows `max_moves`, or in a level from a file, twice the solver's moves."""
    demonstrator_skill: float = Field(0.8, ge=0, le=1)
    """The share of turns after its opening in which the demonstrator follows the solver."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min_moves > self.max_moves:
            raise ValueError("min_moves must not be above max_moves")
        return self


def _split(names: Sequence[str]) -> dict[Split, Sequence[str]]:
    """A tenth each for test and validation. Names are hashes of content, so file order plays no part."""
    distinct = sorted(set(names))
    if len(distinct) < len(SPLITS):
        return dict.fromkeys(SPLITS, distinct)
    tenth = max(1, len(distinct) // 10)
    return {
        "test": distinct[:tenth],
        "validation": distinct[tenth : 2 * tenth],
        "train": distinct[2 * tenth :],
    }


class Sokoban(Environment):
    Options = SokobanOptions
    options: SokobanOptions

    def __init__(self, options: SokobanOptions | None = None, language: Language = "en") -> None:
        super().__init__(options, language)
        options = self.options
        self._shape = Shape(options.size, options.boxes, options.min_moves, options.max_moves)
        self._loaded: dict[str, Level] = {}
        self._folders: dict[str, str] = {}
        self._splits: dict[Split, Sequence[str]]
        if options.levels is None:
            self._splits = {split: [f"{split}-{n + 1}" for n in range(size)] for split, size in ROOMS.items()}
            self._all = [name for names in self._splits.values() for name in names]
            self.max_turns = options.turns or ceil(options.max_moves / options.moves_per_turn)
            first = generate(self._shape, "test", 1)  # also refuses impossible options now
            self.data_version = f"generated rooms {first.digest}"
        else:
            self._load(Path(options.levels).expanduser())
            self.max_turns = options.turns or MAX_FILE_TURNS
        self._compass = options.compass and not self._loaded
        self.rules = self._rules()

    def _load(self, path: Path) -> None:
        self._all = []
        for file, levels in read_levels(path).items():
            for level in levels:
                self._all.append(name := level.digest)
                self._loaded[name] = level
                self._folders[name] = "" if file == path else file.relative_to(path).parts[0]
        self._splits = _split(self._all)
        digest = sha256(" ".join(sorted(self._loaded)).encode()).hexdigest()[:16]
        too_few = len(self._loaded) < len(SPLITS)
        self.data_version = f"{len(self._loaded)} levels {digest}" + too_few * " (too few to hold any out)"

    def _rules(self) -> str:
        moves = self.options.moves_per_turn
        if self._compass and moves == 1:
            return _COMPASS_RULES
        turn = "one move" if moves == 1 else f"up to {moves} moves, separated by spaces"
        limit = "" if self.max_turns == MAX_FILE_TURNS else f" You have {self.max_turns} turns."
        game = _COMPASS_RULES if self._compass else _GRID_RULES
        return f"{game}\nA turn is {turn}: up, down, left or right.{limit}"

    def items(self, split: Split | None) -> Sequence[str]:
        return self._all if split is None else self._splits[split]

    def _name(self, task: Task) -> str:
        names = self._splits[task.split]
        return task.item or names[task.seed % len(names)]

    def level(self, task: Task) -> Level:
        if self._loaded:
            return self._loaded[self._name(task)]
        split, _, number = self._name(task).partition("-")
        return generate(self._shape, cast(Split, split), int(number))

    def start(self, task: Task, seed: int) -> SokobanEpisode:
        level, options, turns = self.level(task), self.options, self.max_turns
        if self._loaded and not options.turns:
            solution = solve(level, None)
            moves = max(MIN_FILE_MOVES, 2 * len(solution)) if solution else UNSOLVED_FILE_MOVES
            turns = ceil(moves / options.moves_per_turn)
        play = Play(turns, options.moves_per_turn, self._compass, not self._loaded, options.demonstrator_skill)
        return SokobanEpisode(level, play)

    def category(self, task: Task) -> str:
        level = self.level(task)
        count = level.boxes.bit_count()
        boxes = f"{count} box{'es' * (count > 1)}"
        if self._loaded:
            return ", ".join(filter(None, (self._folders[self._name(task)], boxes)))
        band = ceil(len(solve(level, self.options.max_moves) or ()) / 3) * 3
        return f"{boxes}, {band - 2}-{band} moves"
