"""What the agent remembers, and what its prompts hold."""

import re
from collections import Counter
from random import Random

import pytest
from stand_ins import Corridor, Puppet, embed_letters, play, runner_for

from mage.agent.memory import BLANK, Memory, Transcript, Turn, forget
from mage.agent.playbook import MAX_BYTES, load_library, load_playbook, save_playbook
from mage.agent.policy import Kind, Reply
from mage.agent.retrieval import recall
from mage.config.agent import AgentSettings
from mage.config.loading import amend
from mage.core.errors import InputError
from mage.envs.protocol import Ending
from mage.rollout.scripted import demonstrator


def last_prompt(overrides, episodes=3, length=2):
    puppet = Puppet()
    play(runner_for(Corridor(length), overrides), puppet, episodes)
    return puppet.prompts[-1].user


def mentioned(pattern, text):
    return list(dict.fromkeys(re.findall(pattern, text)))


@pytest.mark.parametrize(
    ("mode", "walks", "notes"),
    [("reflections", "3", "12"), ("history", "123", ""), ("both", "123", "12"), ("none", "3", "")],
)
def test_what_each_mode_keeps(mode, walks, notes):
    prompt = last_prompt({"memory.mode": mode})
    assert (mentioned(r"walk(\d)", prompt), mentioned(r"reflection(\d)", prompt)) == (list(walks), list(notes))


@pytest.mark.parametrize(("window", "kept"), [(1, "5"), (3, "345"), (None, "12345")])
def test_the_window_keeps_the_newest(window, kept):
    prompt = last_prompt({"memory.mode": "both", "memory.history_window": window}, episodes=6)
    assert (mentioned(r"walk(\d)", prompt), mentioned(r"reflection(\d)", prompt)) == ([*kept, "6"], list(kept))


@pytest.mark.parametrize(("window", "steps"), [(0, "3"), (2, "123"), (9, "0123")])
def test_the_step_window_hides_old_observations_and_keeps_actions(window, steps):
    prompt = last_prompt({"memory.step_window": window}, length=4)
    assert (mentioned(r"step(\d)", prompt), prompt.count("> go")) == (list(steps), 3)


def test_a_reflection_follows_each_episode_but_the_last_and_sees_all_of_it():
    puppet = Puppet()
    [meta] = play(runner_for(Corridor(), {"memory.step_window": 0, "memory.reflection_max_len": 17}), puppet)
    assert [len(episode.reflections) for episode in meta.episodes] == [1, 1, 0]
    prompt = meta.episodes[1].reflections[0].prompt
    assert prompt.user == "- reflection1\nwalk2-step0\n> go\nwalk2-step1\n> go\nwalk2-step2 Score 1"
    assert (prompt.system, prompt.max_tokens, prompt.choices) == ("RULES", 17, ())


def test_only_a_reflections_final_text_is_checked_and_remembered():
    puppet = Puppet(write=lambda _: "<think>because I should</think> plain")
    [meta] = play(runner_for(Corridor()), puppet, episodes=2)
    assert meta.episodes[1].memory.reflections == ("plain",)
    assert not meta.episodes[0].reflections[0].valid


def test_reflections_that_leave_the_window_are_merged():
    puppet = Puppet()
    [meta] = play(runner_for(Corridor(), {"memory.rule": "playbook", "memory.history_window": 1}), puppet, episodes=4)
    assert puppet.asked(Kind.MERGE) == ["- reflection1\nMerge", "Playbook: merge1\n- reflection2\nMerge"]
    assert meta.episodes[-1].memory == Memory("merge2", ("reflection3",))


def test_an_empty_merge_is_invalid_and_loses_no_playbook():
    merges = iter(["kept", ""])
    puppet = Puppet(write=lambda request: next(merges) if request.kind is Kind.MERGE else "note")
    [meta] = play(runner_for(Corridor(), {"memory.rule": "playbook", "memory.history_window": 1}), puppet, episodes=4)
    assert (meta.episodes[-1].memory.playbook, meta.episodes[2].reflections[1].valid) == ("kept\nnote", False)


@pytest.mark.parametrize("language", ["en", "zh"])
def test_the_prompt_stays_bounded_over_fifty_episodes(language):
    def longest_prompts(memory):
        runner = runner_for("kuhn", {"memory": memory, "language": language})
        script = demonstrator(runner.environment, runner.prompter)
        [meta] = play(runner, script, episodes=50, opponent=runner.environment.opponents[1])
        return [len(episode.actions[0].prompt.user) for episode in meta.episodes]

    bounded = longest_prompts({"rule": "playbook", "history_window": 1})
    assert max(bounded[10:]) < 1.5 * max(bounded[:10])
    assert longest_prompts({"history_window": None})[-1] > 10 * max(bounded)


