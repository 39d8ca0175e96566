"""Two things that the starter model begins with, since gradient descent finds them only after a long plateau.

Sentences that share words get similar embeddings. And an induction circuit looks up what followed a token before:
tokens begin in one half of the channels, the first layer copies the previous token into the other half, and the second
attends to where that copy matches the present token. Neither knows any task, nor what to do with what it finds.
"""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch

from mage.agent.passages import WORD

_WORD_OR_MARK = re.compile(rf"{WORD.pattern}|\S")
_RARITY = 0.75
_OWN = 0.7  # a mere sum of words would hide what they mean together, such as which door paid how much
_FEW = 16  # among more sentences that share a word, that own part is only noise
_SHARPNESS = 8.0  # of the biases that aim a head at the previous token
_QUIET = 0.1  # scales what would otherwise drown the circuit at first


def _composed(spellings: Sequence[str], channels: int) -> torch.Tensor:
    """A token is a sum of random vectors: its own, and one for each word in its place. Rare words count most.

    A sentence is another token after a space than after a line break, and the two come out equal.
    """
    parts = [
        tuple(enumerate(_WORD_OR_MARK.findall(text))) if text.strip() and "\ufffd" not in text else ((-1, str(token)),)
        for token, text in enumerate(spellings)
    ]
    counts = Counter(part for own in dict.fromkeys(parts) for part in own)
    vectors = {part: torch.randn(channels) * count**-_RARITY for part, count in counts.items()}
    embeddings = {}
    for own in dict.fromkeys(parts):
        shared = torch.rms_norm(torch.stack([vectors[part] for part in own]).sum(0), (channels,))
        kin = min(counts[part] for part in own) if len(own) > 1 else 1
        embeddings[own] = shared + _OWN * min(1, _FEW / kin) * torch.randn(channels)
    return torch.rms_norm(torch.stack([embeddings[own] for own in parts]), (channels,))


def _look_back(attention: Any, frequencies: torch.Tensor, channels: int) -> None:
    """A constant query and key, one turn of the rotary embedding apart, agree most at a distance of one token."""
    size = _SHARPNESS * (torch.arange(len(frequencies)) < len(frequencies) // 2)  # the slow ones tell nothing apart
    key, query = torch.cat([size, 0 * size]), torch.cat([size * frequencies.cos(), -size * frequencies.sin()])
    for projection, bias in ((attention.k_proj, key), (attention.q_proj, query)):
        projection.weight[:channels] *= _QUIET
        projection.bias[:channels] = bias.repeat(channels // len(bias))


@torch.no_grad()
def initialise(causal_lm: Any, tokenizer: Any) -> None:
    body = causal_lm.model
    embeddings, half = body.embed_tokens.weight, causal_lm.config.hidden_size // 2
    first, second = (layer.self_attn for layer in body.layers[:2])
    spellings = tokenizer.batch_decode([[token] for token in range(len(embeddings))])
    embeddings.zero_()[:, :half] = _composed(spellings, half)
    for layer in body.layers:
        layer.mlp.down_proj.weight *= _QUIET
        layer.self_attn.o_proj.weight *= _QUIET
    _look_back(first, body.rotary_emb.inv_freq, half)
    copy = torch.eye(half, 2 * half)
    first.v_proj.weight[:half] = copy
    first.o_proj.weight[:, :half] = copy.roll(half, 1).T * 0.5**0.5
    match = torch.randn(half, half) * half**-0.5
    second.q_proj.weight[:half] = match @ copy
    second.k_proj.weight[:half] = match @ copy.roll(half, 1)
