"""The end of a run: score the best checkpoint, the controls, and the model before reinforcement learning."""

from typing import NamedTuple

from mage.agent.policy import Policy
from mage.agent.roles import OnDemand, Roles, Source
from mage.config.recipe import Recipe
from mage.core.progress import Progress
from mage.evaluation.alone import player_alone
from mage.evaluation.curves import Curves
from mage.evaluation.experiments import Experiments
from mage.evaluation.schema import Results
from mage.evaluation.suite import Evaluation, Suite
from mage.evaluation.writer import UNTRAINED_WRITER, reflections_side_by_side
from mage.launch.scoring.agents import results
from mage.rollout.runner import Runner
from mage.rollout.transcripts import transcript_row

_STAGE = "Scoring"


class Policies(NamedTuple):
    trained: Source
    untrained: Source
    untrained_writer: Source
    """The untrained model again. It takes turns with `trained` in mid-play, when no rank can wait for another."""
    player: Policy | None = None


def final_results(
    runner: Runner,
    shared: Runner,
    recipe: Recipe,
    policies: Policies,
    curves: Curves,
    progress: Progress,
) -> Results:
    """`shared` plays the test set, and `runner` the few examples."""
    suite = Suite(shared, recipe.eval)
    (trained, untrained, writer, player), update = policies, curves.scored_update
    deterministic = not recipe.eval.temperature
    writer_learnt = suite.has_memory and recipe.memory.reflects and update > 0 and not recipe.training.freeze_writer
    controls = suite.controls
    scores: dict[str, Evaluation] = {}
    samples = {}
    stages = [("after", trained, controls)]
    if update > 0:
        stages.insert(0, ("before", untrained, ()))
    total = len(stages) + writer_learnt
    for done, (name, source, its_controls) in enumerate(stages):
        progress(_STAGE, done, total, {})
        scores[name] = suite.evaluate(source(), its_controls, deterministic)
        middle = slice(len(suite.assignments) // 2, len(suite.assignments) // 2 + 1)
        [meta] = scores[name].played[middle] or runner.play(suite.assignments[middle], source())
        samples[name] = transcript_row(meta, runner.environment)
    after, reflections = scores["after"], []
    if writer_learnt:
        progress(_STAGE, len(stages), total, {})
        reflections = reflections_side_by_side(runner, suite.assignments, trained, writer)
    if writer_learnt and controls and after.is_log:  # nothing but the writer was trained
        after.add_control(UNTRAINED_WRITER, scores["before"])
    elif writer_learnt and controls:
        after.add_control(
            UNTRAINED_WRITER, suite.evaluate(Roles(OnDemand(trained), OnDemand(writer)), (), deterministic)
        )
    if player and controls:
        after.add_player_alone(player_alone(suite, player, not recipe.player.may_vary))
    scored = results(recipe, after, Experiments(suite, OnDemand(trained), after), curves)
    progress(_STAGE, total, total, {})
    over_before = {"before": after.gain_over(scores["before"])} if "before" in scores else {}
    return {
        **scored,
        "update": update,
        "before": scores.get("before", after).summary,
        "gain_over": over_before | after.leads,
        "samples": samples,
        "reflections": reflections,
    }
