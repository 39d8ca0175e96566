"""Reflections that quote their episode."""

from random import Random

import pytest
from support import load, plain_logprobs, tiny_model_folder
from transformers import AutoModelForCausalLM

from mage.agent.memory import BLANK, Memory, Transcript, Turn
from mage.agent.passages import passages, size_in_words
from mage.agent.policy import Kind, Prompt, Request
from mage.config.model import StarterSettings
from mage.models.local.chat import Chat
from mage.models.local.grammar import End
from mage.models.local.starter import train_tokenizer
from mage.training.quoter import Quoter

TALK = ("Nobody.", "Try the mill, says the nurse.", "Try the docks, says the judge.", "Try the mill, says the cook.")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return load(tiny_model_folder(tmp_path_factory.mktemp("model")))


def every_reply(state, ids=()):
    if isinstance(state, End):
        yield ids, state.text
    else:
        for token in state.allowed:
            yield from every_reply(state.children[token], (*ids, token))


def chat_for(texts, sentences=0):
    return Chat(train_tokenizer([f" {text}" for text in texts] * 10, StarterSettings(sentences=sentences)))


def test_an_episode_is_told_in_order_with_each_steps_reward():
    episode = Transcript((Turn('He says "No."  Go on?\nMap: A', "go\nnorth", 0.5), Turn("", "wait")), "Done!", 4e-05)
    assert passages(Memory("", ("Old note. More",)), episode, "en") == (
        *("Old note.", "More.", 'He says "No."', "Go on?", "Map: A."),
        *("I chose go north and got 0.5.", "I chose wait.", "Done!", "I scored 4e-05."),
    )
    chinese = Transcript((Turn("你先行动。你的手牌：K", "下注"),), "对手弃牌。", 1)
    assert passages(BLANK, chinese, "zh") == (
        "你先行动。",
        "你的手牌：K。",
        "我选择了下注。",
        "对手弃牌。",
        "我得了 1 分。",
    )


@pytest.mark.parametrize("sentences", [0, 100])
def test_the_replies_are_exactly_the_selections_that_fit(sentences):
    encoded = chat_for(TALK, sentences).encode(Prompt("", "", 10, passages=TALK))
    replies = list(every_reply(encoded.grammar))
    assert {text for _, text in replies} == {*TALK, *(f"Nobody. {claim}" for claim in TALK[1:])}
    assert max(len(ids) for ids, _ in replies) <= encoded.longest_reply


def test_a_cue_finds_a_passage_by_any_of_its_words():
    chat = chat_for(TALK)
    start = chat.encode(Prompt("", "", 8, passages=TALK)).grammar
    searching = start.children[chat.tokens("\n")[-1]]
    [judge] = chat.tokens(" judge")
    assert [text for _, text in every_reply(searching.children[judge])] == [TALK[2]]


def test_a_sentence_longer_than_the_cap_is_offered_in_parts():
    long = "He looks up from his paper, sighs, and says that you want the amber one."
    grammar = chat_for([long]).encode(Prompt("", "", 10, passages=(long,))).grammar
    assert "and says that you want the amber one." in {text for _, text in every_reply(grammar)}


def test_any_text_and_cap_give_a_faithful_reflection_within_the_cap(model):
    rng, words = Random(0), ["bet", "King", "été", "对手弃牌", "<|end|>", "x" * 30, "3.5", ",", "🙂"]
    for key in range(30):
        offered = tuple(" ".join(rng.choices(words, k=rng.randint(1, 12))) for _ in range(rng.randint(1, 5)))
        cap = rng.randint(1, 30)
        [reply] = model.answer([Request(Prompt("", "Go.", cap, passages=offered), key, Kind.REFLECTION)])
        source = iter("".join(offered))
        assert all(letter in source for letter in reply.text.replace(" ", ""))
        assert size_in_words(reply.text) <= cap and not reply.cut_off


def test_a_quotation_is_sampled_with_the_probabilities_of_a_plain_forward_pass(model):
    prompt = Prompt("Rules.", "Go.", 60, passages=TALK)
    replies = model.answer([Request(prompt, key, Kind.REFLECTION) for key in range(12)])
    assert len({reply.text for reply in replies}) > 1
    plain = AutoModelForCausalLM.from_pretrained(model.chat.tokenizer.name_or_path)
    for record in (reply.record for reply in replies):
        assert plain_logprobs(plain, record).tolist() == pytest.approx(record.logprobs, abs=1e-4)


def test_the_starters_recurring_sentences_are_one_token_and_any_text_survives():
    chat = chat_for(["Déjà vu (again)?", "对手弃牌。", "Pick a door."], sentences=10)
    assert [len(chat.tokens(text)) for text in (" Pick a door.", " Déjà vu (again)? Pick a door.")] == [1, 2]
    for text in (" Pick a door.frame", " Déjà vu (again)? 对手弃牌。Pick a window.\n> go"):
        assert chat.text(chat.tokens(text)) == text


def test_the_warm_start_quotes_after_empty_thinking(model):
    prompt = Prompt("Rules.", "Go.", 60, thinking_tokens=4, passages=TALK[:1])
    [reply] = Quoter(model, model).answer([Request(prompt, 0, Kind.REFLECTION)])
    assert reply.text == TALK[0]
    assert model.chat.text(reply.record.ids).split() == ["<think></think>", TALK[0]]
