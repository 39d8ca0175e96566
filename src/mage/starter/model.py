"""A small stock Llama that knows no language."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from transformers import LlamaConfig

from mage.config.model import ModelSettings, StarterSettings
from mage.models.local.loading import random_model, stored_parts
from mage.models.local.model import LocalModel
from mage.starter.first_weights import initialise
from mage.starter.numbers import hold_numbers, place_numbers
from mage.starter.tokenizer import ends_tokens_with_lines, train_tokenizer


def _has_induction(settings: StarterSettings) -> bool:
    """The circuit takes two layers, and half of the heads."""
    return settings.layers > 1 and settings.width % (2 * settings.head_width) == 0


def starter_config(settings: StarterSettings, vocabulary: int) -> Any:
    return LlamaConfig(
        vocab_size=vocabulary,
        hidden_size=settings.width,
        intermediate_size=2 * settings.width,
        num_hidden_layers=settings.layers,
        num_attention_heads=settings.width // settings.head_width,
        max_position_embeddings=8192,
        initializer_range=settings.weight_scale * settings.width**-0.5,
        attention_bias=_has_induction(settings),
        # A high base leaves half of a head's channels almost unturned, so that it can match tokens at any distance.
        rope_parameters={"rope_type": "default", "rope_theta": 1e6 if _has_induction(settings) else 1e4},
        bos_token_id=None,
        eos_token_id=0,
    )


def _starter(
    config: Any, tokenizer: Any, settings: ModelSettings, precision: str, seed: int, is_new: bool
) -> LocalModel:
    highest = settings.starter.numbers

    def prepare(causal_lm: Any) -> None:
        if is_new and _has_induction(settings.starter):
            initialise(causal_lm, tokenizer)
        if highest:
            place_numbers(causal_lm, tokenizer, highest)
            hold_numbers(causal_lm, tokenizer, highest)

    return random_model(config, tokenizer, settings, precision, seed, ends_tokens_with_lines(tokenizer), prepare)


def new_starter(texts: Iterable[str], settings: ModelSettings, precision: str = "fp32", seed: int = 0) -> LocalModel:
    tokenizer = train_tokenizer(texts, settings.starter)
    return _starter(starter_config(settings.starter, len(tokenizer)), tokenizer, settings, precision, seed, is_new=True)


def blank_starter(folder: Path, settings: ModelSettings, precision: str = "fp32", seed: int = 0) -> LocalModel:
    """With a checkpoint's shape and tokenizer, ready for its weights."""
    return _starter(*stored_parts(folder), settings, precision, seed, is_new=False)
