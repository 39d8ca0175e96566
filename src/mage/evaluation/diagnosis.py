"""Why an agent did not learn to adapt: each finding names a cause, and the setting to change."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from mage.envs.protocol import Ceilings
from mage.evaluation.ceilings import headroom
from mage.evaluation.scores import Outcome
from mage.evaluation.suite import Evaluation
from mage.evaluation.verdict import MIN_SAMPLES, is_gain
from mage.rollout.runner import Runner
from mage.rollout.scripted import Script, random_action
from mage.rollout.trajectory import Assignment

Row = Mapping[str, Any]

FINDINGS = {
    "nothing-to-adapt-to": (
        "There is nothing to adapt to: no episode tells the agent anything that would help in the next.",
        "Draw what is hidden from task.seed in Environment.start, not from seed, or put several opponents in "
        "population.mix.",
    ),
    "reflections-cut-off": (
        "Most reflections are cut off at their cap, so they may lose the fact that matters.",
        "Raise memory.reflection_max_len, or set reflection.form=quote.",
    ),
    "reflections-invalid": (
        "Most reflections are invalid: they fail the keyword check.",
        "Empty reflection.diagnosis_words and reflection.remedy_words, raise warm_start.steps, or set "
        "reflection.form=quote.",
    ),
    "reflections-constant": (
        "The reflections do not vary with what happened, so the writer passes nothing on.",
        "Set reflection.form=quote, or raise memory.reflection_max_len and loss.reflection_entropy. A reflect hook "
        "must state what was seen; warm_start.reflect_hook=false ignores it.",
    ),
    "reader-ignores-reflections": (
        "The reflections vary, but the agent ignores them: it acts no better for having its own.",
        "Read some. If they lack the fact that matters, raise memory.reflection_max_len. If they hold it, raise "
        "training.updates and loss.action_entropy.",
    ),
    "actions-invalid": (
        "Most actions are invalid.",
        "Use actions.mode=choice or more warm_start.steps, or allow more actions.max_tokens.",
    ),
    "replies-cut-off": (
        "Most replies are cut off at their cap.",
        "Raise prompts.thinking_tokens, actions.max_tokens or memory.reflection_max_len.",
    ),
    "entropy-gone-early": (
        "Entropy was gone early: the agent stopped trying other actions before it had learnt to use its memory.",
        "Raise loss.action_entropy, or lower training.learning_rate.",
    ),
    "no-reward-variance": (
        "Most groups have no advantage: their members' rewards do not vary, so they teach nothing.",
        "Raise training.batch_size, sampling.temperature or loss.action_entropy, or reward partial success.",
    ),
    "still-improving": ("The agent was still improving when the run ended.", "Raise training.updates, and --resume."),
}
_MOST, _NEARLY_ALL = 0.5, 0.95
_GONE = 0.9  # of the first update's entropy
_FEWEST_PROBES, _PROBES = 24, 64


def _most(row: Row, rate: str) -> bool:
    return (row.get(rate) or 0) > _MOST


def early_causes(row: Row) -> Iterator[str]:
    """What one update's metrics show. Late in a run, the last two are expected of any policy that has settled."""
    if _most(row, "reflection_cut_off_rate"):
        yield "reflections-cut-off"
    elif _most(row, "cut_off_rate"):
        yield "replies-cut-off"
    if row["valid_reflection_rate"] is not None and not _most(row, "valid_reflection_rate"):
        yield "reflections-invalid"
    if _most(row, "invalid_action_rate"):
        yield "actions-invalid"
    rewards = row["reward_by_episode"]
    if row["success_rate"] < _NEARLY_ALL and rewards[-1] - rewards[0] <= row.get("reward_spread", 0) / 2:
        if (row["entropy_decay"] or 0) > _GONE:
            yield "entropy-gone-early"
        if _most(row, "zero_advantage_rate"):
            yield "no-reward-variance"


