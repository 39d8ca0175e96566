"""Say whether an agent adapts, and claim no more than its intervals allow."""

from dataclasses import dataclass
from typing import Literal

from mage.evaluation.writer import UNTRAINED_WRITER
from mage.report.run import RECENT_UPDATES, Json, ReportedRun

_ROUNDING = 1e-6  # exact scores have no interval, but they do have rounding error


@dataclass(frozen=True)
class Verdict:
    tone: Literal["yes", "maybe", "no", "unknown"]
    headline: str
    reason: str


def _surely_above(value: float | None, ci95: float | None, bar: float = 0.0) -> bool:
    return value is not None and ci95 is not None and value - ci95 > bar + _ROUNDING


def is_gain(gain: Json | None) -> bool:
    return gain is not None and _surely_above(gain.get("gain"), gain.get("ci95"))


def _against_ceilings(after: Json, remembers: bool, beats_controls: bool) -> Verdict:
    score = after["adaptation"], after["adaptation_ci95"]
    if _surely_above(*score, bar=1.0 if remembers else 0.0):
        reason = "The last episode scores more than this agent possibly can. Look for a leak of hidden state."
        return Verdict("no", "Above the ceiling", reason)
    if _surely_above(*score):
        reason = "Its last episode earns more than any agent without memory can against these opponents."
        return Verdict("yes", "The agent adapts", reason)
    short = "is not shown to earn more than the best agent without memory"
    if beats_controls:
        return Verdict("maybe", "Adaptation is not proven", f"The last episode beats both controls, but {short}.")
    return Verdict("no", "No adaptation shown", f"The last episode {short}.")


def judge(run: ReportedRun) -> Verdict:
    """The strongest evidence there is decides: a ceiling, else the controls, else the first episode."""
    if not run.results:
        reason = "Test scores, controls and ceilings appear when the run ends."
        if run.metrics:
            reason += f" The chart shows training play in the latest {len(run.metrics[-RECENT_UPDATES:])} updates."
        return Verdict("unknown", "Not scored yet", reason)
    after, remembers = run.results["after"], run.recipe.memory.mode != "none"
    if len(after["episodes"]) == 1:
        return Verdict("unknown", "Only one episode", "Adaptation shows only from one episode to the next.")
    controls = [
        run.results["gain_over"][name]["reward"] for name in run.results["controls"] if name != UNTRAINED_WRITER
    ]
    beats_controls = bool(controls) and all(map(is_gain, controls))
    if after["adaptation"] is not None:
        return _against_ceilings(after, remembers, beats_controls)
    if not remembers:
        return Verdict("unknown", "No memory", "This agent keeps nothing between episodes, so it cannot adapt.")
    if beats_controls:
        reason = "Its last episode beats both controls. No ceiling says what an agent without memory could do."
        return Verdict("yes", "The agent gains from its memory", reason)
    if controls:
        return Verdict("no", "No adaptation shown", "The last episode is not shown to beat both controls.")
    # Stopping at a win makes the last episode played look better, with no learning at all.
    if is_gain(after["over_first_episode"]) and not run.recipe.protocol.stop_at_win:
        reason = "The last episode beats the first, but no control was scored. Set eval.controls=true."
        return Verdict("maybe", "Adaptation is not proven", reason)
    return Verdict("no", "No adaptation shown", "No control was scored, and the episodes alone show no gain.")
