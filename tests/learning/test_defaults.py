"""Settings derived from an environment, stopping early, and the frozen writer."""

import json
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from random import Random

import pytest
import yaml
from safetensors.torch import load_file
from support import SMOLLM

import mage
from mage.config.loading import load_recipe
from mage.config.training import TrainingSettings
from mage.evaluation.guard import Holdout
from mage.evaluation.survey import Survey
from mage.launch.assembly import open_mixture
from mage.launch.defaults import Pretrained, derived
from mage.launch.deriving import derived_recipe
from mage.training.patience import Patience

EXAMPLES = Path(__file__).parents[2] / "examples"
SIDES = ("left", "middle", "right")
SHORT = {"warm_start.steps": 2, "training.updates": 3, "training.groups": 8, "guard.every": 0, "eval.samples": 8}
SMALL = Survey(500, 1, 3, True, episode_words=12, scripted_words=0, demonstrates=False, is_slow=False)


class Pick(mage.Episode):
    opening = mage.Step("Which cup?", SIDES)

    def __init__(self, side, scale, shift):
        self.side, self.scale, self.shift = side, scale, shift

    def step(self, action):
        won = action == self.side
        ending = mage.Ending.WIN if won else mage.Ending.LOSS
        return mage.Step(f"It was {self.side}.", reward=self.scale * won + self.shift, ending=ending)


class Cups(mage.Environment):
    rules = "Find the pea."

    class Options(mage.Options):
        scale: float = 1
        shift: float = 0
        hook: bool = False

    def start(self, task, seed):
        pick = Pick(Random(task.seed).choice(SIDES), self.options.scale, self.options.shift)
        if self.options.hook:
            pick.reflect = lambda: "Because I looked, I should remember."
        return pick


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    monkeypatch.setattr("mage.api.train.write_own_report", lambda *_: None)  # it takes longer than these runs do


def train(out, settings=(), **keywords):
    return mage.train(Cups, SHORT | {"eval.controls": False} | dict(settings), out=out, **keywords)


def settings_of(run):
    return yaml.safe_load((run / "config.yaml").read_text())


def rows_of(run, name="metrics.jsonl"):
    return [json.loads(line) for line in (run / name).read_text().splitlines()]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, {"training.batch_size": 1, "training.groups": 128, "training.optimizer": "muon", "loss.hindsight": 8}),
        ({"method": "lamer"}, {"training.batch_size": 4, "training.groups": 48}),
        ({"training.batch_size": 8}, {"credit.rule": "group", "training.groups": 24}),
        ({"memory.budget": 40}, {"memory.reflection_max_len": 20, "warm_start.quotes": "last"}),
        ({"training.sharding": "fsdp"}, {"training.freeze_writer": False, "training.optimizer": "adam"}),
        ({"training.learning_rate": 0.001}, {"training.optimizer": "adam"}),
    ],
)
def test_the_settings_for_a_game_of_many_moves_follow_those_that_are_given(given, expected):
    game = replace(SMALL, lists_actions=False, examples=100, episode_words=100)
    recipe = derived(load_recipe(f"{EXAMPLES}/small_tasks.py:Lockers", given), game, None)
    assert {key: attrgetter(key)(recipe) for key in expected} == expected


def test_each_environment_gets_the_starters_whole_batch_up_to_a_limit():
    recipe, long = load_recipe(f"{EXAMPLES}/small_tasks.py:Lockers"), replace(SMALL, turns=6, episode_words=16)
    groups = [derived(recipe, replace(long, environments=count), None).training.groups for count in (1, 3, 50)]
    assert groups == [32, 96, 128]


def test_the_units_and_the_zero_of_reward_do_not_change_the_advantages(tmp_path):
    def first_advantages(name, **options):
        # An untaught model with no memory plays the same whatever the rewards are.
        plain = {"warm_start.steps": 0, "training.updates": 1, "memory.mode": "none", "logging.transcripts": 8}
        run = train(tmp_path / name, plain | {f"env.{key}": value for key, value in options.items()})
        episodes = [episode for row in rows_of(run, "transcripts.jsonl") for episode in row["episodes"]]
        return [episode["turns"][0]["advantage"] for episode in episodes]

    expected = first_advantages("plain")
    assert max(map(abs, expected)) > 0.3
    assert first_advantages("large", scale=1000) == pytest.approx(expected, abs=1e-3)
    assert first_advantages("small", scale=0.001) == pytest.approx(expected, abs=1e-3)
    shifted = first_advantages("shifted", shift=-50)
    assert shifted == pytest.approx(expected, rel=0.1, abs=1e-3)


