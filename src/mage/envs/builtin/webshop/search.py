"""Lucene's BM25 ranking over an inverted index, which is cached on disk."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mage.envs.builtin.webshop.words import terms

MAX_HITS = 50
_K1, _B = 0.9, 0.4
_FORMAT = 1  # Raise it with any change to terms or weights, so that old caches are passed over.
_EXACT_LENGTHS = 24

Arrays = dict[str, NDArray[Any]]


def stored_length(length: int) -> int:
    """Lucene keeps a document's length in one byte: the excess over 24 loses all but its top four bits."""
    excess = max(length - _EXACT_LENGTHS, 0)
    return length - excess % (1 << max(excess.bit_length() - 4, 0))


def _build(texts: Sequence[str]) -> Arrays:
    """Term number i occurs in `documents[starts[i]:starts[i + 1]]`, and adds `weights` to their scores."""
    postings: defaultdict[str, list[int]] = defaultdict(list)  # document, count, document, count, ...
    lengths = []
    for document, text in enumerate(texts):
        counts = Counter(terms(text))
        lengths.append(counts.total())
        for term, count in counts.items():
            postings[term] += (document, count)
    flat = np.fromiter((number for pairs in postings.values() for number in pairs), np.int32)
    documents, frequency = flat[::2], flat[1::2]
    holders = np.array([len(pairs) // 2 for pairs in postings.values()], np.int64)
    idf = np.log1p((len(texts) - holders + 0.5) / (holders + 0.5))
    relative_length = np.array([stored_length(length) for length in lengths])[documents] / np.mean(lengths)
    weights = idf.repeat(holders) * frequency / (frequency + _K1 * (1 - _B + _B * relative_length))
    return {
        "terms": np.frombuffer("\n".join(postings).encode(), np.uint8),
        "starts": np.concatenate([[0], holders.cumsum()]),
        "documents": documents.copy(),
        "weights": weights.astype(np.float32),
    }


def _cache_file(texts: Sequence[str]) -> Path:
    digest = sha256(f"{_FORMAT} {version('PyStemmer')} {version('regex')}".encode())
    for text in texts:
        digest.update(sha256(text.encode()).digest())
    home = os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser()
    return Path(home, "mage", f"webshop-{digest.hexdigest()[:24]}.npz")


def _load_or_build(texts: Sequence[str]) -> Arrays:
    path = _cache_file(texts)
    # A damaged archive fails its checksums or its parsing, with errors of many kinds. All mean "rebuild".
    with suppress(Exception), path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        return {name: archive[name] for name in ("terms", "starts", "documents", "weights")}
    arrays = _build(texts)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch, path.name)
            np.savez(draft, **arrays)  # type: ignore[arg-type]
            draft.replace(path)
    return arrays


class Index:
    def __init__(self, texts: Mapping[str, str]) -> None:
        self._asins = sorted(texts)
        arrays = _load_or_build([texts[asin] for asin in self._asins])
        self._numbers = {term: number for number, term in enumerate(arrays["terms"].tobytes().decode().split("\n"))}
        self._starts, self._documents, self._weights = (
            arrays["starts"],
            arrays["documents"],
            arrays["weights"],
        )

    def search(self, query: str) -> list[str]:
        """The best matches' asins, best first, with ties in alphabetical order."""
        scores = np.zeros(len(self._asins))
        for term, repeats in Counter(terms(query)).items():
            if (number := self._numbers.get(term)) is not None:
                span = slice(self._starts[number], self._starts[number + 1])
                scores[self._documents[span]] += repeats * self._weights[span]
        threshold = np.partition(scores, -MAX_HITS)[-MAX_HITS] if len(scores) > MAX_HITS else 0
        hits = np.flatnonzero((scores > 0) & (scores >= threshold))
        return [self._asins[hit] for hit in hits[np.argsort(-scores[hits], kind="stable")][:MAX_HITS]]
