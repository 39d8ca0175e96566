"""Synthetic run folders, so that the report's tests need no model."""

import math
from random import Random

from mage.config.loading import load_recipe
from mage.envs.registry import make_environment
from mage.rollout.mix import resolve_mix
from mage.rollout.pool import Pool
from mage.runs.folder import CONFIG, METRICS, TRANSCRIPTS, RunFolder, config_text

OPPONENTS = ("aggressive", "conservative", "equilibrium")
CEILING = {"static": 0.2, "adaptive": 0.3, "oracle": 0.32}
REFLECTION = "Because they folded, I should test their nerve."


def summary(first, last, ci95, episodes=3, ceiling=CEILING, opponents=OPPONENTS):
    def rows(shift=0.0):
        rates = {"success_rate": 0.5, "draw_rate": 0.0, "pass_at_k": 0.875}
        rewards = [first + (last - first) * (n / max(1, episodes - 1)) ** 0.5 for n in range(episodes)]
        return [{"episode": n, "mean_reward": r + shift, "ci95": ci95, **rates} for n, r in enumerate(rewards, 1)]

    room = ceiling and ceiling["adaptive"] - ceiling["static"]
    cells = {name: {"bet": 1 / (n + 1), "pass": n / (n + 1)} for n, name in enumerate(opponents)}
    return {
        "episodes": rows(),
        "exact": ci95 == 0,
        "samples": 1000,
        "by_opponent": {name: rows(n / 10 - 0.1) for n, name in enumerate(opponents)},
        "by_seat": {"first": rows()},
        "ceiling": ceiling,
        "adaptation": room and (last - ceiling["static"]) / room,
        "adaptation_ci95": room and ci95 and ci95 / room,
        "over_first_episode": {"gain": last - first, "ci95": ci95},
        "failures": 0,
        "failure_bounds": None,
        "strategy": {"You open, holding the Jack.": cells} if ceiling else {},
        "test_set": f"set-of-{episodes}",
    }


def results(update, last=0.28, ci95=0.02, swapped=0.1, controls=True, **shape):
    others = {"no-memory": 0.15, "swapped": swapped} if controls else {}
    return {
        "update": update,
        "after": summary(0.15, last, ci95, **shape),
        "before": summary(-0.1, -0.1, ci95, **shape),
        "controls": {name: summary(0.15, value, ci95, **shape) for name, value in others.items()},
        "gain_over": {
            name: {"reward": {"gain": last - value, "ci95": ci95}}
            for name, value in (others | {"before": -0.1}).items()
        },
        "samples": {},
    }


def transcript(
    update, group, opponent, ending="win", reflection=REFLECTION, observation="You hold the Jack.", episodes=3
):
    turn = {"observation": observation, "kind": "action", "text": "bet", "valid": True, "advantage": 0.25}
    episode = {
        "opponent": opponent,
        "turns": [turn],
        "final_observation": "They fold.",
        "reward": 1.0 if ending == "win" else -1.0,
        "ending": ending,
        "reflections": [{"kind": "reflection", "text": reflection, "valid": True, "advantage": -0.5}],
    }
    place = {"update": update, "group": group, "category": opponent or "all", "item": None, "seat": 0}
    return place | {"episodes": [episode] * episodes}


def metrics(recipe, updates):
    """The guard rolls back at update 100, and the pool evolves if the recipe says so."""
    rng, environment = Random(recipe.seed), make_environment(recipe.env)
    pool = Pool(environment, resolve_mix(environment, recipe.population), recipe.population.evolution)
    for update in range(1, updates + 1):
        learnt = 1 - math.exp(-4 * update / updates)
        rewards = [learnt * (0.3 + 0.05 * n) - 0.2 + rng.gauss(0, 0.04) for n in range(3)]
        row = {
            "update": update,
            "reward": sum(rewards) / 3,
            "reward_by_episode": rewards,
            "entropy": 0.7 - 0.6 * learnt,
        }
        row |= {"kl": rng.random() / 100, "valid_reflection_rate": 0.97, "zero_advantage_rate": learnt / 2}
        if update % 50 == 0:
            fall = {"part": "reward", "best": 0.2, "now": -0.1, "ci95": 0.1, "triggered": True, "confirmed": True}
            row["guard"] = {"scores": {"reward": row["reward"]}, "falls": [], "action": None, "best_update": 50}
            row["guard"] |= {"scores": {"reward": -0.1}, "falls": [fall], "action": "rollback"} if update == 100 else {}
        if update == 1 and recipe.population.evolution.enabled:
            row["founders"] = pool.members()
        if pool.is_due(update):
            for member, _ in pool.mix:
                pool.observe(Pool.tally(member, [rng.random()]))
            row["generation"] = pool.evolve(update)
        yield row


def make_run(path, updates=20, scored=True, settings=None, transcripts=None, **scores):
    """Each update logs a win and a loss, against opponents that take turns."""
    recipe, folder = load_recipe("kuhn", {"training.updates": updates, **(settings or {})}), RunFolder(path)
    path.mkdir(parents=True)
    (path / CONFIG).write_text(config_text(recipe, {"mage-rl": "0.1.0"}), "utf-8")
    if transcripts is None:
        transcripts = [
            transcript(update, group, OPPONENTS[update % 3], ending)
            for update in range(1, updates + 1)
            for group, ending in enumerate(("win", "loss"))
        ]
    if updates:
        folder.append(METRICS, metrics(recipe, updates))
        folder.append(TRANSCRIPTS, transcripts)
    if scored:
        folder.write_results(results(updates, **scores))
    return folder
