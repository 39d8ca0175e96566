from functools import reduce
from random import Random

import pytest

from mage.config.loading import load_recipe
from mage.core.errors import InputError
from mage.envs.builtin.sokoban.environment import Sokoban, SokobanOptions
from mage.envs.builtin.sokoban.level import MOVES, Level
from mage.envs.builtin.sokoban.solver import solve
from mage.envs.protocol import Ending, Task
from mage.envs.registry import make_environment


@pytest.fixture
def start(tmp_path):
    def start(level, **options):
        (tmp_path / "level.xsb").write_text(level)
        return Sokoban(SokobanOptions(levels=str(tmp_path / "level.xsb"), **options)).start(Task(), 0)

    return start


@pytest.fixture(scope="module")
def small_rooms():
    return make_environment(load_recipe("sokoban").env)


def breadth_first_length(level):
    frontier, seen, length = {level}, {level}, 0
    while frontier and not any(each.solved for each in frontier):
        frontier = {each.after(move) for each in frontier for move in MOVES} - seen
        seen |= frontier
        length += 1
    return length if frontier else None


def play(episode, choose):
    step = episode.opening
    while not step.ending:
        step = episode.step(choose(episode))
    return step.ending


def test_rewards_are_summed_over_a_turn(start):
    episode = start("########\n#@$.   #\n#  $  .#\n########")
    assert episode.step("right").reward == pytest.approx(0.9)
    assert episode.step("Up, RIGHT").reward == pytest.approx(-1.2)
    assert episode.step("left").observation == "########\n#-@.$--#\n#--$--.#\n########"


def test_moves_after_the_solution_are_not_made(start):
    step = start("######\n#@$. #\n######").step("right right right")
    assert (step.ending, step.reward) == (Ending.WIN, pytest.approx(10.9))


def test_two_boxes_in_a_row_do_not_move(start):
    episode = start("#######\n#@$$..#\n#######")
    assert episode.step("right").observation == episode.opening.observation


@pytest.mark.parametrize("action", ["", "jump", "right jump", "right right right right"])
def test_an_invalid_action_costs_a_whole_turn(start, action):
    episode = start("#####\n#@$.#\n#####", turns=2)
    step = episode.step(action)
    assert (step.valid, step.reward, step.observation) == (False, -0.3, episode.opening.observation)
    assert episode.step(action).ending is Ending.OUT_OF_TURNS


def test_compass_gives_steps_from_the_player():
    def at(row, column):
        return 1 << row * 5 + column

    floor = sum(at(row, column) for row in (1, 2, 3) for column in (1, 2, 3))
    level = Level(5, 5, floor, goals=at(1, 2), boxes=at(2, 2), player=at(3, 1))
    assert level.compass() == "box ne goal nne wall sw"


@pytest.mark.parametrize("boxes", [1, 2, 3])
def test_the_solver_agrees_with_breadth_first_search(boxes):
    environment, rng = Sokoban(SokobanOptions(boxes=boxes)), Random(0)
    for item in environment.items("test")[:15]:
        level = environment.level(Task(item=item))
        assert 5 <= breadth_first_length(level) <= 21
        assert (level.width, level.height, level.boxes.bit_count(), level.placed) == (6, 6, boxes, 0)
        for position in (level, reduce(Level.after, rng.choices(MOVES, k=8), level)):
            shortest, quick = solve(position, 200), solve(position, None)
            if (length := breadth_first_length(position)) is None:
                assert shortest is quick is None
            else:
                assert len(shortest) == length
                assert all(reduce(Level.after, moves, position).solved for moves in (shortest, quick))


def test_the_expert_solves_the_papers_rooms_in_seven_turns():
    environment = Sokoban()
    episodes = [environment.start(Task(item=item), 0) for item in environment.items("test")[:100]]
    assert environment.max_turns == 7
    assert {play(episode, lambda episode: episode.expert()) for episode in episodes} == {Ending.WIN}


def test_splits_share_no_room_and_do_not_drift(small_rooms):
    train, validation, test = (
        {small_rooms.level(Task(item=item)).digest for item in small_rooms.items(split)[:1000]}
        for split in ("train", "validation", "test")
    )
    assert not train & validation and not train & test and not validation & test
    assert len(test) == 979
    assert Sokoban().data_version == "generated rooms 19031224241151d5"


def test_impossible_rooms_are_refused_at_the_start():
    with pytest.raises(InputError, match="Found no room"):
        Sokoban(SokobanOptions(size=5, boxes=4))


def test_the_demonstrator_follows_its_reflections(small_rooms):
    for item in small_rooms.items("train")[:30]:
        task = Task(item=item)
        first = small_rooms.start(task, 0)
        opening = first.demonstrate([], Random(0))
        first.step(opening)
        lost = first.reflect()
        assert lost == f"I should avoid opening with {opening} because I lost."
        level = small_rooms.level(task)
        has_choice = sum(level.after(move) != level for move in MOVES) > 1
        assert (small_rooms.start(task, 0).demonstrate([lost], Random(0)) != opening) == has_choice
        won = "I should keep opening with left because I won."
        assert small_rooms.start(task, 0).demonstrate([won, "noise"], Random(0)) == "left"


def test_the_demonstrator_is_as_competent_as_documented(small_rooms):
    wins, rng = [0, 0, 0], Random(0)
    for item in small_rooms.items("test"):
        notes = []
        for number in range(3):
            episode = small_rooms.start(Task(item=item), 0)
            wins[number] += play(episode, lambda each, notes=notes: each.demonstrate(notes, rng)) is Ending.WIN
            notes.append(episode.reflect())
    assert wins == [519, 564, 585]
