"""Words and search terms, as Lucene's English analyser finds them."""

from functools import lru_cache

import regex
import Stemmer

_STOP_LIST = """a an and are as at be but by for if in into is it no not of on or such that the their then
there these they this to was will with"""
STOP_WORDS = frozenset(_STOP_LIST.split())

# Unicode's word breaks (UAX #29): some punctuation joins two letters, and some joins two digits.
_WORD = regex.compile(
    r"""
    (?: {letter}+ {marks} (?: [\p{WB=MidLetter}\p{WB=MidNumLet}'] (?={letter}) )?
      | {digit}+ {marks} (?: [\p{WB=MidNum}\p{WB=MidNumLet}'] (?={digit}) )?
      | \p{WB=ExtendNumLet}
    )+
    | \p{WB=Katakana}+ | \p{Line_Break=Complex_Context}+
    | [\p{Han}\p{Hiragana}\p{Extended_Pictographic}] {marks}
    """.replace("{letter}", r"[\p{WB=ALetter}\p{WB=Hebrew_Letter}]")
    .replace("{digit}", r"\p{WB=Numeric}")
    .replace("{marks}", r"[\p{WB=Extend}\p{WB=Format}\p{WB=ZWJ}]*"),
    regex.VERBOSE,
)
_PORTER = Stemmer.Stemmer("porter")


def words(text: str) -> list[str]:
    """Lower-cased, without possessives and stop words."""
    found = (word.removesuffix("'s").removesuffix("’s") for word in _WORD.findall(text.lower()))
    return [word for word in found if word.strip("_") and word not in STOP_WORDS]


@lru_cache(maxsize=1 << 16)
def _stem(word: str) -> str:
    # Lucene follows Porter's own program, which departs from his paper in these three ways.
    if len(word) <= 2:
        return word
    stem: str = _PORTER.stemWord(word)
    if stem.endswith("logi"):
        return stem[:-1]
    return str(_PORTER.stemWord(stem[:-1] + "e")) if stem.endswith("bli") else stem


def terms(text: str) -> list[str]:
    return [_stem(word) for word in words(text)]
