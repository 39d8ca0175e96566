"""A dense lesson in reading: from where it acts, the model names the tokens that it has read and is about to observe.

Reward says only whether one action worked. The next observation often says more, and foreseeing it takes the same
reading of the reflections that acting does. Naming what it has read brings those facts to one place, where they can
be combined. The tokens are an unordered bag, so they need no position of their own. Each counts by how rare it is in
the batch, since a word that is always there tells nothing.
"""

import math
from collections import Counter
from collections.abc import Iterable

from mage.agent.policy import Prompt, Record, Tokens
from mage.algorithms.normaliser import OverRanks
from mage.config.training import LossSettings
from mage.models.local.model import LocalModel
from mage.rollout.trajectory import MetaEpisode
from mage.training.batch import Example

_READ_TOKENS, _COMING_TOKENS = 64, 32  # the nearest on each side


def _by_rarity(bags: Counter[Tokens], over_ranks: OverRanks) -> dict[Tokens, dict[int, float]]:
    """For each bag, its tokens' weights, which add up to 1 unless every bag has them all."""
    holders: Counter[str] = Counter(all=bags.total())
    for bag, count in bags.items():
        holders.update(dict.fromkeys(map(str, bag), count))
    totals, weights = over_ranks(holders), {}
    for bag in bags:
        rarity = {token: math.log(totals["all"] / totals[str(token)]) ** 2 for token in bag}
        whole = sum(rarity.values())
        weights[bag] = {token: value / whole for token, value in rarity.items() if value}
    return weights


def forecasts(
    played: Iterable[MetaEpisode],
    model: LocalModel,
    settings: LossSettings,
    temperature: float,
    over_ranks: OverRanks = dict,
) -> list[Example]:
    """Each action adds `loss.forecast` times the mean surprise of those tokens. `over_ranks` sums over ranks."""
    weight, read_share = settings.forecast, settings.forecast_read
    if not weight:
        return []
    followed: Counter[tuple[Prompt, str]] = Counter()
    for episode in (episode for meta in played for episode in meta.episodes):
        observed = [*(turn.observation for turn in episode.transcript.turns[1:]), episode.transcript.last]
        followed.update((call.prompt, text) for call, text in zip(episode.actions, observed, strict=False))
    texts = {text for prompt, observation in followed for text in (prompt.user, observation)}
    tokens_of = {text: model.chat.tokens(f"\n{text}") for text in texts}
    # The rules are left out: a word that they mention would never count as rare.
    cases = [
        (
            prompt,
            tokens_of[prompt.user][-_READ_TOKENS:] if read_share else (),
            tokens_of[observation][:_COMING_TOKENS],
            count,
        )
        for (prompt, observation), count in followed.items()
        if model.fits(prompt)
    ]
    read: Counter[Tokens] = Counter()
    coming: Counter[Tokens] = Counter()
    for _, before, after, count in cases:
        read[before] += count
        coming[after] += count
    read_weights, coming_weights = _by_rarity(read, over_ranks), _by_rarity(coming, over_ranks)
    bags: dict[Tokens, dict[int, float]] = {}
    for prompt, before, after, count in cases:
        bag = bags.setdefault(model.chat.encode(prompt).ids, {})
        sides = ((read_weights[before], read_share), (coming_weights[after], 1 - read_share))
        for tokens, share in sides:
            for token, part in tokens.items():
                bag[token] = bag.get(token, 0.0) + weight * share * count * part
    return [
        Example(Record(ids, (0,), (0.0,), temperature, (None,)), is_action=True, bag=bag)
        for ids, bag in bags.items()
        if bag
    ]
