"""The end of a run: score the last checkpoint, the controls, and the model before reinforcement learning."""

from collections.abc import Sequence
from typing import Any, NamedTuple, get_args

from mage.agent.pair import Pair, Source
from mage.config.recipe import Recipe
from mage.core.progress import Progress
from mage.evaluation.controls import Control
from mage.evaluation.diagnosis import Row, diagnose, tasks_differ
from mage.evaluation.suite import Evaluation, Suite
from mage.evaluation.verdict import judge
from mage.evaluation.writer import UNTRAINED_WRITER, reflections_side_by_side
from mage.rollout.runner import Runner
from mage.rollout.transcripts import transcript_row

_STAGE = "Scoring"


class Policies(NamedTuple):
    trained: Source
    untrained: Source
    untrained_writer: Source
    """The untrained model again. It takes turns with `trained` in mid-play, when no rank can wait for another."""


def final_results(
    runner: Runner,
    shared: Runner,
    recipe: Recipe,
    policies: Policies,
    update: int,
    rows: Sequence[Row],
    progress: Progress,
) -> dict[str, Any]:
    """`shared` plays the test set, and `runner` the few examples. `rows` are the run's metrics."""
    suite = Suite(shared, recipe.eval)
    trained, untrained, writer = policies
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
        progress(_STAGE, done, total, {})
        scores[name] = suite.evaluate(source(), its_controls, deterministic)
        [meta] = runner.play([suite.assignments[len(suite.assignments) // 2]], source())
        samples[name] = transcript_row(meta, runner.environment)
    after, reflections = scores["after"], []
    if writer_learnt:
        progress(_STAGE, len(stages), total, {})
        reflections = reflections_side_by_side(runner, suite.assignments, trained, writer)
    if writer_learnt and controls:
        after.add_control(UNTRAINED_WRITER, suite.evaluate(Pair(trained, writer), (), deterministic))
    progress(_STAGE, total, total, {})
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
