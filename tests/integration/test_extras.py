"""Installing an environment's extra must not change torch, transformers or pydantic."""

from importlib.metadata import PackageNotFoundError, requires, version

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PROTECTED = {"torch", "transformers", "pydantic"}
OLDEST_SUPPORTED = {"torch": "2.11.0", "transformers": "5.17.0", "pydantic": "2.9.0"}


def needs(package, extra=""):
    declared = map(Requirement, requires(package) or ())
    return [need for need in declared if not need.marker or need.marker.evaluate({"extra": extra})]


def pulled_in(extra):
    """Every requirement that the extra adds to the core, at any depth."""
    found, pending = set(), set(needs("mage-rl", extra)) - set(needs("mage-rl"))
    while pending:
        found.add(need := pending.pop())
        if canonicalize_name(need.name) not in PROTECTED:
            pending |= {inner for name in need.extras | {""} for inner in needs(need.name, name)} - found
    return found


@pytest.mark.parametrize("extra", ["webshop", "alfworld", "gymnasium", "pettingzoo", "textarena"])
def test_an_extra_accepts_the_core_libraries_as_they_are(extra):
    try:
        added = pulled_in(extra)
    except PackageNotFoundError as missing:
        pytest.skip(f"needs the {extra} extra: {missing}")
    assert added
    conflicts = [
        f"{need} refuses {installed}"
        for need in added
        if (name := canonicalize_name(need.name)) in PROTECTED
        for installed in (version(name), OLDEST_SUPPORTED[name])
        if not need.specifier.contains(installed, prereleases=True)
    ]
    assert not conflicts
