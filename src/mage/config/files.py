"""Read the text and YAML files that users write, within stated limits."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from mage.core.errors import InputError

MAX_YAML_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_VALUES = 20_000
_CHARS_PER_VALUE = 64  # an alias of a long text counts as many values
_LITTER = re.compile(
    r"\.ds_store|\._.*|\.directory|\.localized|\.trash.*|\.spotlight-v100|\.fseventsd|\.ipynb_checkpoints|__macosx|icon\r"
    r"|(eh)?thumbs\.db|desktop\.ini|\$recycle\.bin|system volume information|.*zone\.identifier|lost\+found|@eadir"
    r"|~\$.*|.*~|#.*#",
    re.IGNORECASE,
)
_LAYOUT = re.compile(r"^[ \xa0-]*([\w.-]+:[ \xa0]+)?", re.MULTILINE)  # what comes before a line's value
# PyYAML's own floats need a point and a signed exponent, so it takes 1e-4, 1.5e3 and -.5 for text.
_FLOAT = re.compile(r"[-+]?((\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d{1,2}|\.\d+)$", re.ASCII)


def is_litter(name: str) -> bool:
    """Whether an operating system or an editor leaves files of this name in people's folders."""
    return bool(_LITTER.fullmatch(name))


def visible_files(folder: Path, pattern: str = "*") -> list[Path]:
    """What a person put in a folder, in order: nothing hidden, no litter, and nothing inside either."""

    def is_visible(path: Path) -> bool:
        return not any(part.startswith(".") or is_litter(part) for part in path.relative_to(folder).parts)

    return sorted(filter(is_visible, folder.glob(pattern)))


def read_text(path: Path, max_bytes: int, fallback: str | None = None) -> str:
    """A file's text with `\\n` line ends: UTF-8, UTF-16 or UTF-32, or else the `fallback` encoding."""
    try:
        with path.expanduser().open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > max_bytes:
        raise InputError(f"{path} is larger than the limit of {max_bytes:,} bytes.")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        if fallback is None:
            line = data.count(b"\n", 0, error.start) + 1
            raise InputError(f"{path}, line {line}: this is not UTF-8. Save the file as UTF-8.") from None
        text = data.decode(fallback)
    if "\0" in text:
        raise InputError(f"{path} is not a text file. Save it as plain text, in UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, which YAML would silently overwrite."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if (name := key.value.lower()) in seen:
                raise yaml.MarkedYAMLError(problem=f"{name!r} is given twice", problem_mark=key.start_mark)
            seen.add(name)
        return node


class _Dumper(yaml.SafeDumper):
    """Quotes a text that `_Loader` would take for a number."""


def _integer(loader: yaml.SafeLoader, node: yaml.ScalarNode) -> int | str:
    # YAML 1.1 reads the cell order 026841357 or 010 as octal, and 3:5:2 in base 60. Keep what was typed.
    text = str(node.value)
    return text if ":" in text or re.fullmatch(r"[-+]?0[\d_]+", text) else loader.construct_yaml_int(node)


def _float(loader: yaml.SafeLoader, node: yaml.ScalarNode) -> float | str:
    return str(node.value) if ":" in node.value else loader.construct_yaml_float(node)


def _text(loader: yaml.SafeLoader, node: yaml.ScalarNode) -> str:
    # JSON writes an emoji as two escapes, which PyYAML leaves apart.
    return loader.construct_scalar(node).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


_Loader.add_constructor("tag:yaml.org,2002:str", _text)
yaml.add_implicit_resolver("tag:yaml.org,2002:float", _FLOAT, list("-+.0123456789"), _Loader, _Dumper)
_Loader.add_constructor("tag:yaml.org,2002:int", _integer)
_Loader.add_constructor("tag:yaml.org,2002:float", _float)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _loader, node: node.value)


def _check_size(text: str, source: str) -> None:
    """Count values as if every alias were written out, before anything is built."""
    total = 0
    sizes: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.AliasEvent):
            recursive = any(anchor == event.anchor for anchor, _ in open_collections)
            total += MAX_VALUES if recursive else sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, total))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_collections.pop()
            sizes[anchor] = total - before
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = len(event.value) // _CHARS_PER_VALUE
        total += 1
        if len(open_collections) > MAX_DEPTH:
            raise InputError(f"{source} is nested more than {MAX_DEPTH} levels deep.")
        if total > MAX_VALUES:
            raise InputError(f"{source} holds more than {MAX_VALUES:,} values once its aliases are expanded.")


def parse_yaml(text: str, source: str) -> Any:
    text = _LAYOUT.sub(lambda found: found[0].replace("\xa0", " "), text)  # as copied from a web page
    if text.lstrip().startswith("{"):  # JSON may be indented with tabs
        text = re.sub(r"(?m)^\t+", " ", text)
    try:
        _check_size(text, source)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Write spaces in place of tabs." if "'\\t'" in str(error.problem) else ""
        raise InputError(f"{source}{line}: not valid YAML: {error.problem}.{hint}") from None
    except (yaml.YAMLError, ValueError, LookupError) as error:  # a tag such as !!bool can raise the last two
        raise InputError(f"{source}: not valid YAML: {error}") from None


def to_yaml(content: dict[str, Any]) -> str:
    return yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def read_mapping(path: Path) -> dict[str, Any]:
    content = parse_yaml(read_text(path, MAX_YAML_BYTES), str(path))
    if content is not None and not isinstance(content, dict):
        raise InputError(f"{path} must hold `key: value` lines, not a {type(content).__name__}.")
    return content or {}
