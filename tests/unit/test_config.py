import codecs
import json
from typing import get_args

import pytest
from support import BLOCK

from mage.cli.catalogue import catalogue
from mage.config.base import given_values
from mage.config.files import MAX_YAML_BYTES, parse_yaml
from mage.config.layers import lookup
from mage.config.loading import amend, load_recipe, parse_overrides, shipped_recipes
from mage.config.recipe import Method
from mage.core.errors import InputError
from mage.runs.folder import config_text


@pytest.fixture
def file(tmp_path):
    def write(content, name="recipe.yaml"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def kuhn(*assignments, config=None):
    return load_recipe("kuhn", parse_overrides(assignments), config)


@pytest.mark.parametrize("name", shipped_recipes())
def test_every_shipped_recipe_loads_and_a_runs_config_gives_it_back(name, file):
    recipe = load_recipe(name)
    assert recipe.description
    assert load_recipe(file(config_text(recipe, {"torch": "2"}))) == recipe
    assert amend(recipe, {}) == recipe


def test_the_documented_block_loads_as_written(file):
    recipe = kuhn(config=file(BLOCK))
    training, memory = recipe.training, recipe.memory
    assert (training.batch_size, training.gradient_accumulation, training.mixed_precision) == (8, 3, "bf16")
    assert (memory.reflection_max_len, memory.history_window) == (512, 3)
    assert training.groups == kuhn().training.groups


def test_layers_win_in_order(file):
    file("extends: kuhn\nseed: 1\nepisodes: 4\ntraining: {updates: 5, groups: 6}", "base.yaml")
    recipe = file("extends: base.yaml\nepisodes: 7\ntraining: {updates: 8, groups: 9}")
    config = file("training.updates: 10\ntraining: {groups: 11}", "config.yaml")
    loaded = load_recipe(recipe, {"training.groups": 12}, config)
    assert (loaded.env.name, loaded.seed, loaded.episodes) == ("kuhn", 1, 7)
    assert (loaded.training.updates, loaded.training.groups) == (10, 12)


def test_a_mapping_replaces_the_mix_and_a_dotted_key_changes_one_weight(file):
    assert kuhn("population.mix={intermediate: 1}").population.mix == {"intermediate": 1}
    assert kuhn(config=file("population: {mix: {cfr: 2}}")).population.mix == {"cfr": 2}
    changed = kuhn("Population.Mix.Aggressive=1", "population.mix.cfr=4").population.mix
    assert changed == {"conservative": 3, "equilibrium": 2, "Aggressive": 1, "cfr": 4}


@pytest.mark.parametrize(
    ("key", "value", "place", "expected"),
    [
        ("population.mix.b", 5, "population.mix", {"a": 1, "b": 5}),
        ("population.mix.gpt-4.1", 5, "population.mix", {"a": 1, "b": 2, "gpt-4.1": 5}),
        ("eval.mix.B", 5, "eval.mix", {"a": 1, "B": 5}),
        ("env.kwargs.map.Size", 5, "env.kwargs", {"slippery": True, "map": {"Size": 5}}),
        ("population.opponents.gpt-4.1.model", "m", "population.opponents", {"gpt-4.1": {"model": "m"}}),
        ("population.opponents.my.bot.type", "t", "population.opponents", {"my.bot": {"type": "t"}}),
        ("population.opponents.v1.5.table.jack", 1, "population.opponents", {"v1.5": {"table": {"jack": 1}}}),
    ],
)
def test_a_dotted_key_means_the_same_wherever_it_is_written(key, value, place, expected, file):
    base = file("env: {name: x, kwargs: {slippery: true}}\npopulation: {mix: {a: 1, b: 2}}", "base.yaml")
    section, _, rest = key.partition(".")
    filed = [load_recipe(base, config=file(text)) for text in (f"{key}: {value}", f"{section}: {{{rest}: {value}}}")]
    for recipe in (load_recipe(base, {key: value}), *filed):
        assert lookup(given_values(recipe), place) == expected


@pytest.mark.parametrize("written", ["1e-4", "1E3", "1.5e3", "-2.e+2", "-.5", "+.5e1", "1_000", "+7", "0.25"])
def test_a_number_is_a_number_where_no_type_says_so(written, file):
    recipe = kuhn(f"env.kwargs.rates=[{written}]", f"env.label='{written}'", config=file(f"env.rate: {written}"))
    for each in (recipe, load_recipe(file(config_text(recipe, {})))):
        options = each.env.model_extra
        assert options == {"rate": float(written), "kwargs": {"rates": [float(written)]}, "label": written}


def test_a_repeated_assignment_counts_where_it_comes_last():
    assert kuhn("training.updates=1", "training={updates: 2}", "training.updates=3").training.updates == 3


def test_another_environment_drops_the_first_ones_options_and_opponents():
    assert kuhn("env.name=sokoban").population.mix is None
    assert load_recipe("sokoban", {"env.name": "kuhn"}).env.model_extra == {}
    assert kuhn("env.name=Kuhn").population.mix == kuhn().population.mix


def test_a_method_is_a_preset_under_the_keys_beside_it():
    literal = kuhn("method=literal").credit
    assert (literal.cancel_settled, literal.normalize, literal.rule) == (False, "opponent", "none")
    assert kuhn("credit.rule=anchor", "method=literal").credit.rule == "anchor"
    assert kuhn("method=amem").training.updates == 0
    assert all(kuhn(f"method={method}").method == method for method in get_args(Method))
    assert list(catalogue()["Method"]) == list(get_args(Method))


def test_a_later_method_undoes_an_earlier_one(file):
    assert load_recipe(file("extends: kuhn\nmethod: react"), {"method": "mage"}) == kuhn()


def test_classes_are_found_beside_the_recipe(file):
    mine = file("", "mine.py")
    recipe = load_recipe(file("env: {name: 'mine.py:Env'}\npopulation.opponents.bot.player: mine.py:Bot"))
    assert (recipe.env.name, recipe.population.opponents["bot"].player) == (f"{mine}:Env", f"{mine}:Bot")


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + BLOCK.encode(),
        BLOCK.encode("utf-16"),
        BLOCK.encode("utf-16-le"),
        BLOCK.replace("\n", "\r\n"),
        BLOCK.replace("\n", "  # 注释\n\n"),
        BLOCK.upper(),
        BLOCK.replace(" ", "\xa0"),
        json.dumps(parse_yaml(BLOCK, "block"), indent="\t"),
        "---\n" + BLOCK.replace("512", '"512"').replace(" 8", " 8.0") + "loss:\n",
    ],
)
def test_a_file_as_people_save_it(saved, file):
    assert kuhn(config=file(saved, "saved.yaml")) == kuhn(config=file(BLOCK))