def test_a_given_key_wins_and_the_hook_decides_the_form(tmp_path):
    untrained = {"training.updates": 0, "env.hook": True}
    hooked = settings_of(train(tmp_path / "hooked", untrained | {"memory.history_window": 7}))
    assert (hooked["reflection"]["form"], hooked["memory"]["history_window"]) == ("free", 7)
    ignored = settings_of(train(tmp_path / "ignored", untrained | {"warm_start.reflect_hook": False}))
    assert (ignored["reflection"]["form"], ignored["memory"]["history_window"]) == ("quote", 2)


def test_a_frozen_writer_writes_as_before_while_the_reader_learns(tmp_path, command):
    settings = {"training.freeze_writer": True, "training.learning_rate": 0.05, "memory.reflection_max_len": 8}
    run = train(tmp_path / "run", settings | {"eval.samples": 32})
    first, last = (run / "checkpoints" / f"update-00000{update}" for update in (0, 3))
    assert (last / "writer.safetensors").read_bytes() == (first / "weights.safetensors").read_bytes()
    before, after = (load_file(each / "weights.safetensors") for each in (first, last))
    assert any(not before[name].equal(after[name]) for name in before)
    assert all(row["reflection_entropy"] is None for row in rows_of(run))

    def reflections(checkpoint):
        agent = mage.Agent.load(checkpoint)
        return [agent.new().end_episode(f"A pause. It was {side}. The crowd leaves.", 0) for side in SIDES]

    assert reflections(last) == reflections(first)
    assert command("export", run, tmp_path / "export").status == 0
    assert reflections(tmp_path / "export") == reflections(first)


def test_a_run_stops_when_validation_stops_improving_and_can_go_on(tmp_path):
    stuck = {"training.updates": 20, "training.patience": 1, "training.learning_rate": 1e-12, "guard.every": 1}
    run = train(tmp_path / "run", stuck | {"guard.samples": 32})
    assert len(rows_of(run)) <= 3
    train(run, stuck | {"guard.samples": 32, "training.updates": 5, "training.patience": 0}, resume=True)
    assert len(rows_of(run)) == 5


def test_a_run_does_not_stop_in_a_dip(tmp_path, monkeypatch):
    wins = iter([0, 64, 50, 50, 50, 63])  # of 64, from update 0

    def score(*_):
        won = next(wins)
        return {"reward": [float(number < won) for number in range(64)]}

    monkeypatch.setattr(Holdout, "play", score)
    run = train(
        tmp_path / "run", {"training.updates": 20, "training.patience": 1, "guard.every": 1, "guard.samples": 64}
    )
    assert [row["guard"]["scores"]["reward"] * 64 for row in rows_of(run)] == [64, 50, 50, 50, 63]


@pytest.mark.parametrize(("rewards", "waits"), [([0, 1], 10), ([0.5, 0.5], 30)])
def test_patience_is_longer_while_memory_does_not_help(rewards, waits):
    patience = Patience(TrainingSettings(patience=10))
    patience.observe(rewards)
    patience.judge(waits - 1, [0, 1] * 50)
    assert not patience.spent
    patience.judge(waits, [0, 1] * 50)
    assert patience.spent


@pytest.mark.parametrize("error", [mage.RunError, ZeroDivisionError])
@pytest.mark.parametrize(
    "place", ["mage.training.collector.Collector.collect", "mage.training.learner.Learner.gradient"]
)
def test_any_error_saves_the_last_whole_update(tmp_path, monkeypatch, error, place):
    def fail(*_):
        raise error("the simulator went away")

    def break_after_two(row):
        if row["update"] == 2:
            monkeypatch.setattr(place, fail)

    with pytest.raises(error, match="the simulator went away"):
        train(tmp_path / "run", callback=break_after_two)
    assert (tmp_path / "run/checkpoints/update-000002/weights.safetensors").is_file()


def test_the_floor_and_the_penalty_are_in_the_units_that_training_sees():
    credit = derived(load_recipe("kuhn", {"protocol.reward_scale": 0.001}), SMALL, None).credit
    assert credit.std_floor == credit.invalid_penalty == 0.1


