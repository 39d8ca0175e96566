"""A dense lesson in reading: from where it acts, the model names the tokens that it has read and is about to observe.

Reward says only whether one action worked. The next observation often says more, and foreseeing it takes the same
reading of the reflections that acting does. Naming what it has read brings those facts to one place, where they can
be combined. The tokens are an unordered bag, so they need no position of their own.
"""

from collections import Counter
from collections.abc import Iterable

from mage.agent.policy import Prompt, Record
from mage.models.local.model import LocalModel
from mage.rollout.trajectory import MetaEpisode
from mage.training.batch import Example

_READ_TOKENS, _COMING_TOKENS = 32, 16  # the nearest on each side
_READ_SHARE = 0.75


def forecasts(played: Iterable[MetaEpisode], model: LocalModel, weight: float, temperature: float) -> list[Example]:
    """Each action adds `weight` times the mean surprise of those tokens."""
    followed: dict[Prompt, Counter[str]] = {}
    for episode in (episode for meta in played if weight for episode in meta.episodes):
        observed = [*(turn.observation for turn in episode.transcript.turns[1:]), episode.transcript.last]
        for call, text in zip(episode.actions, observed, strict=False):
            followed.setdefault(call.prompt, Counter())[text] += 1
    texts = {text for observations in followed.values() for text in observations}
    coming = {text: model.chat.tokens(f"\n{text}")[:_COMING_TOKENS] for text in texts}
    examples = []
    for prompt, observations in followed.items():
        if model.fits(prompt):
            ids = model.chat.encode(prompt).ids
            parts = [(ids[-_READ_TOKENS:], _READ_SHARE * observations.total())]
            parts += [(coming[text], (1 - _READ_SHARE) * count) for text, count in observations.items()]
            bag: dict[int, float] = {}
            for tokens, share in parts:
                for token in tokens:
                    bag[token] = bag.get(token, 0.0) + weight * share / len(tokens)
            examples.append(Example(Record(ids, (0,), (0.0,), temperature, (None,)), is_action=True, bag=bag))
    return examples
