"""The note that hindsight would have written: what to choose, and the words of the episode that show it.

Reward alone cannot start a writer. It reaches a note only if the agent already reads notes, and the agent learns to
read only notes that already inform. Replays tell which actions would have paid, and that gives the writer a target.
The target is never in a prompt: the writer has to find it in what the player saw.
"""

from collections.abc import Callable, Iterator, Sequence
from statistics import fmean, median
from typing import NamedTuple

from mage.agent.memory import BLANK, Transcript
from mage.agent.passages import WORD, passages, sentences
from mage.config.agent import Language
from mage.rollout.trajectory import MetaEpisode, Outcome, PlayedEpisode


class _Wording(NamedTuple):
    choose: str
    avoid: str
    either: str
    then: str
    bare: str
    because: str
    brief_choose: str
    brief_avoid: str


_WORDING = {
    "en": _Wording(
        "choose {}", "avoid {}", " or ", ", then ", "I should {}.", 'I should {} because "{}"', "{}.", "Not {}."
    ),
    "zh": _Wording("选择{}", "避免{}", "或", "，然后", "我应该{}。", "我应该{}，因为“{}”", "{}。", "不要{}。"),
}
_FEWEST_AVERAGED = 4
_MOST_NAMED = 3  # actions, in the advice for one turn


class Advice(NamedTuple):
    """For one turn."""

    actions: tuple[str, ...]
    names: tuple[str, ...]
    """What tells each from the other actions."""
    avoids: bool = False


def gains(outcomes: Sequence[Outcome]) -> dict[Outcome, float]:
    """What each action earned above the worst.

    Of those that were typed, only the best and shortest counts, and not if it merely ties with the best listed one.
    """
    typed = [outcome for outcome in outcomes if outcome.typed]
    kept = [outcome for outcome in outcomes if not outcome.typed]
    if typed:
        best = max(typed, key=lambda outcome: (outcome.reward, -len(outcome.typed)))
        is_needed = best.reward != max((outcome.reward for outcome in kept), default=None)
        kept += [best] if is_needed and best.reward > median(outcome.reward for outcome in typed) else []
    worst = min((outcome.reward for outcome in outcomes), default=0.0)
    return {outcome: outcome.reward - worst for outcome in kept if outcome.reward > worst}


def _points(meta: MetaEpisode) -> list[list[object]]:
    """For each episode's replayed turns, a key that is equal where hidden state and the episode so far are."""
    points, state = [], 0
    for episode, task in zip(meta.episodes, meta.assignment.tasks, strict=False):
        state, turns = state + episode.resumed, episode.transcript.turns
        own: list[object] = [(state, id(task), turns[:n], turns[n].observation) for n in range(len(episode.outcomes))]
        points.append(own)
    return points


def mean_outcomes(meta: MetaEpisode) -> list[list[list[Outcome]]]:
    """For each episode and turn, its outcomes averaged with those of earlier episodes that came to the same point.

    Unless hidden state changed in between, those differ from it by chance alone. The mean is also what a memory could
    have added up, so a reader can learn it from few tasks, where the luck of later episodes would drown it. A mean of
    very few would teach it to trust luck, so those are not averaged.
    """
    rewards: dict[object, list[float]] = {}
    means = []

    def mean(seen: Sequence[float]) -> float:
        return fmean(seen) if len(seen) >= _FEWEST_AVERAGED else seen[-1]

    for episode, points in zip(meta.episodes, _points(meta), strict=True):
        own = []
        for point, outcomes in zip(points, episode.outcomes, strict=True):
            for outcome in outcomes:
                rewards.setdefault((point, outcome.action), []).append(outcome.reward)
            own.append([each._replace(reward=mean(rewards[point, each.action])) for each in outcomes])
        means.append(own)
    return means


def best_throughout(meta: MetaEpisode) -> list[list[list[Outcome]]]:
    """As `mean_outcomes`, but at a point that recurs, only what earns most over the whole meta-episode is paid.

    The actor then learns each action's chance of being the best, and an untried action has a good one. So it explores,
    where a policy for the expected reward would settle for the first that seems fair.
    """
    rewards, points = dict[object, dict[str, list[float]]](), _points(meta)
    for episode, own in zip(meta.episodes, points, strict=True):
        for point, outcomes in zip(own, episode.outcomes, strict=True):
            for outcome in outcomes:
                rewards.setdefault(point, {}).setdefault(outcome.action, []).append(outcome.reward)
    best = {}
    for point, seen in rewards.items():
        if seen and min(map(len, seen.values())) >= _FEWEST_AVERAGED:
            means = {action: fmean(each) for action, each in seen.items()}
            best[point] = {action: float(mean == max(means.values())) for action, mean in means.items()}
    return [
        [
            [each._replace(reward=best[point][each.action]) for each in outcomes] if point in best else outcomes
            for point, outcomes in zip(own, episode.outcomes, strict=True)
        ]
        for episode, own in zip(meta.episodes, points, strict=True)
    ]


def _words(text: str) -> list[str]:
    return WORD.findall(text.casefold())


def mentions(text: str, name: str) -> bool:
    return bool(words := _words(name)) and set(words) <= set(_words(text))