def test_a_text_may_be_empty_or_hold_an_emoji(file):
    assert load_recipe(file("extends: ' kuhn '\ndescription:")).description == ""
    assert kuhn(config=file(json.dumps({"description": "a\xa0🃏"}))).description == "a\xa0🃏"


def test_values_are_read_as_typed():
    recipe = kuhn("training.learning_rate=1e-4", "seed=010", "memory.mode=None", "memory.history_window=null")
    assert (recipe.training.learning_rate, recipe.seed) == (1e-4, 10)
    assert (recipe.memory.mode, recipe.memory.history_window) == ("none", None)
    texts = ["026841357", "-010", "3:5:2", "1:30.5", "2025-01-02", "12e456"]
    assert parse_yaml(f"[{', '.join(texts)}]", "x") == texts
    assert kuhn("eval.samples=1e3").eval.samples == 1000


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("training.udpates=3", "Unknown key 'training.udpates'. Did you mean 'training.updates'"),
        ("trainig.updates=3", "Unknown key 'trainig'. Did you mean 'training'"),
        ("history_window=3", "Did you mean 'memory.history_window'"),
        ("population.evolution.siez=3", "Did you mean 'population.evolution.size'"),
        ("memory.mode=reflexions", "'memory.mode'.*Did you mean 'reflections'"),
        ("method=magee", "Did you mean 'mage'"),
        ("episodes=0", "Bad value 0 for 'episodes'"),
        ("episodes=yes", "'episodes': expected a number"),
        ("episodes=2.5", "'episodes'"),
        ("training.learning_rate=0,002", "'training.learning_rate'"),
        ("training.learning_rate=.nan", "finite"),
        ("training=3", "'training': expected a mapping"),
        ("population.mix=3:5:2", "'population.mix'"),
        ("population.mix={cfr:1}", "space after the colon"),
        ("population.mix={cfr: -1}", "'population.mix.cfr'"),
        ("population.mix={cfr: 1", "The value of population.mix.*not valid YAML"),
        ("eval.switch_at=4", "past the last episode, 3"),
        ("population.opponents.x={player: 'a.py:A', model: b}", "population.opponents.x: give only one"),
        ("updates", "Expected KEY=VALUE"),
        ("a." * 50 + "b=1", "nested more than"),
    ],
)
def test_a_bad_assignment_is_named(assignment, message):
    with pytest.raises(InputError, match=message):
        kuhn(assignment)