def test_forgetting_goes_oldest_first_and_keeps_the_task():
    old, new = Transcript(last="old"), Transcript(last="new")
    task, second, third = (Turn(seen, "go") for seen in "123")
    memory, episode = Memory("book", ("a", "b"), (old, new)), Transcript((task, second, third), "now")
    assert [forget(memory, episode, count) for count in (1, 3, 4, 5, 6, 7)] == [
        (Memory("book", ("a", "b"), (new,)), episode),
        (Memory("book", ("b",)), episode),
        (Memory("book"), episode),
        (BLANK, episode),
        (BLANK, Transcript((task, third), "now")),
        (BLANK, Transcript((task,), "now")),
    ]


def test_overflow_drops_the_oldest_memory_from_the_prompt_alone_and_is_counted():
    puppet = Puppet(room=len("- reflection3\n- reflection4\nwalk5-step0\n> go\nwalk5-step1"))
    [meta] = play(runner_for(Corridor(), {"memory.history_window": None}), puppet, episodes=5)
    last = meta.episodes[-1]
    assert (mentioned(r"reflection(\d)", last.actions[-1].prompt.user), last.actions[-1].dropped) == (["3", "4"], 2)
    assert len(last.memory.reflections) == 4
    assert {prompt.system for prompt in puppet.prompts} == {"RULES"}


def test_a_prompt_that_can_never_fit_is_a_failure_and_not_a_loss():
    [meta] = play(runner_for(Corridor()), Puppet(room=3))
    assert (meta.failure, meta.episodes) == (Ending.CONTEXT_OVERFLOW, [])
    assert "model.context_tokens" in meta.failure_message


def test_a_long_observation_is_shortened_in_prompts():
    assert last_prompt({"prompts.observation_max_chars": 6}, episodes=1, length=1) == "walk […] p0"


def test_recall_takes_the_nearest_note_with_the_one_it_links_to():
    notes = ["aab", "xxy", "abc", "zzz"]
    assert recall(notes, "ccb", 2, embed_letters) == ("aab", "abc")
    assert recall(notes, "z", 1, embed_letters) == ("zzz",)
    assert recall(notes, "z", 4, embed_letters) == tuple(notes)


def test_retrieval_keeps_every_note_and_shows_those_near_the_observation():
    notes = iter(["xyz", "walk step", "qqq", "zzz"])
    puppet = Puppet(write=lambda _: next(notes))
    runner = runner_for(Corridor(1), {"memory.rule": "retrieval", "memory.history_window": 1}, embed_letters)
    [meta] = play(runner, puppet, episodes=5)
    assert (len(meta.episodes[-1].memory.reflections), puppet.prompts[-1].user) == (4, "- walk step\nwalk5-step0")


def tallied(notes, first=BLANK, **memory):
    """The memory after each note."""
    settings = {f"memory.{key}": value for key, value in {"rule": "tally", "history_window": 1, **memory}.items()}
    rule, kept = runner_for(Corridor(1), settings).prompter.memory_rule, first
    for note in notes:
        kept = rule.keep(kept._replace(reflections=(*kept.reflections, note)), Transcript())
        yield kept


@pytest.mark.parametrize("seed", range(5))
def test_a_tally_counts_every_sentence_that_has_left_the_window(seed):
    rng, said = Random(seed), ("Arm A paid.", "Arm A failed.", "2 × 3 is 6.", "Dr. Wu left!", "对手弃牌。")
    notes = [rng.choices(said, k=rng.randint(1, 4)) for _ in range(40)]
    *_, kept = tallied([rng.choice(" \n").join(note) for note in notes], history_window=2)
    counts = Counter(sentence for note in notes[:-2] for sentence in note)
    assert kept.playbook.splitlines() == ["Tally:", *(f"{count} × {said}" for said, count in counts.items())]
    assert len(kept.reflections) == 2


def test_a_full_tally_keeps_its_commonest_sentences_and_the_users_own_lines():
    notes = ["Rain fell.", "Rain fell.", "Fog rose.", "Sun shone.", "Long " * 30, "Done."]
    first = Memory("2 × 500 mg is my dose\r\n\r\nTALLY: \r\n7 × Wind blew.\r\nAsk twice.")
    *_, kept = tallied(notes, first, playbook_max_len=18)
    counts = ["Tally:", "7 × Wind blew.", "2 × Rain fell.", "1 × Sun shone."]
    assert kept.playbook.splitlines() == ["2 × 500 mg is my dose", "Ask twice.", *counts]


def test_a_budget_hides_whole_lines_of_a_tally_and_the_rarest_first():
    memory = Memory("Tally:\n1 × Arm B failed.\n31 × Arm C paid.\n2 × Arm A paid.\n9 × Arm C failed.")
    prompter = runner_for(Corridor(1), {"memory.rule": "tally", "memory.budget": 16}).prompter
    shown = prompter.within_budget(prompter.memory_rule.recall(memory, ""))
    assert shown.playbook == "Tally:\n31 × Arm C paid.\n9 × Arm C failed."


def test_a_tally_from_a_folder_of_playbooks_keeps_its_counts(tmp_path):
    save_playbook(Memory("Tally:\n9 × It rained.", ("Fog rose.",)), tmp_path / "book.md")
    settings = {"memory.rule": "tally", "memory.history_window": 1, "memory.playbook_from": str(tmp_path)}
    [meta] = play(runner_for(Corridor(1), settings, embed_letters), Puppet(write=lambda _: "It rained."), episodes=3)
    assert meta.episodes[-1].memory.playbook == "Fog rose.\nTally:\n10 × It rained."


