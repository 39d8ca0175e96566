"""Sentence embeddings for retrieval: an encoder's mean hidden state."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModel, AutoTokenizer

from mage.models.local.loading import explained


class Embedder:
    def __init__(self, name: str) -> None:
        with explained(name):
            self._tokenizer = AutoTokenizer.from_pretrained(name)
            self._encoder = AutoModel.from_pretrained(name, use_safetensors=True).eval()
        self._vector = lru_cache(maxsize=16384)(self._embed)

    @torch.no_grad()
    def _embed(self, text: str) -> NDArray[np.float32]:
        hidden = self._encoder(**self._tokenizer(text, truncation=True, return_tensors="pt")).last_hidden_state
        return torch.nn.functional.normalize(hidden[0].float().mean(0), dim=0).numpy()

    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        return np.stack([self._vector(text) for text in texts])
