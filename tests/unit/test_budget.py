"""`memory.budget`, and edits to memory that must lose nothing."""

from random import Random

import pytest
from stand_ins import Corridor, Puppet, play, runner_for
from support import tiny_model_folder

import mage
from mage.agent.budget import condensed, estimated_tokens
from mage.agent.conversation import Conversation
from mage.agent.memory import BLANK, Memory, Transcript
from mage.agent.passages import sentences
from mage.agent.policy import Kind, Reply
from mage.models.local.quoting import fitted
from mage.rollout.driver import drive

PLAIN = {"prompts.brief": False}
MERGING = {"memory.rule": "playbook", "memory.history_window": 1}


def after_notes(notes, overrides, memory=BLANK, merged=None, room=float("inf")):
    written = iter(notes)
    puppet = Puppet(write=lambda request: merged if request.kind is Kind.MERGE else next(written), room=room)
    agent = Conversation(runner_for(Corridor(), PLAIN | overrides).prompter, memory)
    for _ in notes:
        drive([agent.end_episode(Transcript((), "Over.", 0), 0)], {None: puppet})
    return agent.memory


@pytest.mark.parametrize("mode", ["reflections", "history", "both"])
@pytest.mark.parametrize("seed", range(4))
def test_memory_never_adds_more_than_its_budget_to_a_prompt(mode, seed):
    rng = Random(seed)
    budget = rng.choice((16, 40, 90))
    puppet = Puppet(write=lambda _: " ".join(f"word{rng.randrange(99)}" for _ in range(rng.randrange(1, 30))))
    runner = runner_for(Corridor(rng.choice((1, 5))), PLAIN | {"memory.mode": mode, "memory.budget": budget})
    play(runner, puppet, episodes=20)
    added = []
    for ask in (ask for ask in puppet.requests if ask.kind is Kind.ACTION):
        bare = runner.prompter.prompt(Kind.ACTION, BLANK, ask.transcript, ask.actions)
        added.append(estimated_tokens(ask.prompt.user) - estimated_tokens(bare.user))
    assert budget / 3 < max(added) <= budget + 1  # the estimate rounds up


def test_a_local_model_counts_the_budget_in_its_own_tokens(tmp_path):
    agent = mage.Agent.from_model(tiny_model_folder(tmp_path), {"memory.budget": 40}, rules="Play.")
    prompter, chat = agent._conversation.prompter, agent._policy.chat

    def tokens(memory):
        return len(chat.encode(prompter.prompt(Kind.ACTION, memory, Transcript(last="Go."), ())).ids)

    notes = tuple(f"zq{number}." for number in range(30))
    kept = prompter.within_budget(Memory(reflections=notes)).reflections
    one_more = notes[-len(kept) - 1 :]
    assert tokens(Memory(reflections=kept)) - tokens(BLANK) <= 40 < tokens(Memory(reflections=one_more)) - tokens(BLANK)


def test_a_budget_needs_no_window_and_keeps_one_that_is_given():
    notes = [f"n{number}." for number in range(6)]
    assert after_notes(notes, {"memory.budget": 64}).reflections == tuple(notes)
    assert after_notes(notes, {"memory.budget": 64, "memory.history_window": 2}).reflections == ("n4.", "n5.")


def test_a_note_that_later_ones_repeat_leaves_before_an_older_one_that_none_does():
    kept = after_notes(["Rome.", "tea. red.", *["Tea.", "red."] * 20], {"memory.budget": 16}).reflections
    assert kept[0] == "Rome." and set(kept[1:]) == {"Tea.", "red."}


def one_too_many(notes):
    return condensed(Memory(reflections=notes), lambda memory: memory.reflections != notes).reflections


