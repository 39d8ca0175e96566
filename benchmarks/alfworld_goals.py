"""Make training games from a small sample of ALFWorld: python benchmarks/alfworld_goals.py DATA OUT

OUT gets a copy of DATA, and a `train` folder in which each game of `valid_train` has other objects and destinations.
The full download needs none of this. The validation and test games stay as they are.
"""

import argparse
import json
import re
import shutil
from collections import defaultdict
from pathlib import Path
from random import Random

from mage.envs.builtin.alfworld.games import find_games

GOALS = 12  # for each game
_FACT = re.compile(r"\((\w+) ([^()?]+)\)")


def goals(problem):
    """Each kind of object and of place that the room allows in the goal, and that does not meet it already."""
    room, _, goal = problem.partition("(:goal")
    facts = defaultdict(list)
    for predicate, names in _FACT.findall(room):
        facts[predicate].append(tuple(names.split()))
    kind = {name: its.removesuffix("Type") for name, its in facts["objectType"] + facts["receptacleType"]}
    needs = {"pickupable", *re.findall(r"\((\w+able) \?o\)", goal)}
    placed = {(kind[thing], kind[place]) for thing, place in facts["inReceptacle"]}
    able = [kind[thing] for thing in dict(facts["inReceptacle"]) if all((thing,) in facts[each] for each in needs)]
    things = sorted({thing for thing in able if able.count(thing) > ("?o2" in goal)})
    if "receptacleType" not in goal:
        return [(thing, "") for thing in things]
    places = sorted({kind[place] for place, _ in facts["receptacleType"]})
    pairs = ((thing, place) for thing in things for place in places)
    return [
        pair for pair in pairs if (f"{pair[1]}Type", f"{pair[0]}Type") in facts["canContain"] and pair not in placed
    ]


def with_goal(content, names):
    """`names` maps the kinds in the goal to their replacements."""
    words = {old.lower(): new.lower() for old, new in names.items()}
    room, mark, goal = content["pddl_problem"].partition("(:goal")
    goal = re.sub(r"(\w+)(?=Type\))", lambda found: names.get(found[1], found[1]), goal)

    def reworded(task):
        return re.sub(r"\w+", lambda word: words.get(word[0], word[0]), task[0])

    return content | {
        "pddl_problem": room + mark + goal,
        "grammar": re.sub("task is to.*", reworded, content["grammar"]),
    }


def write_games(data, out):
    shutil.copytree(data, out)
    for game in find_games(out):
        if game.folder != "valid_train":
            continue
        content, targets = json.loads(game.path.read_bytes()), game.chore.pddl_params
        found = goals(content["pddl_problem"])
        for thing, place in Random(game.name).sample(found, min(GOALS, len(found))):
            folder = game.path.parents[3] / "train" / game.path.parents[1].name / f"{thing}-{place}"
            folder.mkdir(parents=True, exist_ok=True)
            changed = with_goal(content, {targets.object_target: thing, targets.parent_target: place})
            own = targets.model_copy(update={"object_target": thing, "parent_target": place})
            (folder / "game.tw-pddl").write_text(json.dumps(changed), "utf-8")
            chore = game.chore.model_copy(update={"pddl_params": own})
            (folder / "traj_data.json").write_text(chore.model_dump_json(), "utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    write_games(**vars(parser.parse_args()))
