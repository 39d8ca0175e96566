"""In a worker: have the makers' planner ground a game's PDDL, and keep the part that concerns some kinds of object."""

import sys
from collections.abc import Collection, Iterable
from contextlib import redirect_stdout
from importlib import import_module
from io import StringIO
from types import SimpleNamespace
from typing import Any

from mage.envs.builtin.alfworld.games import GameFile
from mage.envs.builtin.alfworld.world import OPERATORS, kind_of


def _planner(part: str) -> Any:
    sys.argv = ["translate.py", "domain", "task"]  # which it parses on import
    return import_module(f"fast_downward.translate.{part}")


def _task(game: GameFile) -> Any:
    lisp = _planner("pddl_parser.lisp_parser")
    domain, problem = (lisp.parse_nested_list(text.split("\n")) for text in (game.pddl_domain, game.pddl_problem))
    task = _planner("pddl_parser.parsing_functions").parse_task(domain, problem)
    _planner("normalize").normalize(task)
    return task


def _names(task: Any) -> dict[str, str]:
    """What the game's text calls each object and receptacle."""
    from alfworld.agents.utils.misc import Demangler

    demangler = Demangler(game_infos={thing.name: SimpleNamespace(id=thing.name) for thing in task.objects})
    named = (thing.name for thing in task.objects if thing.type_name in ("object", "receptacle"))
    return {name: demangler.demangle_alfred_name(name) for name in named}


def _ways(literals: Iterable[Any], axioms: Collection[Any]) -> list[list[Any]]:
    """The conjunctions of plain facts that make all these true."""
    ways: list[list[Any]] = [[]]
    for literal in literals:
        causes = [axiom.condition for axiom in axioms if axiom.effect == literal.positive()]
        if causes and literal.negated:
            raise ValueError("the brief view cannot follow a goal with `forall`. Use env.view=text")
        options = [way for cause in causes for way in _ways(cause, axioms)] or [[literal]]
        ways = [way + option for way in ways for option in options]
    return ways


def ground(game: GameFile, kinds: Collection[str]) -> dict[str, Any]:
    """The fields of a `World`."""
    task, numbers = _task(game), dict[Any, int]()
    with redirect_stdout(StringIO()):
        _, _, actions, axioms, _ = _planner("instantiate").explore(task)
    names = _names(task)
    objects = {thing.name for thing in task.objects if thing.type_name == "object"}

    def number(atom: Any) -> int:
        return numbers.setdefault(atom, len(numbers))

    def condition(literals: Collection[Any]) -> list[list[int]]:
        return [[number(each.positive()) for each in literals if each.negated == wanted] for wanted in (False, True)]

    operators = []
    for action in sorted(actions, key=lambda action: action.name):
        name, *arguments = action.name.strip("()").split()
        if not action.del_effects and all(atom in action.precondition for _, atom in action.add_effects):
            continue  # the planner drops what can change nothing, such as going where one is
        if name in OPERATORS and all(kind_of(names[each]) in kinds for each in objects.intersection(arguments)):
            effects = [
                [[condition(when), number(atom)] for when, atom in part]
                for part in (action.del_effects, action.add_effects)
            ]
            roles = {each in objects: names[each] for each in arguments if each in names}
            operators.append(
                [name, roles.get(False, ""), roles.get(True, ""), condition(action.precondition), *effects]
            )
    goals = [condition(way) for way in _ways(task.goal.parts or [task.goal], axioms)]
    initial = [numbers[atom] for atom in task.init if isinstance(atom, _planner("pddl").Atom) and atom in numbers]
    return {"start": initial, "operators": operators, "goals": goals}
