"""A byte-level tokenizer, trained on the spot on the demonstrations."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from mage.agent.conversation import Call
from mage.config.model import StarterSettings
from mage.config.training import LearningSettings
from mage.rollout.mixture import Mixture
from mage.starter.numbers import spellings
from mage.training.warm_start import Demonstrations, own_calls

_END = "<|end|>"
# No marker before the reply: a tiny model learns far sooner when it answers from the observation's own last token.
_TEMPLATE = "{{ messages | map(attribute='content') | join('\\n') }}"
# A word or number takes the space before it, and punctuation the line break after it.
_WORDS = r" ?\p{Han}{1,4}| ?\p{L}+| ?-?\p{N}+|\n?> ?(?= )| ?[^\s\p{L}\p{N}]\n?|\s"
_WORDS_ALONE = _WORDS.replace(r"\n?|", "|")  # a line break belongs to the sentence after it
_SENTENCE = re.compile(r"\s?\S.*?(?:[.!?](?=\s)|[。！？]|$)", re.MULTILINE)
_NUMBER = re.compile(r" ?-?\d+")
_RECURRING = 8
_EPISODES = 256
_WHOLE_CHARS = 2_000_000  # of an environment's corpus, before repeats are left out
_CHARS_PER_TEXT = 32  # that cost the trainer as much as one more text does
_BYTES = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)


def _texts(call: Call) -> tuple[str, ...]:
    prompt = call.prompt
    messages = ["\n".join(message["content"] for message in prompt.messages)] if prompt.tools else []
    return f"{prompt.system}\n{prompt.user}", call.reply.text, *prompt.choices, *messages


def _thinned(calls: Iterable[Sequence[str]]) -> Iterator[str]:
    """Calls repeat their earlier turns and their actions. The first show what is common, and the rest what is rare."""
    spent, counts, recurring = 0, Counter[str](), set[str]()
    for texts in calls:
        if spent < _WHOLE_CHARS:
            spent += sum(map(len, texts)) + _CHARS_PER_TEXT * len(texts)
            yield from texts
            continue
        lines = "\0".join(texts).replace("\n", "\0\n").split("\0")  # each keeps the line break before it
        rare = sorted(set(lines) - recurring)
        counts.update(rare)
        recurring.update(line for line in rare if counts[line] == _RECURRING)
        yield from rare


def corpus(mixture: Mixture, settings: LearningSettings) -> Iterator[str]:
    """Each environment gives as much as it would alone, however small its weight."""
    for label, runner in mixture.runners.items():
        count = runner.environment.workers or max(1, _EPISODES * 3 // runner.settings.episodes)
        played = Demonstrations(Mixture({label: runner}, {label: 1.0}), settings).play("tokenizer", count)
        yield from _thinned(_texts(call) for call in own_calls(played, settings))


def _splitter(pattern: str) -> Any:
    return pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(pattern), "isolated"), _BYTES])


def _recurring_sentences(texts: Sequence[str], settings: StarterSettings) -> list[str]:
    """Each with the space or line break before it. A rare one stays words, which it shares with others."""

    def sentences(text: str) -> set[str]:
        found = set(_SENTENCE.findall(text))
        return {part for each in found for part in _NUMBER.split(each) if part} if settings.numbers else found

    counts = Counter(sentence for text in texts for sentence in sentences(text))
    return [
        sentence
        for sentence, count in sorted(counts.items(), key=lambda item: (-item[1], item[0]))[: settings.sentences]
        if count >= _RECURRING
    ]


def _with_tokens(tokenizer: Any, texts: Sequence[str]) -> Any:
    described = json.loads(tokenizer.to_str())
    vocabulary = described["model"]["vocab"]
    for text in texts:
        [(spelling, _)] = _BYTES.pre_tokenize_str(text)
        vocabulary.setdefault(spelling, len(vocabulary))
    described["model"]["ignore_merges"] = True
    whole = Tokenizer.from_str(json.dumps(described))
    whole.pre_tokenizer = _splitter(_WORDS_ALONE)
    return whole


def _with_sentences(tokenizer: Any, sentences: Sequence[str]) -> Any:
    """Prompts become a few tokens that each mean something, which a tiny model learns to read far sooner."""
    tokenizer = _with_tokens(tokenizer, sentences)
    escaped = (
        "".join(rf"\x{{{ord(letter):x}}}" for letter in sentence)
        for sentence in sorted(sentences, key=len, reverse=True)
    )
    tokenizer.pre_tokenizer = _splitter(f"(?:{'|'.join(escaped)})(?:(?=\\s|\\z)|(?<=[。！？]))|{_WORDS_ALONE}")
    return tokenizer


def train_tokenizer(texts: Iterable[str], settings: StarterSettings) -> Any:
    texts = list(texts)
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = _splitter(_WORDS)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=settings.vocabulary,
        special_tokens=[_END],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    if settings.numbers:
        tokenizer = _with_tokens(tokenizer, spellings(settings.numbers))
    if sentences := _recurring_sentences(texts, settings):
        tokenizer = _with_sentences(tokenizer, sentences)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=_END, pad_token=_END, chat_template=_TEMPLATE)


def ends_tokens_with_lines(tokenizer: Any) -> bool:
    """True of a starter tokenizer that has sentences or numbers."""
    return bool(tokenizer.backend_tokenizer.model.ignore_merges)
