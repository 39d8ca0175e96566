"""Read a listing's price, as shops and spreadsheets write it."""

import re
import unicodedata

UNPRICED = 100.0
"""What WebShop charges for a product with no price at all."""

_DIGITS = r"[.,]?\d(?:[.,'’ ]?\d)*+"
_AMOUNT = rf"(?:USD|US ?\$|\$)? ?({_DIGITS}) ?(?:\$|USD|dollars?)?"
_AMOUNT_OR_RANGE = re.compile(rf"{_AMOUNT}(?: ?(?:[-–—~]|to) ?{_AMOUNT})?", re.IGNORECASE)
_AMONG_WORDS = re.compile(r"(?<!^-)\$ ?([.,]?\d(?:[\d.,]*\d)?)")
_WITH_POINT = re.compile(r"(?:[1-9]\d{0,2}(?:[, '’]\d{3})+|\d*)(?:\.\d+)?")
_WITH_COMMA = re.compile(r"(?:[1-9]\d{0,2}(?:[. '’]\d{3})+|\d*)(?:,\d{1,2})?")
_EITHER = re.compile(r"[1-9]\d{0,2}\.\d{3}")  # 1.299 may be a thousand times more than it seems


def _number(digits: str) -> float:
    if _WITH_POINT.fullmatch(digits) and not _EITHER.fullmatch(digits):
        return float(re.sub(r"[, '’]", "", digits))
    if _WITH_COMMA.fullmatch(digits) and not _EITHER.fullmatch(digits):
        return float(re.sub(r"[. '’]", "", digits).replace(",", "."))
    raise ValueError(digits)


def read_price(pricing: str | float | None) -> list[float]:
    """One amount, or the two ends of a range. Raises `ValueError` for what is no clear price in dollars."""
    if isinstance(pricing, float):
        if not 0 <= pricing < float("inf"):
            raise ValueError(pricing)
        return [pricing]
    text = " ".join(unicodedata.normalize("NFKC", pricing or "").split())
    if not text:
        return [UNPRICED]
    whole = _AMOUNT_OR_RANGE.fullmatch(text)
    amounts = [digits for digits in whole.groups() if digits] if whole else _AMONG_WORDS.findall(text)[:2]
    if not amounts:
        raise ValueError(pricing)
    return [_number(digits) for digits in amounts]
