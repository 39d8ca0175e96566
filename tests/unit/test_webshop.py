"""WebShop on a three-product catalogue worked by hand, and on the generated one."""

import json
import logging
from random import Random

import pytest

pytest.importorskip("rapidfuzz", reason="needs the webshop extra")
pytest.importorskip("Stemmer", reason="needs the webshop extra")

from mage.core.errors import InputError
from mage.envs.builtin.webshop import WebShop, environment, search
from mage.envs.builtin.webshop.options import WebShopOptions
from mage.envs.builtin.webshop.prices import read_price
from mage.envs.protocol import Ending, Task

MUG = {
    "asin": "A1",
    "name": "Tall Mug",
    "full_description": "Holds tea.",
    "small_description": ["Oven safe", "Glazed"],
    "pricing": "$985.50",
    "category": "garden",
    "query": "mugs",
    "customization_options": {"Size": [{"value": "S/M"}], "Color": [{"value": "Red"}, {"value": "Blue"}]},
}
CUP = {"asin": "A2", "name": "Mug Cup", "small_description": "Plain", "pricing": "", "query": "mugs"}
RUG = {"asin": "A3", "name": "Rug", "pricing": "$1,000.00 - $1,200.00", "customization_options": {"x": None}}
SKIPPED = [{**CUP, "asin": "nan"}, {**CUP, "asin": "ELEVENCHARS"}, {**CUP, "name": "Repeat"}]
NOTES = {
    "A1": {"instruction": "Find me oven safe mugs", "instruction_attributes": ["oven safe"]},
    "A2": {"instruction": "Find me plain mugs", "instruction_attributes": ["plain"]},
}
GOAL = "Find me oven safe mugs with color: red, and size: s | m"
HEADER = f"Instruction: [SEP] {GOAL} [SEP] Back to Search [SEP] "


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def data(tmp_path):
    (folder := tmp_path / "data").mkdir()
    (folder / "items_shuffle.json").write_text(json.dumps([MUG, CUP, RUG, *SKIPPED]))
    (folder / "items_ins_v2.json").write_text(json.dumps(NOTES))
    return folder


def open_shop(data, **options):
    return WebShop(WebShopOptions(data=str(data), **options))


def visit(data, *actions, **options):
    episode = open_shop(data, **options).start(Task(item="A1-1"), 0)
    return episode, [episode.opening, *map(episode.step, actions)]


def test_products_and_goals(data):
    shop = open_shop(data)
    assert [product.title for product in shop.products.values()] == ["Tall Mug", "Mug Cup", "Rug"]
    assert shop.products["A2"].price == 100 and 1000 < shop.products["A3"].price < 1200
    assert shop.items(None) == ["A1-1", "A1-2", "A2-1"]
    assert shop.goals["A1-1"].text == GOAL
    assert shop.goals["A2-1"].price_cap in (120, 130, 140)
    assert shop.category(Task(item="A1-1")) == "garden"


def test_official_pages(data):
    actions = ["SEARCH[Tall mugs]", "Click[a1]", "click[Features]", "click[< Prev]", "click[buy now]"]
    item = "< Prev|size|s / m|color|red|blue|Tall Mug|Price: $985.5|Rating: N.A.|Description|Features|Reviews"
    pages = [
        "Page 1 (Total results: 2)|Next >|A1|Tall Mug|$985.5|A2|Mug Cup|$100.0",
        f"{item}|Buy Now",
        "< Prev|Oven safe|Glazed",
        f"{item}|Buy Now",
    ]
    assert [step.observation for step in visit(data, *actions)[1]] == [
        f"WebShop [SEP] Instruction: [SEP] {GOAL} [SEP] Search",
        *(HEADER + page.replace("|", " [SEP] ").replace("/", "|") for page in pages),
        "Purchased [SEP] A1 [SEP] Options [SEP] none [SEP] Score: 0.50",
    ]


@pytest.mark.parametrize(
    ("detour", "reward"),
    [
        ([], 1),
        (["click[description]", "click[< prev]"], 1),
        (["click[blue]"], 3 / 4),
        (["click[< prev]", "click[a1]"], 2 / 4),
        (["search[mug]", "click[a1]"], 2 / 4),
        (["search[mug]", "click[a2]"], 1 / 4),
        (["search[rug]", "click[a3]"], 0),
    ],
)
def test_what_a_purchase_pays(data, detour, reward):
    actions = ["search[mug]", "click[a1]", "click[red]", "click[s | m]", *detour, "click[buy now]"]
    last = visit(data, *actions)[1][-1]
    assert (last.reward, last.ending) == (reward, Ending.WIN if reward == 1 else Ending.LOSS)
    assert visit(data, *actions, reward="success")[1][-1].reward == (reward == 1)