def test_a_statement_that_a_later_one_corrects_leaves_first_and_then_one_that_is_repeated():
    rome, golf, ale = "For city, choose Rome.", "For sport, choose golf.", "For drink, choose ale."
    kept = one_too_many(("Hello.", rome, f"For drink, choose tea. {golf}", rome, ale))
    assert kept == ("Hello.", rome, golf, rome, ale)
    assert one_too_many(kept) == ("Hello.", golf, rome, ale)
    assert one_too_many(("旧。", "关于饮，选择茶。", "关于饮，选择酒。")) == ("旧。", "关于饮，选择酒。")


@pytest.mark.parametrize(
    "notes",
    [
        ("Next time, avoid the red door.", "Next time, take the lamp."),
        ("我应该选择茶，因为“鲍勃喜欢茶。”", "我应该选择茶，因为“安娜讨厌酒。”"),
        ('I should choose tea because "Bob said: tea. Later, he left."', "Later, it rained."),
    ],
)
def test_notes_that_only_begin_alike_correct_nothing(notes):
    assert one_too_many(("Old chatter.", *notes)) == notes


def test_an_account_of_an_episode_leaves_whole_or_not_at_all():
    notes = [f"At turn 1, I said {number}. It was {number % 3} off." for number in range(12)]
    kept = after_notes(notes, {"memory.budget": 60}).reflections
    assert len(kept) > 2 and set(kept) < set(notes)


@pytest.mark.parametrize("last", ["", Reply("and then a very long ramble that never", cut_off=True)])
def test_a_note_that_is_empty_or_cut_off_pushes_none_out(last):
    notes = [f"n{number}." for number in range(20)]
    assert after_notes([*notes, last], {"memory.budget": 16}) == after_notes(notes, {"memory.budget": 16})


def test_a_playbook_that_passes_the_budget_is_shown_in_part_and_kept_whole():
    playbook = Memory("\n".join(f"Gate {number} opens." for number in range(50)))
    prompter = runner_for(Corridor(), PLAIN | {"memory.budget": 32}).prompter
    shown = prompter.within_budget(playbook)
    assert 20 < prompter.memory_tokens(shown) <= 32 and playbook.playbook.endswith(shown.playbook)
    assert after_notes(["Knock."], {"memory.budget": 32}, playbook) == playbook._replace(reflections=("Knock.",))


@pytest.mark.parametrize(("merged", "room"), [("", 999), (Reply("Gate 1", cut_off=True), 999), ("Nothing.", 125)])
def test_a_merge_that_is_empty_cut_off_or_blind_loses_nothing(merged, room):
    playbook = "Gate 1 opens at dawn.\nGate 2 opens at dusk."
    memory = after_notes(["Knock.", "Wait."], MERGING, Memory(playbook), merged, room)
    assert memory == Memory(f"{playbook}\nKnock.", ("Wait.",))


def test_an_observation_is_cut_only_if_it_cannot_fit_and_then_says_so(caplog):
    def seen(room):
        puppet, agent = Puppet(room=room), Conversation(runner_for(Corridor()).prompter)
        drive([agent.act(f"Start {'long ' * 2000}SECRET {'long ' * 2000}end", ("go",), 0)], {None: puppet})
        return puppet.prompts[0].user

    assert "SECRET" in seen(30_000)
    assert len(cut := seen(6000)) > 3000 and cut.startswith("Start") and cut.endswith("end") and "[…]" in cut


def test_a_sentence_does_not_end_at_an_abbreviation():
    text = "Dr. Rao lives at No. 9 on St. Anne Road, e.g. by the U.S. base. No. It is 3.5 miles."
    assert list(sentences(text)) == [
        "Dr. Rao lives at No. 9 on St. Anne Road, e.g. by the U.S. base.",
        "No.",
        "It is 3.5 miles.",
    ]


@pytest.mark.parametrize("number", ["12,500", "10:45", "3.75", "12 500", "1,234,567"])
@pytest.mark.parametrize("cap", [6, 8, 12])
def test_a_quoted_sentence_is_never_parted_inside_a_number(number, cap):
    text = f"She says that she would have taken {number} coins for the old brass lamp."
    assert any(number in part.text for part in fitted(text, cap, lambda words: tuple(map(len, words.split()))))
