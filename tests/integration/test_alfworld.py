"""ALFWorld on its real games, and on folders that only look like them."""

import json
import os
import re
import shutil
from importlib.util import find_spec
from pathlib import Path
from random import Random

import pytest

from mage.core.errors import InputError
from mage.envs.builtin.alfworld import environment
from mage.envs.builtin.alfworld.environment import AlfWorld, AlfWorldOptions
from mage.envs.builtin.alfworld.errand import kinds_in
from mage.envs.builtin.alfworld.games import find_games
from mage.envs.builtin.alfworld.pool import WorkerError
from mage.envs.builtin.alfworld.world import OPERATORS, kind_of
from mage.envs.protocol import Ending, Task

needs_extra = pytest.mark.skipif(not find_spec("alfworld"), reason="needs the alfworld extra")


@pytest.fixture(scope="module")
def data():
    folder = Path(os.environ.get("MAGE_TEST_DATA", "missing"), "alfworld")
    if not (folder.is_dir() and find_spec("alfworld")):
        pytest.skip("needs the alfworld extra, and ALFWorld's games in $MAGE_TEST_DATA/alfworld")
    return folder


@pytest.fixture(scope="module")
def house(data):
    env = AlfWorld(AlfWorldOptions(data=str(data)))
    yield env
    env.close()


def play(env, name, choose):
    episode = env.start(Task(item=name), 0)
    try:
        step = episode.opening
        for _ in range(env.max_turns):
            step = episode.step(choose(episode) or step.actions[0])
            assert step.valid
            if step.ending:
                break
        return step.ending == Ending.WIN, episode.reflect()
    finally:
        episode.close()


def write_game(root, name, solvable=True, problem="problem"):
    folder = root / "json_2.1.1" / name / "trial"
    folder.mkdir(parents=True)
    game = {"pddl_domain": "domain", "grammar": "grammar", "pddl_problem": problem, "solvable": solvable}
    chore = {"task_type": "pick_and_place_simple", "pddl_params": {"object_target": "Mug"}}
    (folder / "game.tw-pddl").write_text(json.dumps(game, indent=1))
    (folder / "traj_data.json").write_text(json.dumps(chore))
    return folder


def test_the_six_transcripts_replay_to_wins(house, data):
    transcripts = json.loads((data / "winning_transcripts.json").read_text())
    assert len(transcripts) == 6
    for transcript in transcripts:
        episode = house.start(Task(item="/".join(transcript["game"].split("/")[1:-1])), 0)
        assert episode.opening.observation == transcript["intro"]
        for refused in ("", "fly away", "look\nlook"):
            assert not episode.step(refused).valid
        steps = [episode.step(action.upper()) for action, _ in transcript["steps"]]
        episode.close()
        assert [step.observation for step in steps] == [text for _, text in transcript["steps"]]
        assert [step.reward for step in steps] == [0] * (len(steps) - 1) + [1]
        assert steps[-1].ending == Ending.WIN
    assert len(house.pool.workers) == 1


def test_a_replayed_game_starts_afresh_and_known_play_needs_no_worker(data):
    env = AlfWorld(AlfWorldOptions(data=str(data)))
    task = Task(item=env.items("test")[0])
    won, _ = play(env, task.item, lambda episode: episode.expert())
    again = env.start(task, 0)
    assert won and "not carrying" in again.step("inventory").observation
    env.close()
    assert play(env, task.item, lambda episode: episode.expert())[0]


def test_the_scripts_win_a_game_of_each_type(house):
    for name in house.items("test")[:6]:
        assert play(house, name, lambda episode: episode.expert())[0]
        memory = []
        for _ in range(3):
            won, reflection = play(house, name, lambda episode, m=memory: episode.demonstrate(m, Random(0)))
            memory.append(reflection)
        assert won


@pytest.mark.slow
def test_all_games_load_and_the_scripts_are_as_competent_as_documented(house):
    assert len(house.items(None)) == 60
    expert_wins, demonstrator_wins = 0, [0, 0, 0]
    for name in house.items(None):
        expert_wins += play(house, name, lambda episode: episode.expert())[0]
        memory = []
        for number in range(3 * (name in house.items("test"))):
            won, reflection = play(house, name, lambda episode, m=memory: episode.demonstrate(m, Random(0)))
            assert "because" in reflection and "should" in reflection
            demonstrator_wins[number] += won
            memory.append(reflection)
    assert (expert_wins, demonstrator_wins) == (60, [17, 21, 24])


def test_sets_are_disjoint_and_start_with_every_task_type(house):
    sets = [house.items(split) for split in ("train", "validation", "test")]
    assert [len(names) for names in sets] == [24, 12, 24]
    assert len({name for names in sets for name in names}) == 60
    assert len({house.category(Task(item=name)) for name in sets[2][:6]}) == 6