def test_compact_pages_and_statistics(data):
    actions = ["click[search goal]", "click[1]", "click[option 2]", "click[option 1]", "click[buy now]"]
    episode, steps = visit(data, *actions, pages="compact", text_words=1, option_values=1)
    assert [step.observation for step in steps] == [
        GOAL,
        "Page 1\n1. Tall\n2. Mug",
        "option 1. size: s | m\noption 2. color: red\nPrice: $985.5",
        "option 1. size: s | m\nPrice: $985.5",
        "Price: $985.5",
        "Bought result 1\nScore: 1.00",
    ]
    assert episode.statistics() == {"exploratory_share": 0.4, "bought": 1, "score": 1, "unreachable_goal": 0}
    assert episode.reflect() == "I won because result 1 matched, so I should click[1]."


@pytest.mark.parametrize("action", ["", "buy", "search[]", "search[ ]", "click[a1]", "click[buy now]"])
def test_an_illegal_action_changes_nothing(data, action):
    _, (opening, step) = visit(data, action)
    assert not step.valid and step.observation == opening.observation and step.reward == 0


def test_the_demonstrator_avoids_what_failed_and_repeats_what_won(data):
    episode, _ = visit(data, "search[tall mug]")
    failed = "I lost because result 1 fell short, so I should click[2]."
    assert {episode.demonstrate([failed], Random(seed)) for seed in range(20)} == {"click[a2]"}
    assert episode.demonstrate(["I won because result 2 matched"], Random(0)) == "click[a2]"


def test_the_demonstrator_turns_the_page_once_all_of_it_has_failed(data):
    episode, _ = visit(data, "search[tall mug]", results_per_page=1)
    assert episode.demonstrate(["I lost because result 1 fell short"], Random(0)) == "click[next >]"
    for action in ("click[next >]", "click[a2]", "click[buy now]"):
        episode.step(action)
    assert episode.reflect() == "I lost because result 2 fell short, so I should try another."


def test_bm25_order_ties_and_lengths():
    index = search.Index({"b": "mug", "a": "mug", "c": "mug mug", "d": "mug rug tea", "e": "rug"})
    assert index.search("mugs") == ["c", "a", "b", "d"]
    assert index.search("the zzz") == search.Index({"a": ""}).search("a") == []
    assert [search.stored_length(n) for n in (0, 23, 39, 41, 100)] == [0, 23, 39, 40, 96]


def test_the_cache_is_used_and_is_keyed_by_the_data(data, cache, monkeypatch):
    data.chmod(0o555)
    open_shop(data)
    assert sorted(path.name for path in data.iterdir()) == ["items_ins_v2.json", "items_shuffle.json"]
    assert search.Index({"A1": "other"}).search("other") == ["A1"]
    assert len(list((cache / "mage").iterdir())) == 2
    monkeypatch.delattr(search, "_build")
    assert open_shop(data).index.search("rug") == ["A3"]


def test_a_damaged_or_unwritable_cache_changes_nothing(data, cache, monkeypatch):
    open_shop(data)
    (file,) = (cache / "mage").iterdir()
    whole = file.read_bytes()
    for damaged in (b"", b"junk", whole[:-40], whole.replace(b"rug", b"bug")):
        file.write_bytes(damaged)
        assert open_shop(data).index.search("rug") == ["A3"]
    monkeypatch.setenv("XDG_CACHE_HOME", str(file))
    assert open_shop(data).index.search("rug") == ["A3"]


def test_sets_and_hash_ignore_file_order_and_how_files_were_saved(data):
    before = open_shop(data)
    (data / "items_shuffle.json").unlink()
    resaved = json.dumps([RUG, CUP, MUG], indent=1).replace("\n", "\r\n")
    (data / "Items_Shuffle.JSON").write_bytes(resaved.encode("utf-8-sig"))
    after = open_shop(data)
    assert (after.data_version, after.items("test")) == (before.data_version, before.items("test"))
    (data / "Items_Shuffle.JSON").write_text(json.dumps([RUG, CUP, {**MUG, "pricing": "$5"}]))
    assert open_shop(data).data_version != before.data_version


@pytest.mark.parametrize(
    ("spellings", "ends"),
    [
        (["$12.50", "12.50", "$12,50", "12,5 $", "USD 12.50", "US $12.50", "＄12.50", "Now $12.50!", 12.5], [12.5]),
        (["$1,299", "1,299.00", "$1.299,00", "1\xa0299,00", "$1'299", "1299 dollars"], [1299]),
        (["$.99", "0,99"], [0.99]),
        (["$5 - $7.50", "5–7.50", "$5 to 7,50", "$5.00$7.50"], [5, 7.5]),
        (["", " ", None], [100]),
    ],
)
def test_a_price_in_any_usual_spelling(spellings, ends):
    assert [read_price(spelling) for spelling in spellings] == [ends] * len(spellings)


