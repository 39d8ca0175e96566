import asyncio
from pathlib import Path

import pytest
from stand_ins import Puppet, runner_for
from stand_ins import play as play_all
from support import TINY

import mage
from mage import Ending, InputError, Task
from mage.config.recipe import EnvSettings
from mage.core.keys import derive
from mage.envs.registry import make_environment

CLASSES = Path(__file__).parents[1] / "fixtures" / "tool_classes.py"


def make(name, **options):
    return make_environment(EnvSettings(name=f"{CLASSES}:{name}", **options))


def play(env, *actions, task=0, seed=0):
    episode = env.start(Task(seed=task), seed)
    steps = [episode.opening, *map(episode.step, actions)]
    episode.close()
    return steps


def test_public_methods_are_tools_and_the_reward_comes_at_the_end():
    env = make("Counter", max_turns=4)
    opening, *steps = play(env, "add(amount=2)", "add(1.5)", "_private()", "add(3)", task=10)
    assert opening.actions == ("add(amount=...)", "roll()", "end_episode()")
    assert [(step.valid, step.reward) for step in steps] == [(True, 0), (False, 0), (False, 0), (True, 5)]
    assert (steps[-1].observation, steps[-1].ending) == ("15", Ending.WIN)
    assert "amount: 1.5 is not of type 'integer'" in steps[1].observation
    assert [tool.name for tool in opening.tools] == ["add", "roll", "end_episode"]
    assert play(env, "end_episode()")[-1].ending is Ending.LOSS


def test_a_tool_that_raises_answers_with_its_message():
    env = make("Doors", kwargs={"greeting": "Hello."})
    opening, _, again = play(env, 'open(door="red")', 'open(door="blue")')
    assert (opening.observation, again.observation, again.valid) == ("Hello.", "Error: A door is already open.", True)
    assert (env.rules, opening.tools[0].description) == ("One door hides the prize.", "Open a door, once.")


def test_the_task_lasts_and_the_dice_do_not():
    def prizes(env, task):
        return {play(env, 'open("red")', task=task, seed=seed)[-1].observation for seed in range(8)}

    kept = [prizes(make("Doors"), task) for task in range(8)]
    assert {len(each) for each in kept} == {1} and len(set().union(*kept)) == 2
    assert len(prizes(make("Doors", keep_task=False), 0)) == 2
    assert len({play(make("Counter"), "roll()", seed=seed)[-1].observation for seed in (0, 1, 0)}) == 2


def test_async_methods_overlap_and_keep_their_own_dice():
    async def cell():
        return play_all(
            runner_for(f"{CLASSES}:Meeting", {"env.max_turns": 1, "env.timeout": 30}), Puppet(lambda _: "meet()"), 1, 4
        )

    seen = [meta.episodes[0].transcript.last for meta in asyncio.run(cell())]
    alone = [
        play(make("Meeting", kwargs={"guests": 1}), "meet()", seed=derive(n, 0) >> 33)[-1].observation for n in range(4)
    ]
    assert seen == alone and len(set(seen)) == 4


def test_a_method_that_cannot_be_a_tool_is_named():
    with pytest.raises(InputError, match=r"Untyped\.use"):
        make("Untyped")


def test_such_a_class_is_checked_trained_and_scored_by_its_name(command, tmp_path):
    assert command("check-env", f"{CLASSES}:Doors").status == 0
    run = mage.train(f"{CLASSES}:Doors", TINY | {"env.max_turns": 1}, out=tmp_path / "run")
    result = mage.evaluate(checkpoint=run)
    assert (result["failures"], result["invalid_rate"], result["samples"]) == (0, 0, 8)
