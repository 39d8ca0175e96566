"""The end of a run: score the last checkpoint, the controls, and the model before reinforcement learning."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, get_args

from mage.agent.policy import Policy
from mage.config.recipe import Recipe
from mage.evaluation.controls import Control
from mage.evaluation.diagnosis import Row, diagnose, tasks_differ
from mage.evaluation.suite import Evaluation, Suite
from mage.evaluation.verdict import judge
from mage.evaluation.writer import UNTRAINED_WRITER, Ghostwritten, reflections_side_by_side
from mage.rollout.runner import Runner
from mage.rollout.transcripts import transcript_row

if TYPE_CHECKING:
    from collections.abc import Callable

    from mage.models.local.model import LocalModel


def final_results(
    runner: Runner,
    recipe: Recipe,
    model_at: "Callable[[int], LocalModel]",
    update: int,
    rows: Sequence[Row],
    progress: "Callable[[int, int], None]",
) -> dict[str, Any]:
    """`model_at` gives the model with the weights of an update, and `rows` are the run's metrics."""
    suite = Suite(runner, recipe.eval)

    @lru_cache(maxsize=1)  # the one model holds the weights that were asked for last
    def policy_at(update: int) -> Policy:
        return model_at(update).at(recipe.eval.temperature)

    trained, untrained = partial(policy_at, update), partial(policy_at, 0)
    deterministic = not recipe.eval.temperature
    has_memory = recipe.memory.mode != "none" and suite.episodes > 1
    writer_learnt = has_memory and recipe.memory.reflects and update > 0
    controls = get_args(Control) if has_memory and recipe.eval.controls else ()
    scores: dict[str, Evaluation] = {}
    samples = {}
    stages = [("after", trained, controls)]
    if update > 0:
        stages.insert(0, ("before", untrained, ()))
    total = len(stages) + writer_learnt
    for done, (name, source, its_controls) in enumerate(stages):
        progress(done, total)
        scores[name] = suite.evaluate(source(), its_controls, deterministic)
        [meta] = runner.play([suite.assignments[len(suite.assignments) // 2]], source())
        samples[name] = transcript_row(meta, runner.environment)
    after, reflections = scores["after"], []
    if writer_learnt:
        progress(len(stages), total)
        reflections = reflections_side_by_side(runner, suite.assignments, trained, untrained)
    if writer_learnt and controls:
        after.add_control(UNTRAINED_WRITER, suite.evaluate(Ghostwritten(trained, untrained), (), deterministic))
    progress(total, total)
    over_before = {"before": after.gain_over(scores["before"])} if "before" in scores else {}
    return {
        "update": update,
        "verdict": judge(after.summary, after.controls, after.leads, recipe.memory, recipe.protocol),
        "diagnosis": diagnose(after, rows, tasks_differ(runner, suite.assignments)),
        "after": after.summary,
        "before": scores.get("before", after).summary,
        "controls": after.controls,
        "gain_over": over_before | after.leads,
        "samples": samples,
        "reflections": reflections,
        "last_rewards": after.last_rewards,
        "last_successes": after.last_successes,
    }