ALIAS_BOMB = "a0: &a0 [x, x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(15))
MERGE_BOMB = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n}, ' * 9}]}}\n" for n in range(15))
BAD_FILES = {
    "repeat": ("seed: 1\nSeed: 2", "line 2.*given twice"),
    "tab": ("training:\n\tupdates: 3", "line 2.*spaces in place of tabs"),
    "list": ("- kuhn", "not a list"),
    "unknown key": ("extends: kuhn\nsed: 1", "Did you mean 'seed'"),
    "no environment": ("seed: 1", "'env' is required"),
    "latin-1": ("seed: 1\ndescription: café".encode("latin-1"), "line 2: this is not UTF-8"),
    "binary": (b"PK\x03\x04\x14\0\0\0", "not a text file"),
    "python tag": ("seed: !!python/name:os.getcwd", "line 1"),
    "wrong tag": ("seed: !!bool perhaps", "not valid YAML"),
    "empty integer": ("seed: !!int ''", "not valid YAML"),
    "circle": ("extends: recipe.yaml", "circle"),
    "too large": ("#" * (MAX_YAML_BYTES + 1), "larger than the limit"),
    "too deep": ("seed: " + "[" * 100_000, "nested more than"),
    "alias bomb": (ALIAS_BOMB, "aliases are expanded"),
    "merge bomb": (MERGE_BOMB, "aliases are expanded"),
    "text bomb": (f"a: &a {'x' * 10_000}\nb: [{'*a, ' * 1000}]", "aliases are expanded"),
    "alias of itself": ("a: &a [*a]", "aliases are expanded"),
}


@pytest.mark.parametrize(("content", "message"), BAD_FILES.values(), ids=BAD_FILES)
def test_a_bad_file_is_named(content, message, file):
    with pytest.raises(InputError, match=f"recipe.yaml.*{message}"):
        load_recipe(file(content))


def test_a_merged_key_may_be_overridden_at_any_depth():
    text = "a: &a {x: 1}\nb: {c: &c {<<: *a, x: 2}}\nd: {<<: *c}"
    assert parse_yaml(text, "text") == {"a": {"x": 1}, "b": {"c": {"x": 2}}, "d": {"x": 2}}


def test_a_missing_recipe_is_named(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'kuhn'"):
        load_recipe("khun")
    with pytest.raises(InputError, match=r"no recipe file .*gone\.yaml"):
        load_recipe(tmp_path / "gone.yaml")
    with pytest.raises(InputError, match="Cannot read"):
        kuhn(config=tmp_path)


def test_one_weight_of_the_test_mix_keeps_the_others():
    mix = load_recipe("kuhn", {"eval.mix.aggressive": 1}).eval.mix
    assert mix == {"conservative": 3, "aggressive": 1, "equilibrium": 2}


@pytest.mark.parametrize("method", get_args(Method))
def test_a_resolved_recipe_sheds_its_method_for_another(method):
    resolved = load_recipe("kuhn", {"method": method, "seed": 3})
    changed, plain = amend(resolved, {"method": "mage"}), load_recipe("kuhn")
    assert (changed.seed, changed.memory, changed.credit.reward) == (3, plain.memory, "differential")
    assert changed.training.updates > 0


@pytest.mark.parametrize("method", get_args(Method))
def test_every_method_applies_to_a_recipe_with_a_playbook(method):
    memory = load_recipe("kuhn-playbook", {"method": method}).memory
    assert (memory.rule == "playbook") == (memory.reflects and method != "amem")


def test_sharding_names_every_setting_that_it_cannot_take():
    obstacles = {
        "training.freeze_writer": True,
        "training.optimizer": "muon",
        "model.starter.numbers": 9,
        "model.finetune": "qlora",
    }
    with pytest.raises(InputError, match=".*".join(obstacles)):
        load_recipe("kuhn", obstacles | {"training.sharding": "fsdp", "model.name": "some/model"})