def tasks_differ(runner: Runner, assignments: Sequence[Assignment]) -> bool:
    """Whether another task ever changes an episode that has the same chance events and the same random actions."""
    environment = runner.environment
    if runner.players or environment.workers or environment.items("train") or len(assignments) < _FEWEST_PROBES:
        return True  # it would cost too much to tell, or is plain
    own = [replace(each, tasks=each.tasks[:1]) for each in assignments[:: max(1, len(assignments) // _PROBES)]]
    others = [
        replace(each, tasks=[replace(other.tasks[0], seat=each.tasks[0].seat)])
        for each, other in zip(own, reversed(own), strict=True)
    ]
    played = runner.play(own + others, Script(runner.prompter, random_action))
    seen = [[episode.transcript for episode in meta.episodes] for meta in played]
    return seen[: len(own)] != seen[len(own) :]


def _top_share(weighted: Iterable[tuple[Hashable, float]]) -> float:
    totals: Counter[Hashable] = Counter()
    for value, weight in weighted:
        totals.update({value: weight})
    return max(totals.values()) / totals.total()


def _acts_alike_whatever_it_remembers(outcomes: Sequence[Outcome]) -> bool:
    memories, actions = defaultdict(set), defaultdict(set)
    for played in (outcome.played for outcome in outcomes if outcome.number):
        for count, turn in enumerate(turns := played.transcript.turns):
            memories[turns[:count], turn.observation].add(played.memory)
            actions[turns[:count], turn.observation].add(turn.action)
    tested = [situation for situation, remembered in memories.items() if len(remembered) > 1]
    return bool(tested) and all(len(actions[situation]) == 1 for situation in tested)


def _test_causes(scored: Evaluation) -> Iterator[str]:
    """What the test episodes show: is it the writer that fails, or the reader?"""
    summary, reflected = scored.summary, [outcome for outcome in scored.outcomes if outcome.played.reflections]
    calls = [outcome.played.reflections[0] for outcome in reflected]
    if summary["invalid_rate"] > _MOST:
        yield "actions-invalid"
    if not any(call.reply.text for call in calls):  # a script writes none
        return
    if sum(call.reply.cut_off for call in calls) > _MOST * len(calls):
        yield "reflections-cut-off"
    if sum(not call.valid for call in calls) > _MOST * len(calls):
        yield "reflections-invalid"
    if not summary["exact"] and summary["samples"] < MIN_SAMPLES:
        return
    texts = _top_share((call.text, outcome.weight) for call, outcome in zip(calls, reflected, strict=True))
    episodes = _top_share((outcome.played.transcript, outcome.weight) for outcome in reflected)
    swapped = scored.leads.get("swapped")
    if texts >= _NEARLY_ALL > episodes:
        yield "reflections-constant"
    elif _acts_alike_whatever_it_remembers(scored.outcomes) or (swapped and not is_gain(swapped["reward"])):
        yield from ["reader-ignores-reflections"] * (texts < _NEARLY_ALL)


def _is_rising(rows: Sequence[Row]) -> bool:
    """Over the second half of the run. Training reward also rises as exploration fades, so validation must agree."""
    late = rows[len(rows) // 2 :]
    rewards = [row["reward_by_episode"][-1] for row in late]
    if len(late) < 3 or len(set(rewards)) == 1:
        return False
    from scipy.stats import linregress  # slow to import

    checks = [row["guard"]["scores"]["reward"] for row in rows if row.get("guard")]
    validation_rose = len(checks) < 2 or checks[-1] > checks[-2]
    return validation_rose and bool(linregress(range(len(late)), rewards, alternative="greater").pvalue < 0.01)


def _training_causes(rows: Sequence[Row]) -> Iterator[str]:
    """A cause counts if it shows in a quarter of the run's first half."""
    early = rows[: (len(rows) + 1) // 2]
    counts = Counter(cause for row in early for cause in early_causes(row))
    yield from (cause for cause in ("entropy-gone-early", "no-reward-variance") if 4 * counts[cause] > len(early))
    if rows and "replies-cut-off" in early_causes(rows[-1]):
        yield "replies-cut-off"
    if _is_rising(rows):
        yield "still-improving"


def diagnose(scored: Evaluation, rows: Sequence[Row] = (), tasks_differ: bool = True) -> list[dict[str, str]]:
    """From the test episodes and, after training, its metrics. Empty when all is well."""
    summary = scored.summary
    first, last = summary["episodes"][0], summary["episodes"][-1]
    ceilings = summary["ceiling"] and Ceilings(**summary["ceiling"])
    if summary["adaptation"] is not None:
        solved = summary["adaptation"] - (summary["adaptation_ci95"] or 0) >= 0.9
    else:
        solved = last["success_rate"] >= _NEARLY_ALL
    causes = set() if solved else {*_test_causes(scored), *_training_causes(rows)}
    no_headroom = ceilings and ceilings.adaptive is not None and not headroom(ceilings)
    gains = is_gain(summary["over_first_episode"])
    if last is not first and not gains and (no_headroom or not tasks_differ):
        causes = causes - {"reader-ignores-reflections", "reflections-constant"} | {"nothing-to-adapt-to"}
    return [
        {"cause": cause, "message": message, "fix": fix}
        for cause, (message, fix) in FINDINGS.items()
        if cause in causes
    ]
