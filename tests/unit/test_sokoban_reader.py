import logging
import os
import re
from pathlib import Path

import pytest

from mage.core.errors import InputError
from mage.envs.builtin.sokoban.environment import Sokoban, SokobanOptions
from mage.envs.builtin.sokoban.reader import read_levels
from mage.envs.protocol import Ending, Task

PLAIN = "  ####\n###  #\n#+$* ##\n#     #\n#######\n"
GRID = "#######\n###--##\n#+$*-##\n#-----#\n#######"
SMALL = "#####\n#@$.#\n#####\n"


def read_file(path):
    return read_levels(path)[path]


@pytest.fixture(autouse=True)
def _notices_reach_caplog(monkeypatch):
    monkeypatch.setattr(logging.getLogger("mage"), "propagate", True)


@pytest.fixture
def write(tmp_path):
    def write(content, name="levels.xsb"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.rstrip(),
        PLAIN.replace(" ", "-"),
        PLAIN.replace(" ", "_"),
        PLAIN.replace(" ", "\xa0"),
        PLAIN.translate(str.maketrans("+$*", "PbB")),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("\n", " \t\n"),
        PLAIN.replace("\n", " ; a row\n"),
        PLAIN.replace("\n", "|"),
        "".join(f"    {row}\n" for row in PLAIN.splitlines()),
        "2-4#|3#2-#|#+$*-2#|#5-#|7#",
        "2-4#|3#2-#|\n#+$*-2#\n#5-#|7#",
        "2-2(2#)|3#2(-)#|#+$*-2#|#5-#|7#",
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        f"Título: café\n{PLAIN}".encode("latin-1"),
        f"; 1\nLevel #1\n{PLAIN}Title: Bob #2\nAuthor: p. b.\nSolution:\n3rdLLuR\n",
        f"#1\n{PLAIN}\n-----\n\n########\n\n",
        f"#############\n# My levels #\n#############\n\n{PLAIN}",
        f"#######\n#     #\n#  A  #\n#######\n\n{PLAIN}",
        f"### Level 1 ###\n{PLAIN}### The end ###\n",
        f"### 120 ###\n{PLAIN}",
        f"#=-=-=#\n{PLAIN}",
        "".join(f"\t{row}\n" for row in PLAIN.splitlines()),
        "".join(f"  {row}\n".replace("    ", "\t", row.startswith(" ")) for row in PLAIN.splitlines()),
        f"# My level\n{PLAIN}Comment:\n{SMALL}Comment-End:\n",
    ],
)
def test_every_spelling_gives_the_same_level(write, content, caplog):
    assert [level.grid() for level in read_file(write(content))] == [GRID]
    assert not caplog.text


@pytest.mark.parametrize(
    "between",
    ["\n", "; 2\n", "Level 2\n", "Title: one\nR\n", "2\n", "#2\n", "", "## Two ##\n", "## 2 ##\n", "# 2/9 #\n"],
)
def test_levels_keep_their_order(write, between):
    assert [level.grid() for level in read_file(write(SMALL + between + PLAIN))] == [SMALL.strip(), GRID]


def test_boxes_on_goals_outside_the_room_are_decoration(write):
    assert read_file(write("#####\n#p$.#*\n#####"))[0].digest == read_file(write(SMALL))[0].digest


