"""TextWorld's engine, made to remember what it parses and translates, which is nearly all of its cost.

This changes TextWorld's modules, so only a worker process calls it.
"""

from copy import deepcopy
from functools import lru_cache
from importlib import import_module
from typing import Any

_KEPT_GAMES = 32
_KEPT_PARSES = 4096


def _copied_context(context: dict[str, Any]) -> dict[str, Any]:
    """A derivation adds to these two tables, and never changes what they hold."""
    return context | {name: dict(context[name]) for name in ("variables", "mapping")}


def make_engine() -> Any:
    """What `textworld.start` builds. Make it once, since each loads its own copy of the planner's library."""
    from alfworld.agents.environment.alfred_tw_env import AlfredDemangler
    from textworld import EnvInfos
    from textworld.envs import PddlEnv
    from textworld.logic import Rule

    planner: Any = import_module("fast_downward")
    logic: Any = import_module("textworld.envs.pddl.logic")
    grammar: Any = import_module("textworld.envs.pddl.textgen")
    planner.pddl2sas = lru_cache(2 * _KEPT_GAMES)(planner.pddl2sas)  # every load and reset translates twice
    logic._parse_and_convert = lru_cache(_KEPT_GAMES)(logic._parse_and_convert)
    Rule.parse_conjunctive_query = lru_cache(_KEPT_PARSES)(Rule.parse_conjunctive_query)
    parse = lru_cache(_KEPT_PARSES)(grammar._parse_and_convert)
    grammar._parse_and_convert = lambda *text, **how: deepcopy(parse(*text, **how))
    grammar.copy_context = _copied_context
    return AlfredDemangler(PddlEnv(EnvInfos(won=True, admissible_commands=True, facts=True)))