@pytest.mark.parametrize("rule", ["playbook", "tally"])
def test_a_rule_for_notes_that_leave_the_window_needs_one(rule):
    with pytest.raises(InputError, match="history_window"):
        amend(AgentSettings(), {"memory.rule": rule, "memory.history_window": None})


def test_a_tally_reaches_the_prompt_with_no_call_to_merge():
    puppet = Puppet(write=lambda _: "It rained.")
    [meta] = play(runner_for(Corridor(1), {"memory.rule": "tally", "memory.history_window": 1}), puppet, episodes=5)
    assert puppet.prompts[-1].user == "Playbook: Tally:\n3 × It rained.\n- It rained.\nwalk5-step0"
    assert Kind.MERGE not in {call.kind for call in meta.calls()}


LEARNT = Memory("Jack bet.\n对手弃牌。", ("-1 chip, because I called.", "**Fold** more.", "2. is too low"))


def test_a_playbook_file_gives_back_what_was_saved(tmp_path):
    save_playbook(LEARNT, tmp_path / "book.md")
    assert load_playbook(tmp_path / "book.md") == LEARNT


@pytest.mark.parametrize(
    "text",
    [
        "Bluff.\n## Recent reflections\n- one two\n- three",
        "\ufeff# MAGE Playbook\r\n\r\n  Bluff.  \r\n\r\n# RECENT REFLECTIONS:\r\n* one\r\n  two\r\n•three\r\n-\r\n",
        "Bluff.\n**Recent reflections**\n1. one two\n2) three",
    ],
)
def test_a_playbook_as_people_edit_it(text, tmp_path):
    (tmp_path / "book.md").write_bytes(text.encode())
    assert load_playbook(tmp_path / "book.md") == Memory("Bluff.", ("one two", "three"))


@pytest.mark.parametrize(
    ("text", "message"),
    [("\n", "empty"), ("# MAGE playbook, format 2\nx", "Upgrade"), ("x" * (MAX_BYTES + 1), "larger")],
    ids=["empty", "newer", "large"],
)
def test_a_bad_playbook_is_named(text, message, tmp_path):
    (tmp_path / "book.md").write_text(text)
    with pytest.raises(InputError, match=f"book.md.*{message}"):
        load_playbook(tmp_path / "book.md")


def test_a_playbook_file_is_the_first_memory(tmp_path):
    (tmp_path / "book.txt").write_text("Always go.")
    prompt = last_prompt({"memory.playbook_from": str(tmp_path / "book.txt")}, episodes=1, length=1)
    assert prompt == "Playbook: Always go.\nwalk1-step0"


def test_a_folder_of_playbooks_is_searched_with_the_first_reflection(tmp_path):
    with pytest.raises(InputError, match="must hold 1 to"):
        load_library(tmp_path)
    for name, text in {"a.md": "aaa", "b.MD": "zzz", "._a.md": "\0", "notes.pdf": "\0"}.items():
        (tmp_path / name).write_text(text)
    runner = runner_for(Corridor(), {"memory.playbook_from": str(tmp_path)}, embed_letters)
    [meta] = play(runner, Puppet(write=lambda _: Reply("fizz")))
    assert [episode.memory.playbook for episode in meta.episodes] == ["", "zzz", "zzz"]


def test_a_template_replaces_the_shipped_one_and_text_is_never_a_template(tmp_path):
    (tmp_path / "Action.J2").write_bytes("\ufeff{{ memory.reflections[-1:] | join }}\r\n{{ actions[1] }}".encode())
    puppet = Puppet(write=lambda _: "{{ 6 * 7 }} <b>")
    play(runner_for(Corridor(), {"prompts.folder": str(tmp_path)}), puppet, episodes=2)
    assert puppet.prompts[-1].user == "{{ 6 * 7 }} <b>\nstay"
    assert "Score 1" in puppet.asked(Kind.REFLECTION)[0]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("actoin.j2", "", "Did you mean 'action.j2'"),
        ("action.txt", "", "holds no .j2"),
        ("action.j2", "\n{% if %}", "action.j2, line 2"),
        ("action.j2", "{{ observation }}", "action.j2: 'observation' is undefined"),
        ("system.j2", "{{ rules.__class__.__mro__ }}", "unsafe"),
    ],
)
def test_a_bad_template_is_named(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        last_prompt({"prompts.folder": str(tmp_path)})


def test_a_reflection_that_sees_no_memory_keeps_its_turns_when_actions_overflowed():
    settings = {"memory.history_window": None, "memory.reflection_sees_memory": False}
    puppet = Puppet(room=60, write=lambda _request: "x" * 25)
    [meta] = play(runner_for(Corridor(), settings), puppet, episodes=6)
    assert meta.episodes[-2].actions[-1].dropped > 2
    assert all("step0" in prompt for prompt in puppet.asked(Kind.REFLECTION))