def _names(outcomes: Sequence[Outcome]) -> dict[Outcome, str]:
    """Each action without the words that all have, such as the name of a tool."""
    shared = set.intersection(*(set(_words(outcome.action)) for outcome in outcomes))
    names = {}
    for outcome in outcomes:
        own = [word for word in WORD.finditer(outcome.action) if word[0].casefold() not in shared]
        names[outcome] = outcome.typed or (outcome.action[own[0].start() : own[-1].end()] if own else outcome.action)
    return names


def _best(outcomes: Sequence[Outcome]) -> list[Outcome]:
    gained = gains(outcomes)
    most = max(gained.values(), default=0.0)
    return [outcome for outcome, gain in gained.items() if gain == most]


def _told(transcript: Transcript) -> str:
    return "\n".join(transcript.observations)


def _advice(outcomes: Sequence[Outcome], chosen: Sequence[Outcome], told: str, avoids: bool = False) -> Advice:
    """In the order of their last mention, which a writer can follow."""
    names = _names(outcomes)
    chosen = sorted(chosen, key=lambda outcome: (told.rfind(names[outcome]), outcome.action))
    return Advice(tuple(outcome.action for outcome in chosen), tuple(names[outcome] for outcome in chosen), avoids)


def advice_on(episode: PlayedEpisode) -> list[Advice]:
    """For each turn at which the choice mattered, and the answer is short."""
    told, found = _told(episode.transcript), []
    for outcomes in episode.best_line:
        best = [each for each in _best(outcomes) if not each.typed or mentions(told, each.typed)]
        rest = [outcome for outcome in outcomes if outcome not in best] if len(best) >= _MOST_NAMED else []
        if 0 < len(rest) < min(len(best), _MOST_NAMED + 1):
            found.append(_advice(outcomes, rest, told, avoids=True))
        elif 0 < len(best) <= _MOST_NAMED:
            found.append(_advice(outcomes, best, told))
    return found


def advice_for_later(episode: PlayedEpisode, later: Sequence[PlayedEpisode]) -> Iterator[Advice]:
    """Actions that the episode mentioned but did not offer, and that paid best when they next were offered."""
    told = _told(episode.transcript)
    met = {outcome.action for outcomes in episode.outcomes for outcome in outcomes}
    for outcomes in (outcomes for each in later for outcomes in each.outcomes):
        if new := [outcome for outcome in _best(outcomes) if outcome.action not in met]:
            names = _names(outcomes)
            if mentioned := [outcome for outcome in new if mentions(told, names[outcome])]:
                yield _advice(outcomes, mentioned[:_MOST_NAMED], told)
        met |= {outcome.action for outcome in outcomes}


def is_undecided(earlier: Sequence[PlayedEpisode], episode: PlayedEpisode, later: Sequence[PlayedEpisode]) -> bool:
    """Whether it mentions an earlier action that is never offered again, so that no replay tells if that mattered."""
    told = _told(episode.transcript)
    again = {action for each in (episode, *later) for offer in each.offers for action in offer.actions}
    names = (name for each in earlier for turn in each.outcomes if turn for name in _names(turn).items())
    return any(not each.typed and each.action not in again and mentions(told, name) for each, name in names)


def _evidence(episode: PlayedEpisode, advice: Sequence[Advice]) -> set[str]:
    """For each piece of advice, the last sentence that names it and no other action of its turn."""
    seen = list(sentences(_told(episode.transcript)))
    offered = {name for turn in episode.best_line if turn for each, name in _names(turn).items() if not each.typed}
    found = set()
    for name in (name for each in advice for name in each.names):
        naming = [sentence for sentence in seen if mentions(sentence, name)]
        others = [other for other in offered if not mentions(name, other)]
        found.update([sentence for sentence in naming if not any(mentions(sentence, o) for o in others)][-1:])
    return found


def note(
    episode: PlayedEpisode,
    advice: Sequence[Advice],
    advice_holds: bool,
    fits: Callable[[str], bool],
    language: Language,
) -> str:
    """The fullest note that `fits`, or else the bare names.

    Unless advice `holds` from one episode to the next, the reader needs the situation too, so the reason is as much
    of the episode as there is room for.
    """
    wording = _WORDING[language]
    steps = (
        (wording.avoid if each.avoids else wording.choose).format(wording.either.join(each.actions)) for each in advice
    )
    plan = wording.then.join(steps)
    account, evidence = passages(BLANK, episode.transcript._replace(reward=None), language), _evidence(episode, advice)

    def written(places: Sequence[int]) -> str:
        reason = " ".join(account[place] for place in sorted(places))
        return reason if not plan else wording.because.format(plan, reason) if reason else wording.bare.format(plan)

    shows = [place for place, sentence in enumerate(account) if evidence & {sentence, sentence[:-1]}]
    rest = [] if shows and advice_holds else [place for place in range(len(account)) if place not in shows][::-1]
    kept: list[int] = []
    for place in [*shows, *rest]:
        if not fits(written([*kept, place])):
            break
        kept.append(place)
    if fits(text := written(kept)):
        return text
    brief = ((wording.brief_avoid if each.avoids else wording.brief_choose, each.names) for each in advice)
    # With a space before it, even the first name has the tokens that it had in the episode, and is easy to copy.
    return "".join(f" {form.format(name)}" for form, names in brief for name in names)