def test_only_solvable_whole_games_count(tmp_path):
    write_game(tmp_path, "train/plain")
    write_game(tmp_path, "train/unsolvable", solvable=False)
    write_game(tmp_path, "train/pick_and_place_with_movable_recep")
    write_game(tmp_path, "train/AppleSliced")
    (write_game(tmp_path, "train/half") / "traj_data.json").unlink()
    for folder in (tmp_path, tmp_path / "json_2.1.1"):
        assert [game.name for game in find_games(folder)] == ["train/plain/trial"]


@needs_extra
def test_the_hash_follows_content_and_not_file_order_or_line_ends(tmp_path, monkeypatch):
    def version(*names, problem="problem"):
        shutil.rmtree(tmp_path / "json_2.1.1", ignore_errors=True)
        for name in names:
            game = write_game(tmp_path, f"valid_unseen/{name}", problem=problem) / "game.tw-pddl"
            if names[0] == "b":
                game.write_bytes(b"\xef\xbb\xbf" + game.read_bytes().replace(b"\n", b"\r\n"))
        env = AlfWorld()
        return env.data_version, env.items("test")

    monkeypatch.setenv("ALFWORLD_DATA", str(tmp_path))
    assert version("a", "b") == version("b", "a") != version("a", "b", problem="another")
    assert "alfworld 0.4.2" in version("a")[0]
    with pytest.raises(InputError, match="no solvable games in valid_seen"):
        AlfWorld().items("validation")


@needs_extra
def test_a_game_that_cannot_load_is_named(tmp_path):
    write_game(tmp_path, "train/broken")
    env = AlfWorld(AlfWorldOptions(data=str(tmp_path)))
    with pytest.raises(WorkerError, match="train/broken/trial failed"):
        env.start(Task(item="train/broken/trial"), 0)
    assert not any(worker.alive for worker in env.pool.workers)


def test_missing_or_malformed_data_says_where_it_comes_from(tmp_path):
    with pytest.raises(InputError, match="alfworld-download"):
        find_games(tmp_path / "nowhere")
    (write_game(tmp_path, "train/cut") / "game.tw-pddl").write_text('{\n"grammar": ')
    with pytest.raises(InputError, match=r"cut/trial/game\.tw-pddl.*line 2.*alfworld-download"):
        find_games(tmp_path)


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setattr(environment, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install '\.\[alfworld\]'"):
        AlfWorld()


@pytest.fixture(scope="module")
def brief(data):
    env = AlfWorld(AlfWorldOptions(data=str(data), view="brief"))
    yield env
    env.close()


def command_for(operator, commands):
    """TextWorld's own words for a grounded operator."""
    names = {operator.place, operator.thing} - {""}
    alike = (command for command, name in commands.items() if name == operator.name)
    return next(c for c in alike if (found := set(re.findall(r"[a-z]+ \d+", c))) >= names or found == {operator.thing})


def agrees_with_textworld(house, brief, name, seed):
    """Play both, straying at times. Returns whether they won."""
    real, ours, rng = house.start(Task(item=name), 0), brief.start(Task(seed, item=name), 0), Random(seed)
    world, kinds = ours._world, kinds_in(house.games[name].chore)
    try:
        for _ in range(40):
            commands = real._view.commands
            ours_to_know = {
                command
                for command, operator in commands.items()
                if operator in ("gotolocation", "openobject")
                or (operator in OPERATORS and kind_of(re.findall(r"[a-z]+ \d+", command)[0]) in kinds)
            }
            assert {command_for(each, commands) for each in world.applicable(ours._state)} == ours_to_know
            label = (rng.random() < 0.85 and ours.demonstrate([], rng)) or rng.choice(sorted(ours.operators))
            theirs, own = real.step(command_for(ours.operators[label], commands)), ours.step(label)
            assert theirs.valid and theirs.ending == own.ending
            if own.ending:
                return True
        return False
    finally:
        real.close()


def test_the_brief_view_has_textworlds_legal_actions_and_wins(house, brief):
    assert sum(agrees_with_textworld(house, brief, name, 0) for name in house.items("test")[:6]) >= 4


@pytest.mark.slow
def test_the_brief_view_agrees_in_every_game(house, brief):
    assert sum(agrees_with_textworld(house, brief, name, 1) for name in house.items(None)) >= 45


def test_the_brief_view_hides_where_things_are_until_they_are_seen(brief):
    name, openings, found_at = brief.items("test")[0], set(), set()
    for seed in range(20):
        episode = brief.start(Task(seed, item=name), 0)
        openings.add((episode.opening.observation, episode.opening.actions))
        assert not episode.step("take").valid
        seen = []
        while not (step := episode.step(episode.demonstrate([], Random(0)))).ending:
            seen.append(step.observation)
        place = re.search(r"Objects? at (\d+)", " ".join(seen))[1]
        found_at.add(place)
        assert brief.start(Task(seed, item=name), 1).demonstrate([" ".join(seen)], Random(0)) == place
    assert len(openings) == 1 and len(found_at) > 3