@pytest.mark.parametrize(
    ("level", "line", "problem"),
    [
        ("#####\n# $.#\n#####", 5, "no player"),
        ("#####\n#@$.#\n#@  #\n#####", 7, "second player"),
        ("######\n#@$$.#\n######", 5, "boxes: 2, goals: 1"),
        ("#####\n#@$.#\n#\n#####", 7, "open to the outside"),
        ("#####\n#@$.#\n## ##", 7, "open to the outside"),
        ("#####\n#@x.#\n#####", 6, "unknown symbol 'x'"),
        ("#####\n#@$.x\n#####", 6, "unknown symbol 'x'"),
        ("######\n#@$.\t#\n######", 6, r"unknown symbol '\\t'"),
        ("> #####\n> #@$.#\n> #####", 6, "unknown symbol '>'"),
        ("######\n#@$#.#\n######", 6, "walled off"),
        ("####\n#@*#\n####", 5, "already solved"),
        ("5#|#@$.#|5(#", 5, "brackets"),
        ("999999999999#|#@$.#|5#", 5, "limit"),
        ("99(99(99(99#)))", 5, "limit"),
        ("101#|#@$.#|5#", 5, "limit"),
    ],
)
def test_a_broken_level_is_named_with_its_line_and_skipped(write, level, line, problem, caplog):
    assert [each.grid() for each in read_file(write(f"{SMALL}\n{level}\n\n{PLAIN}"))] == [SMALL.strip(), GRID]
    assert re.search(f"levels.xsb, line {line}: level 2 .*{problem}", caplog.text)
    with pytest.raises(InputError, match=f"level 1 .*{problem}"):
        read_file(write(level))


def test_a_folder_is_played_without_its_unusable_files(write, tmp_path, caplog):
    write(SMALL, "good.xsb")
    write(b"\0\5\26\7", "._good.xsb")  # left by macOS
    write(b"\x01\x02\0\0\x03", "binary.txt")
    write("####\n#@*#\n####\n\n" * 9, "solved.xsb")
    assert sum(map(len, read_levels(tmp_path).values())) == 1
    assert "binary.txt" in caplog.text and "5 more" in caplog.text and "Skipped 10" in caplog.text


def test_a_missing_or_empty_file_is_refused(write, tmp_path):
    with pytest.raises(InputError, match="Cannot read"):
        read_levels(tmp_path / "absent.xsb")
    with pytest.raises(InputError, match="holds no Sokoban level"):
        read_levels(write("Title: nothing\n"))


def corridors(lengths):
    return "\n".join(f"{n + 5}#|#@${'-' * n}.#|{n + 5}#\n" for n in lengths)


def test_splits_ignore_file_order_and_repeats(write):
    forward = Sokoban(SokobanOptions(levels=str(write(corridors(range(20)), "a.xsb"))))
    backward = Sokoban(SokobanOptions(levels=str(write(corridors([*range(19, -1, -1), 3]), "b.xsb"))))
    splits = [forward.items(split) for split in ("train", "validation", "test")]
    assert splits == [backward.items(split) for split in ("train", "validation", "test")]
    assert [len(split) for split in splits] == [16, 2, 2]
    assert sorted(item for split in splits for item in split) == sorted(forward.items(None))
    assert forward.data_version == backward.data_version
    assert [forward.level(Task(item=item)).width for item in forward.items(None)] == list(range(5, 25))


def expert_ending(environment, item):
    episode = environment.start(Task(item=item), 0)
    step = episode.opening
    while not step.ending:
        step = episode.step(episode.expert())
    return step.ending


def test_a_single_long_level_is_drawn_and_can_be_solved(write):
    options = SokobanOptions(levels=str(write(corridors([90]))), moves_per_turn=1, max_moves=6, compass=True)
    environment = Sokoban(options)
    (item,) = environment.items("test")
    assert "too few" in environment.data_version
    assert "#@$-" in environment.start(Task(item=item), 0).opening.observation
    assert expert_ending(environment, item) is Ending.WIN


def test_an_unsolvable_level_still_ends(write):
    environment = Sokoban(SokobanOptions(levels=str(write("#####\n#$@.#\n#####"))))
    assert expert_ending(environment, environment.items(None)[0]) is Ending.OUT_OF_TURNS


@pytest.mark.skipif("MAGE_TEST_DATA" not in os.environ, reason="MAGE_TEST_DATA does not name the real data")
def test_boxoban_loads_and_the_expert_wins():
    environment = Sokoban(SokobanOptions(levels=str(Path(os.environ["MAGE_TEST_DATA"]) / "sokoban")))
    assert len(environment.items(None)) == 3000
    categories = {environment.category(Task(item=item)) for item in environment.items(None)}
    assert categories == {"hard, 4 boxes", "medium, 4 boxes", "unfiltered, 4 boxes"}
    assert {expert_ending(environment, item) for item in environment.items("test")[:30]} == {Ending.WIN}
