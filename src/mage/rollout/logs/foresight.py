"""A meta-episode of a log. The agent cannot change what was said, so an episode pays for foreseeing it.

The reward is how many nats the notes add to a reader's log-probability of the conversation's personal words.
"""

from collections.abc import Iterator

from mage.agent.conversation import Call, Conversation
from mage.agent.memory import BLANK, Memory, Transcript
from mage.agent.parsing import shorten
from mage.agent.passages import WORD
from mage.agent.policy import Foreseen, Kind, Prompt, Reply, Request
from mage.agent.prompter import Prompter
from mage.core.keys import derive
from mage.envs.protocol import Ending
from mage.rollout.driver import Process
from mage.rollout.logs.environment import Log, LoggedEpisode
from mage.rollout.logs.habits import Habits
from mage.rollout.trajectory import MetaEpisode, PlayedEpisode

_MESSAGE_CHARS, _PASSED_OVER_CHARS, _MOST_CHARS = 1000, 200, 4000


def _parts(conversation: Transcript, paid: bool) -> Iterator[tuple[str, bool]]:
    """Each message after the opening, and whether it is to be foreseen."""
    for turn, answer in zip(conversation.turns, conversation.observations[1:], strict=True):
        yield shorten(turn.action, _MESSAGE_CHARS if paid else _PASSED_OVER_CHARS), paid
        yield shorten(answer, _MESSAGE_CHARS), True


def foresight_prompt(prompter: Prompter, habits: Habits, memory: Memory, conversation: Transcript) -> Prompt:
    """The prompt that a player would have had for its first action, with the rest of the conversation as the reply."""
    opening = shorten(conversation.observations[0], _MESSAGE_CHARS)
    parts = list(_parts(conversation, habits.paid(conversation)))
    if not any(conversation.observations[1:]):  # the opening is all that the user said
        opening, parts = "", [(opening, True), *parts]
    text, spans = "", list[tuple[int, int]]()
    for part, counts in parts:
        if counts and len(text) < _MOST_CHARS:
            personal = (word for word in WORD.finditer(part) if not habits.is_common(word[0].casefold()))
            spans += [(len(text) + word.start(), len(text) + word.end()) for word in personal]
        text += f"{part}\n"
    situation = Transcript(last=opening)
    shown = prompter.within_budget(prompter.memory_rule.recall(memory, opening))
    own, blank = (prompter.prompt(Kind.ACTION, each, situation, ()) for each in (shown, BLANK))
    foreseen = Foreseen(text[: spans[-1][1]], tuple(spans), blank.user) if spans and own != blank else None
    return Prompt(own.system, own.user, 0, foreseen=foreseen)


def logged_episodes(log: Log, prompter: Prompter, meta: MetaEpisode) -> Process[None]:
    assignment, agent = meta.assignment, Conversation(prompter)
    history, places = log.window(meta.task, len(assignment.tasks))
    for number, place in enumerate(places):
        if assignment.memories is not None:
            agent.restart(assignment.memories[number])
        logged, episode, key = history[place], LoggedEpisode(history[place]), derive(assignment.key, number)
        prompt = foresight_prompt(prompter, log.habits, agent.memory, logged)
        gain = (yield Request(prompt, key, episode=episode)).foresight if prompt.foreseen else 0.0
        for turn in logged.turns:
            agent.took(agent.transcript(turn.observation).last, turn.action, ())
        calls = [Call(Kind.ACTION, prompt, Reply(turn.action), turn.action) for turn in logged.turns]
        for last in calls[-1:]:
            last.reward = gain
        ending = Ending.WIN if gain > 0 else Ending.LOSS if gain < 0 else Ending.DRAW
        played = PlayedEpisode(agent.memory, agent.transcript(logged.last, logged.reward), gain, ending, calls, {})
        if place != places[-1] and assignment.memories is None:
            played.reflections = yield from agent.end_episode(played.transcript, derive(key, "reflect"), episode)
        meta.episodes.append(played)
