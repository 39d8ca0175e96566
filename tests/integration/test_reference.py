"""The reference pages keep up with the code."""

import re
import runpy
from dataclasses import fields
from pathlib import Path

import pytest
from support import TINY

import mage
from mage.config import files
from mage.config.base import dotted_keys
from mage.config.loading import load_recipe
from mage.config.recipe import Recipe
from mage.evaluation.guard import Fall
from mage.runs.folder import METRICS, REPORT, RunFolder

ROOT = Path(__file__).parents[2]
CONFIGURATION = (ROOT / "docs/configuration.md").read_text("utf-8")
NAMED_BY_THE_RUN = {"reward_by_opponent", "fitness", "params", "strategy", "statistics", "samples", "episode"}
GROUPED_BY_NAME = {"by_opponent", "by_seat", "controls", "gain_over", "total_by_opponent"}


def test_the_configuration_page_is_current():
    page = runpy.run_path(str(ROOT / "scripts/config_reference.py"))["current_page"]()
    assert page == CONFIGURATION, "Run: python scripts/config_reference.py"


def test_the_configuration_page_has_every_key():
    assert [key for key in dotted_keys(Recipe) if f"`{key}`" not in CONFIGURATION] == []
    assert "| `credit.traj_gamma` | number ≥ 0 and ≤ 1 | `0.6` |" in CONFIGURATION
    assert "| `env.boxes` |" in CONFIGURATION


def test_the_stated_limits_and_the_example_hold(tmp_path):
    for limit in (f"{files.MAX_YAML_BYTES // 1024} KiB", files.MAX_DEPTH, f"{files.MAX_VALUES:,}"):
        assert f"| {limit} |" in CONFIGURATION
    (tmp_path / "example.yaml").write_text(re.search(r"```yaml\n(.*?)```", CONFIGURATION, re.DOTALL)[1])
    recipe = load_recipe(tmp_path / "example.yaml")
    assert (recipe.env.name, recipe.credit.reward) == ("kuhn", "cumulative")
    assert list(recipe.population.mix) == ["conservative", "aggressive", "intermediate"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    extras = {"guard.every": 1, "guard.samples": 4, "population.evolution": {"enabled": True, "every": 1}}
    return RunFolder(mage.train("kuhn", TINY | extras, out=tmp_path_factory.mktemp("run")))


def keys(value, parent=""):
    if isinstance(value, list):
        return set().union(*map(keys, value))
    if not isinstance(value, dict) or parent in NAMED_BY_THE_RUN:
        return set()
    own = set() if parent in GROUPED_BY_NAME else set(value)
    return own.union(*(keys(inner, key) for key, inner in value.items()))


def explained(start, end):
    page = (ROOT / "docs/metrics.md").read_text("utf-8")
    return set(re.findall(r"`([\w ]+)`", page[page.index(f"## {start}") : page.index(f"## {end}")]))


def test_every_logged_key_is_explained(run):
    logged = keys(list(run.rows(METRICS))) | {field.name for field in fields(Fall)}
    assert logged >= {"best_update", "founders", "newcomers"}
    assert logged - explained("A row of", "`mage eval") == set()


def test_every_key_of_an_evaluation_is_explained(run):
    controlled = mage.evaluate(checkpoint=run.path, control="swapped")
    regression = mage.evaluate(checkpoint=run.path, mode="regression_test")
    printed = keys(controlled) | set(regression) | keys(run.results())
    assert printed >= {"memory_gain", "pass_at_k", "regression", "gain_over"}
    assert printed - explained("`mage eval", "TensorBoard") == set()


def test_a_real_run_ends_with_its_report(run):
    page = (run.path / REPORT).read_text("utf-8")
    for heading in ("Test reward in each episode", "What it does", "Population", "Forgetting guard"):
        assert heading in page