@pytest.mark.parametrize("pricing", ["Call us", "$1.299", "12 €", "$1,2,3", "-$5", -5])
def test_a_price_that_is_unclear_is_named_and_never_replaced(data, pricing, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("mage"), "propagate", True)
    (data / "items_shuffle.json").write_text(json.dumps([MUG, {**CUP, "pricing": pricing}]))
    assert list(open_shop(data).products) == ["A1"]
    assert str(pricing) in caplog.text and "'A2'" in caplog.text


def test_ids_and_keys_are_matched_in_any_case_and_strays_are_named(data, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("mage"), "propagate", True)
    before = open_shop(data)
    mug = {key.title(): value for key, value in MUG.items()} | {"Pricing": 985.5, "Product_Category": None}
    mug["Category"], note = " Garden", NOTES["A1"] | {"instruction_attributes": ["Oven\xa0Safe "]}
    (data / "items_shuffle.json").write_text(json.dumps([mug, CUP, RUG]))
    (data / "items_ins_v2.json").write_text(json.dumps({"a1": note, " A2": NOTES["A2"], "Z9": {}}))
    after = open_shop(data)
    assert (after.data_version, after.goals) == (before.data_version, before.goals)
    assert "'ELEVENCHARS'" in caplog.text and "'Z9'" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[\n{"asin": ', r"items_shuffle\.json.*line 2.*princeton-nlp"),
        ('[{"asin": "A1"}]', r"items_shuffle\.json\[0\]\['name'\]: Field required"),
        ("[" * 100_000, "recursion limit"),
        ("[]", "no product .* has a synthetic goal"),
    ],
    ids=["cut", "field", "deep", "empty"],
)
def test_a_malformed_file_is_named(data, content, message):
    (data / "items_shuffle.json").write_text(content)
    with pytest.raises(InputError, match=message):
        open_shop(data)


def test_what_is_missing_is_named(data, monkeypatch):
    with pytest.raises(InputError, match=r"nowhere.*princeton-nlp"):
        open_shop(data / "nowhere")
    with pytest.raises(InputError, match=r"no items_human_ins\.json"):
        open_shop(data, goals="human")
    with pytest.raises(InputError, match=r"Did you mean 'items_shuffle\.json'"):
        open_shop(data, catalogue="item_shuffle.json")
    with pytest.raises(InputError, match="leaves no train goals"):
        open_shop(data, split="official").items("train")
    monkeypatch.setattr(environment, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install '\.\[webshop\]'"):
        WebShop()


@pytest.mark.parametrize("options", [{}, {"pages": "compact", "results_per_page": 2, "option_values": 1}])
def test_listed_actions_are_legal_and_the_expert_recovers_from_any_of_them(options):
    shop, rng = WebShop(WebShopOptions(**options)), Random(0)
    assert "generated" in shop.data_version
    for name in shop.items("test"):
        episode = shop.start(Task(item=name), 0)
        step = episode.opening
        for _ in range(rng.randrange(8)):
            action = rng.choice([action for action in step.actions if action != "click[buy now]"])
            step = episode.step(action.replace("...", rng.choice(["tea", "shirt", "zzz"])))
            assert step.valid
        for _ in range(30):
            if (step := episode.step(episode.expert())).ending:
                break
        assert step.ending == Ending.WIN and step.reward == 1


def test_checked_pages_tell_which_result_has_what_is_asked_for(data):
    actions = ["click[search goal]", "click[1]", "click[next result]", "click[< prev]", "click[1]"]
    _, steps = visit(data, *actions, "click[option 1]", "click[option 2]", "click[buy now]", pages="checked")
    first = "Result 1 fits.\noption 1\noption 2"
    assert [step.observation for step in steps] == [
        *(GOAL, "Page 1", first, "Result 2 differs.", "Page 1", first),
        *("Result 1 fits.\noption 2", "Result 1 fits.", "Result 1 matched."),
    ]
    assert steps[-1].reward == 1 and "click[next result]" not in steps[3].actions


def test_checked_pages_hold_a_result_to_the_price_in_the_goal(data):
    episode = open_shop(data, pages="checked").start(Task(item="A2-1"), 0)
    actions = ["search[tall mug]", "click[1]", "click[next result]"]
    pages = [episode.step(action).observation.partition("\n")[0] for action in actions]
    assert pages == ["Page 1", "Result 1 differs.", "Result 2 fits."]  # at $985.50, and at $100


def test_checked_pages_do_not_take_a_value_for_the_start_of_a_longer_one(data):
    shorter = {**MUG, "asin": "A4", "customization_options": {"Size": [{"value": "S"}], "Color": [{"value": "Red"}]}}
    (data / "items_shuffle.json").write_text(json.dumps([MUG, shorter]))
    _, steps = visit(data, "click[search goal]", "click[1]", "click[next result]", pages="checked")
    assert sorted(step.observation.split()[2] for step in steps[2:]) == ["differs.", "fits."]