def for_pretrained(overrides=(), survey=SMALL, model=Pretrained(30, 576, True), recipe="kuhn"):  # noqa: B008
    return derived(load_recipe(recipe, {"model.name": "any"} | dict(overrides)), survey, model)


@pytest.mark.parametrize(
    "recipe",
    [
        for_pretrained(),
        for_pretrained({"sampling.vllm_url": "http://localhost:1/v1"}),
        for_pretrained({"actions.mode": "free", "prompts.thinking_tokens": 64}),
        for_pretrained({"player.model": "another"}),
        for_pretrained(survey=replace(SMALL, scripted_words=12)),
        for_pretrained(model=Pretrained(36, 2560, False)),
        for_pretrained(recipe="bandit"),
        for_pretrained(recipe="sokoban"),
    ],
)
def test_every_pretrained_model_learns_free_text_by_hindsight(recipe):
    assert (recipe.reflection.form, recipe.warm_start.steps) == ("free", 0)
    assert recipe.loss.hindsight and recipe.training.replays and not recipe.agent.prompts.brief
    assert recipe.memory.reflection_max_len <= 96 and recipe.training.learning_rate <= 0.0025
    assert recipe.loss.action_entropy == recipe.credit.keyword_penalty == 0


def test_a_large_model_takes_no_rate_from_a_recipe_for_the_starter():
    training = for_pretrained(model=Pretrained(36, 2560, False), recipe="bandit").training
    assert (training.optimizer, training.learning_rate) == ("adam", 0.00023)


def test_the_starter_earns_little_entropy_from_free_tokens():
    for overrides in ({"actions.mode": "free"}, {"prompts.thinking_tokens": 8}):
        assert derived(load_recipe("kuhn", overrides), SMALL, None).loss.action_entropy == 0.01


def test_naming_keywords_asks_for_their_penalty():
    assert for_pretrained({"reflection.remedy_words": ["next time"]}).credit.keyword_penalty == 100


@pytest.mark.parametrize(
    ("task", "is_open"),
    [
        *((f"open_tasks.py:{name}", True) for name in ("Florist", "Parcel", "Concierge", "Tipsters", "HelpDesk")),
        *((f"small_tasks.py:{name}", False) for name in ("Lockers", "Platform", "Barista", "Witnesses", "Passwords")),
        ("haggle.yaml", False),
    ],
)
def test_the_starter_is_taken_only_for_closed_text(task, is_open, caplog):
    def model_of(overrides):
        caplog.clear()
        with open_mixture(asked := load_recipe(str(EXAMPLES / task), overrides)) as mixture:
            return derived_recipe(mixture, asked, lambda _: None).model.name

    assert model_of({}) == (SMOLLM if is_open else "starter")
    assert (SMOLLM in caplog.text) == is_open
    assert model_of({"model.name": "starter"}) == "starter"
    assert ("cannot read those" in caplog.text) == is_open


@pytest.mark.parametrize("numbers", [0, 1000])
def test_new_numbers_make_text_open_unless_the_starter_knows_them(numbers, caplog):
    with open_mixture(asked := load_recipe("number-guessing", {"model.starter.numbers": numbers})) as mixture:
        derived_recipe(mixture, asked)
    assert ("cannot read those" in caplog.text) == (not numbers)


def test_a_starter_agent_warns_once_of_words_that_it_does_not_know(tmp_path, caplog):
    agent = mage.Agent.load(train(tmp_path / "run", {"training.updates": 0}))
    caplog.clear()
    agent.act("Which cup?", SIDES)
    agent.end_episode("It was left.", 0)
    assert not caplog.text
    for _ in range(2):
        agent.act("Which goblet?", SIDES)
    assert caplog.text.count("never trained on 'goblet'") == 1


def test_a_derived_run_serves_recipes_that_leave_its_settings_out(tmp_path):
    first = train(tmp_path / "first", {"training.updates": 1, "training.groups": 2, "guard.every": 1})
    second = train(tmp_path / "second", {"derive": False, "training.start_from": first, "training.updates": 0})
    assert settings_of(second)["reflection"]["form"] == "quote"
    (recipe := tmp_path / "cups.yaml").write_text(f"env: {{name: '{__file__}:Cups'}}")
    assert mage.evaluate(recipe, checkpoint=first, mode="regression_test")["update"] == 1
