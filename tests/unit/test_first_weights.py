"""What the starter model can do before any training."""

from itertools import product
from random import Random

import pytest
import torch
from transformers import AutoModelForCausalLM

from mage.config.model import ModelSettings
from mage.starter.model import new_starter

SENTENCES = [f"Door {door} paid {pay}." for door, pay in product("ABCDEF", range(6))]


def starter(seed=0, **shape):
    settings = ModelSettings(starter={"sentences": 128, **shape})
    return new_starter([f"Go. {sentence}\n{sentence}" for sentence in SENTENCES] * 8, settings, seed=seed)


def test_sentences_are_alike_as_their_words_are():
    model = starter()

    def embedding(text):
        [token] = model.chat.tokens(text)
        return model.network.causal_lm.get_input_embeddings().weight[token]

    def likeness(pairs):
        return torch.stack([torch.cosine_similarity(embedding(a), embedding(b), dim=0) for a, b in pairs]).mean()

    assert torch.equal(embedding(" Door A paid 1."), embedding("\nDoor A paid 1."))
    same_door = likeness((f" Door {door} paid 1.", f" Door {door} paid 2.") for door in "ABCDEF")
    neither = likeness((f" Door {a} paid 1.", f" Door {b} paid 2.") for a, b in zip("ABCDEF", "BCDEFA", strict=True))
    assert same_door > neither + 0.15


@pytest.mark.parametrize("head_width", [16, 32])
@pytest.mark.parametrize("seed", range(3))
def test_it_attends_to_what_followed_the_present_token_before(seed, head_width):
    own = starter(seed, head_width=head_width).network.causal_lm
    plain = AutoModelForCausalLM.from_config(own.config, attn_implementation="eager")
    plain.load_state_dict(own.state_dict())
    tokens = Random(seed).sample(range(40, 120), 30)
    first, second = plain(torch.tensor([tokens * 2]), output_attentions=True).attentions
    wired = slice(32 // head_width)
    assert first[0, wired].argmax(-1)[:, 1:].eq(torch.arange(59)).float().mean() > 0.95
    assert second[0, wired].mean(0).argmax(-1)[30:].eq(torch.arange(1, 31)).float().mean() > 0.6
