"""WebShop on the official 1,000 products, against outputs recorded from upstream's code."""

import json
import os
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest

pytest.importorskip("rapidfuzz", reason="needs the webshop extra")
pytest.importorskip("Stemmer", reason="needs the webshop extra")

from mage.envs.builtin.webshop import WebShop
from mage.envs.builtin.webshop.goals import Goal
from mage.envs.builtin.webshop.options import WebShopOptions
from mage.envs.builtin.webshop.score import COLOURS, reachable, score
from mage.envs.builtin.webshop.words import terms
from mage.envs.protocol import Ending, Task

DATA = Path(os.environ.get("MAGE_TEST_DATA", "missing"), "webshop")
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="needs WebShop's files in $MAGE_TEST_DATA/webshop")


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def shop():
    return WebShop(WebShopOptions(data=str(DATA)))


def rows(name):
    return [json.loads(line) for line in (DATA / name).read_bytes().splitlines()]


def asins(shop, *splits):
    return [shop.goals[name].product.asin for split in splits for name in shop.items(split)]


def play(shop, name, choose):
    episode = shop.start(Task(item=name), 0)
    for _ in range(shop.max_turns):
        step = episode.step(choose(episode))
        assert step.valid
        if step.ending:
            break
    return step.ending == Ending.WIN, episode.reflect()


def test_goal_counts(shop):
    assert (len(shop.products), len(shop.goals)) == (1000, 6910)
    assert sum(not reachable(goal) for goal in shop.goals.values()) == 458
    assert list(COLOURS) == json.loads((DATA / "colours.json").read_bytes())


@pytest.mark.parametrize(("tagged", "equal"), [(True, 1712), (False, 1686)])
def test_scores_equal_the_official_ones(shop, tagged, equal):
    products = {asin: p if tagged else replace(p, nouns=None) for asin, p in shop.products.items()}
    pairs = []
    for row in rows("reward_oracle.jsonl"):
        wanted, options = row["goal"], row["goal"]["goal_options"]
        options = list(options.items()) if isinstance(options, dict) else options
        goal = Goal("", products[wanted["asin"]], "", wanted["attributes"], options, wanted["price_upper"])
        bought = replace(products[row["asin"]], price=row["price"])
        pairs.append((score(goal, bought, row["options"].values()), row["reward"]))
    assert len(pairs) == 1712
    assert sum(ours == pytest.approx(theirs) for ours, theirs in pairs) >= equal
    assert all((ours == 1) == (theirs == 1) for ours, theirs in pairs)


def test_search_agrees_with_lucene(shop):
    oracle = rows("search_oracle.jsonl")
    assert [terms(row["query"]) for row in oracle] == [row["tokens"] for row in oracle]
    pages = [(shop.index.search(row["query"])[:10], [asin for asin, _ in row["hits"][:10]]) for row in oracle]
    assert sum(ours[:1] == theirs[:1] for ours, theirs in pages) == len(pages) == 306
    assert sum(ours == theirs for ours, theirs in pages) >= 296


def test_the_default_split_is_fixed_and_shares_no_product(shop):
    sets = [asins(shop, split) for split in ("train", "validation", "test")]
    assert [(len(goals), len(set(goals))) for goals in sets] == [(4464, 290), (970, 42), (1476, 83)]
    assert len(set().union(*sets)) == 415
    assert len(set(sets[2][:83])) == 83
    assert shop.data_version.endswith("sha256 e0afbf21146e")


def test_the_official_split_shares_products():
    shop = WebShop(WebShopOptions(data=str(DATA), split="official"))
    trained = set(asins(shop, "train"))
    assert (len(shop.items("test")), sum(asin in trained for asin in asins(shop, "test"))) == (500, 493)


def test_human_goals():
    shop = WebShop(WebShopOptions(data=str(DATA), goals="human"))
    assert len(shop.goals) == 13
    assert shop.goals["B09R4RJSFP-1"].text.startswith("i need a 120 ml hair mask treatment, and price lower")
    assert play(shop, "B09R4RJSFP-1", lambda episode: episode.expert())[0]


def test_the_expert_wins_every_reachable_test_goal(shop):
    won = [name for name in shop.items("test") if play(shop, name, lambda episode: episode.expert())[0]]
    assert won == [name for name in shop.items("test") if reachable(shop.goals[name])]
    assert len(won) == 1451


@pytest.mark.parametrize(
    ("pages", "wins"),
    [
        ({}, [100, 122, 131, 140, 144]),
        ({"pages": "compact", "results_per_page": 5, "option_values": 1, "max_turns": 8}, [108, 130, 138, 154, 167]),
        ({"pages": "checked", "results_per_page": 25}, [108, 131, 138, 141, 142]),
    ],
)
def test_the_demonstrator_is_as_competent_as_documented(pages, wins):
    shop = WebShop(WebShopOptions(data=str(DATA), goals_per_product=4, **pages))
    rng, counts = Random(0), [0] * 5
    for name in shop.items("test"):
        memory = []
        for number in range(5):
            won, reflection = play(shop, name, lambda episode, m=memory: episode.demonstrate(m, rng))
            counts[number] += won
            memory.append(reflection)
    assert (len(shop.items("test")), counts) == (193, wins)


def test_buying_each_result_that_fits_in_turn_wins_as_documented():
    shop = WebShop(WebShopOptions(data=str(DATA), goals_per_product=4, pages="checked", results_per_page=25))
    counts = [0] * 5
    for name in shop.items("test"):
        rank = 1
        for number in range(5):
            episode = shop.start(Task(item=name), 0)
            episode.step("click[search goal]")
            step = episode.step(f"click[{min(rank, 25)}]")
            for _ in range(shop.max_turns - 2):
                passes = "differs" in step.observation and "click[next result]" in step.actions
                choices = (action for action in step.actions if "option" in action)
                step = episode.step("click[next result]" if passes else next(choices, "click[buy now]"))
                rank += passes or step.ending == Ending.LOSS
                if step.ending:
                    break
            counts[number] += step.ending == Ending.WIN
    assert counts == [154, 168, 177, 178, 178]
