"""Recognise API keys, so that none is written to a run folder or shown in a message."""

import os
import re

HIDDEN = "[key]"
_SHORTEST = 16
_SECRET_NAME = re.compile(r"(api_?key|_token|_secret|secret_(access_)?key|_password)$", re.IGNORECASE)
_OPTION_NAME = re.compile(r"(api[-_]?key|(access|auth|api|hf)[-_]token|authorization)$", re.IGNORECASE)
_CREDENTIAL_FIELD = re.compile(
    r"secret|passw(or)?d|credential|authorization|cookie|^(key|token|auth)$"
    r"|(api|access|auth|bearer|hf|private|session|subscription)[-_]?(key|token)$",
    re.IGNORECASE,
)
_ISSUED = re.compile(r"(?<![\w-])(sk-|hf_|gsk_|xai-|ghp_|AIza)[\w-]*?[A-Za-z0-9]{20}")
_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_RANDOM_PART = re.compile(r"(?=[A-Za-z]*\d)[A-Za-z0-9]{16}|[A-Za-z]{28}")


def _keys_in_the_environment() -> list[str]:
    values = (value.strip() for name, value in os.environ.items() if _SECRET_NAME.search(name))
    return [value for value in values if len(value) >= _SHORTEST and not value.startswith("/")]


def without_keys(text: str) -> str:
    """Hide the keys that this process was given in variables such as OPENAI_API_KEY."""
    for key in _keys_in_the_environment():
        text = text.replace(key, HIDDEN)
    return text


def names_a_variable(text: str) -> bool:
    """As opposed to being the key itself. The variable need not be set on this machine."""
    if text in os.environ or not text:
        return True
    return bool(_VARIABLE.fullmatch(text)) and not _RANDOM_PART.search(text) and without_keys(text) == text


def names_a_credential(data: object) -> bool:
    """Whether any field of some JSON data, at any depth, has a name such as `api_key`."""
    if isinstance(data, dict):
        return any(_CREDENTIAL_FIELD.search(name) or names_a_credential(value) for name, value in data.items())
    return isinstance(data, list) and any(map(names_a_credential, data))


def holds_a_key(setting: str, text: str, variable: str) -> bool:
    """`variable` is the one that the recipe says its key is in."""
    own = os.environ.get(variable, "").strip()
    if len(own) >= _SHORTEST and own in text:
        return True
    named_as_one = _OPTION_NAME.search(setting) and len(text) >= _SHORTEST and not names_a_variable(text)
    return bool(named_as_one or _ISSUED.search(text)) or without_keys(text) != text
