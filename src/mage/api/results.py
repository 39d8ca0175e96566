"""The end of a run: score the last checkpoint, the controls, and the model before reinforcement learning."""

from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, get_args

from mage.agent.arena import Arena
from mage.agent.policy import Policy
from mage.agent.transcripts import transcript_row
from mage.evaluation.exact import Control
from mage.evaluation.suite import Evaluation, Suite
from mage.evaluation.writer import UNTRAINED_WRITER, Ghostwritten, reflections_side_by_side

if TYPE_CHECKING:
    from collections.abc import Callable

    from mage.models.local import LocalModel


def final_results(
    arena: Arena, model_at: "Callable[[int], LocalModel]", update: int, progress: "Callable[[int, int], None]"
) -> dict[str, Any]:
    """`model_at` gives the model with the weights of an update."""
    suite, recipe = Suite(arena), arena.recipe

    @lru_cache(maxsize=1)  # the one model holds the weights that were asked for last
    def policy_at(update: int) -> Policy:
        return model_at(update).at(recipe.eval.temperature)

    trained, untrained = partial(policy_at, update), partial(policy_at, 0)
    deterministic = not recipe.eval.temperature
    has_memory = recipe.memory.mode != "none" and suite.episodes > 1
    writer_learnt = has_memory and recipe.memory.reflects and update > 0
    controls = get_args(Control) if has_memory and recipe.eval.controls else ()
    runs = [("before", 0, None)] * (update > 0) + [("after", update, None)] + [(c, update, c) for c in controls]
    scores: dict[str, Evaluation] = {}
    samples = {}
    for done, (name, at, control) in enumerate(runs):
        progress(done, len(runs))
        policy = policy_at(at)
        scores[name] = suite.evaluate(policy, control, deterministic)
        if not control:
            [meta] = arena.play([suite.assignments[len(suite.assignments) // 2]], policy)
            samples[name] = transcript_row(meta, arena.environment)
    if writer_learnt and controls:
        scores[UNTRAINED_WRITER] = suite.evaluate(Ghostwritten(trained, untrained), None, deterministic)
        scores[UNTRAINED_WRITER].summary["control"] = UNTRAINED_WRITER
        controls = (*controls, UNTRAINED_WRITER)
    reflections = reflections_side_by_side(arena, suite.assignments, trained, untrained) if writer_learnt else []
    progress(len(runs), len(runs))
    after = scores["after"]
    return {
        "update": update,
        "after": after.summary,
        "before": scores.get("before", after).summary,
        "controls": {name: scores[name].summary for name in controls},
        "gain_over": {name: after.gain_over(other) for name, other in scores.items() if other is not after},
        "samples": samples,
        "reflections": reflections,
        "last_rewards": after.last_rewards,
        "last_successes": after.last_successes,
        "diagnosis": [],
    }
