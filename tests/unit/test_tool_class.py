import json
import random
from pathlib import Path

import pytest
from support import TINY

import mage
from mage import Ending, InputError, Task
from mage.config.recipe import EnvSettings
from mage.envs.adapters.tools import BadCallError, Tool, read_call
from mage.envs.registry import make_environment

CLASSES = Path(__file__).parents[1] / "fixtures" / "tool_classes.py"
SAY = Tool("say", "", {"properties": {"text": {"type": "string"}, "loud": {"type": "boolean"}}, "required": ["text"]})


def make(name, **options):
    return make_environment(EnvSettings(name=f"{CLASSES}:{name}", **options))


def play(env, *actions, task=0, seed=0):
    episode = env.start(Task(seed=task), seed)
    steps = [episode.opening, *map(episode.step, actions)]
    episode.close()
    return steps


def test_actions_list_few_calls_and_leave_slots_for_the_rest():
    def actions(**properties):
        shared = {"Side": {"enum": ["l", "r"]}}
        return Tool("f", "", {"properties": properties, "required": list(properties), "$defs": shared}).actions()

    assert actions() == ["f()"]
    assert actions(a={"$ref": "#/$defs/Side"}, b={"type": "string"}) == ['f(a="l", b="...")', 'f(a="r", b="...")']
    assert actions(a={"enum": list(range(17))}, b={"type": "boolean"}) == ["f(a=..., b=...)"]
    assert SAY.actions() == ["say(...)"]


def test_any_json_value_is_read_back_as_it_was_written():
    rng = random.Random(0)

    def value(depth):
        text = "".join(rng.choices("a ()\"'\\\n,=你🙂", k=4))
        plain = [None, True, rng.randint(-9, 9), rng.random(), text]
        return rng.choice([*plain, [value(depth - 1)], {text: value(depth - 1)}] if depth else plain)

    for given in (value(2) for _ in range(200)):
        for written in (json.dumps(given, ensure_ascii=False), repr(given)):
            assert read_call(f" say({written}, loud=false)\r\n", [SAY]) == (SAY, {"text": given, "loud": False})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        *((text, "not a call") for text in ("", "say", "say(hi)", "say(print(1))", "say(...)", "say(1e999)", "\0")),
        pytest.param(f"say({'[' * 5000}{']' * 5000})", "not a call", id="deep"),
        pytest.param(f"say({'-' * 50_000}1)", "not a call", id="chain"),
        pytest.param(f"say('{'a' * 100_000}')", "at most", id="long"),
        ("sey('a')", "Did you mean 'say'"),
        ("say('a', true, 3)", "Too many"),
        ("say('a', text='b')", "Too many"),
    ],
)
def test_a_malformed_call_says_why(text, words):
    with pytest.raises(BadCallError, match=words):
        read_call(text, [SAY])


def test_public_methods_are_tools_and_the_reward_comes_at_the_end():
    env = make("Counter", max_turns=4)
    opening, *steps = play(env, "add(amount=2)", "add(1.5)", "_private()", "add(3)", task=10)
    assert opening.actions == ("add(amount=...)", "roll()", "end_episode()")
    assert [(step.valid, step.reward) for step in steps] == [(True, 0), (False, 0), (False, 0), (True, 5)]
    assert (steps[-1].observation, steps[-1].ending) == ("15", Ending.WIN)
    assert "amount: Input should be a valid integer" in steps[1].observation
    assert play(env, "end_episode()")[-1].ending is Ending.LOSS


def test_a_tool_that_raises_answers_with_its_message():
    env = make("Doors", kwargs={"greeting": "Hello."})
    opening, _, again = play(env, 'open(door="red")', 'open(door="blue")')
    assert (opening.observation, again.observation, again.valid) == ("Hello.", "Error: A door is already open.", True)
    assert env.rules.startswith("One door hides the prize.") and "Open a door, once." in env.rules


def test_the_task_lasts_and_the_dice_do_not():
    def prizes(env, task):
        return {play(env, 'open("red")', task=task, seed=seed)[-1].observation for seed in range(8)}

    kept = [prizes(make("Doors"), task) for task in range(8)]
    assert {len(each) for each in kept} == {1} and len(set().union(*kept)) == 2
    assert len(prizes(make("Doors", keep_task=False), 0)) == 2
    assert len({play(make("Counter"), "roll()", seed=seed)[-1].observation for seed in (0, 1, 0)}) == 2


def test_a_method_that_cannot_be_a_tool_is_named():
    with pytest.raises(InputError, match=r"Untyped\.use"):
        make("Untyped")


def test_such_a_class_is_checked_trained_and_scored_by_its_name(command, tmp_path):
    assert command("check-env", f"{CLASSES}:Doors").status == 0
    run = mage.train(f"{CLASSES}:Doors", TINY | {"env.max_turns": 1}, out=tmp_path / "run")
    result = mage.evaluate(checkpoint=run)
    assert (result["failures"], result["invalid_rate"], result["samples"]) == (0, 0, 8)
