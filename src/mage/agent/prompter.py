"""What all of an agent's conversations share: settings, rules, templates and starting memory."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NoReturn

import jinja2
from jinja2.runtime import LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment

from mage.agent.budget import Count, estimated_tokens, shown
from mage.agent.memory import BLANK, EMPTY, Memory, Transcript, Turn
from mage.agent.passages import passages
from mage.agent.playbook import load_library, load_playbook
from mage.agent.policy import Kind, Prompt
from mage.agent.remembering import Remembering
from mage.agent.retrieval import Embed, nearest
from mage.agent.template_files import read_templates
from mage.agent.tool_use import HIDDEN, ToolUse, exchanges
from mage.config.agent import AgentSettings
from mage.config.loading import amend
from mage.core.errors import InputError
from mage.envs.tools.tool import Tool

_REPLY_STARTS = {"en": "I choose the", "zh": "我选择"}
_ANY_EPISODE = Transcript(last="?")
_HARMLESS = {(LoopContext, "index"), *((kind, name) for kind in (Turn, Transcript, Memory) for name in kind._fields)}


class _Sandbox(ImmutableSandboxedEnvironment):
    """Every prompt reads these many times, and the checks would be most of its rendering."""

    def getattr(self, obj: Any, attribute: str) -> Any:
        return getattr(obj, attribute) if (type(obj), attribute) in _HARMLESS else super().getattr(obj, attribute)


def _no_encoder(_texts: Sequence[str]) -> NoReturn:
    raise InputError("This agent was built without an encoder.")


def _by_kind(acting: Callable[..., Prompt], writing: Callable[..., Prompt]) -> Callable[..., Prompt]:
    return lambda kind, *view: (acting if kind is Kind.ACTION else writing)(kind, *view)


class Prompter:
    def __init__(
        self, settings: AgentSettings, rules: str, embed: Embed | None = None, count: Count = estimated_tokens
    ) -> None:
        """`count` gives the tokens of the model that acts."""
        self.settings, self.rules, self._embed = settings, rules, embed or _no_encoder
        self.templates = read_templates(settings)
        self._jinja = _Sandbox(
            loader=jinja2.DictLoader(self.templates),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        self._variables = {
            "rules": rules,
            "brief": bool(settings.prompts.brief),
            "free": settings.actions.mode == "free",
            "reflects": settings.memory.reflects,
            "frozen_player": bool(settings.player.model),
            "budget": settings.memory.budget,
        }
        self._system, self._count = self._render("system.j2"), count
        self._tokens_with = lru_cache(maxsize=16384)(self._action_tokens)
        source = Path(settings.memory.playbook_from or "").expanduser()
        self._library = load_library(source) if settings.memory.has_playbook_folder else []
        self.first_memory = load_playbook(source) if settings.memory.playbook_from and not self._library else BLANK
        prompts = lru_cache(maxsize=16384)(self._prompt)
        self.prompt: Callable[..., Prompt] = prompts
        self._cache_clears: list[Callable[[], None]] = [prompts.cache_clear, self._tokens_with.cache_clear]
        if settings.player.model and settings.prompts.brief:  # no training teaches a frozen player what is meant
            instructed = Prompter(amend(settings, {"prompts.brief": False}), rules, count=count)
            self.prompt, self._tokens_with = _by_kind(instructed.prompt, self.prompt), instructed._tokens_with
            self._cache_clears.append(instructed.clear_caches)

    def clear_caches(self) -> None:
        for clear in self._cache_clears:
            clear()

    def as_text(self, memory: Memory) -> str:
        """The playbook, past episodes and notes, each on lines of its own."""
        past = Memory(transcripts=memory.transcripts)
        episodes = self._render("context.j2", memory=past, episode=EMPTY, hidden_turns=0) if past.transcripts else ""
        return "\n".join(filter(None, (memory.playbook, episodes, *memory.reflections)))

    def _action_tokens(self, memory: Memory) -> int:
        return self._count(self._render("action.j2", memory=memory, episode=_ANY_EPISODE, hidden_turns=0, actions=()))

    def memory_tokens(self, memory: Memory) -> int:
        """What a memory adds to an action's prompt, with its headings."""
        return self._tokens_with(memory) - self._tokens_with(BLANK)

    def fits(self, memory: Memory) -> bool:
        budget = self.settings.memory.budget
        return not budget or self.memory_tokens(memory) <= budget

    def within_budget(self, memory: Memory) -> Memory:
        return shown(memory, self.fits) if self.settings.memory.budget else memory

    @cached_property
    def _reply_start(self) -> str:
        """A chat model's first token is seldom an action, so a mask on it would measure little but spelling."""
        settings = self.settings
        start = settings.player.reply_start if settings.player.model else settings.prompts.reply_start
        if start is None:
            return "" if settings.prompts.brief else _REPLY_STARTS[settings.language]
        return start.strip()

    def _render(self, name: str, **variables: object) -> str:
        try:
            return self._jinja.get_template(name).render(self._variables, **variables).strip()
        except jinja2.TemplateSyntaxError as error:
            raise InputError(f"Template {error.name}, line {error.lineno}: {error.message}") from None
        except (jinja2.TemplateError, TypeError, ArithmeticError, RecursionError) as error:
            raise InputError(f"Template {name}: {error}") from None

    def _tool_prompt(self, memory: Memory, transcript: Transcript, hidden: int, tools: tuple[Tool, ...]) -> Prompt:
        settings, turns = self.settings, transcript.turns
        opening = Transcript(last=HIDDEN if hidden > 0 else turns[0].observation if turns else transcript.last)
        system = self._render("system.j2", free=False)  # a call needs no tags
        user = self._render("action.j2", memory=memory, episode=opening, hidden_turns=0, actions=(), free=False)
        masked, brief = settings.actions.mode == "choice", bool(settings.prompts.brief)
        use = ToolUse(tools, exchanges(transcript, hidden), masked, settings.language, brief)
        return Prompt(system, user, settings.actions.max_tokens, settings.prompts.thinking_tokens, tools=use)

    def _prompt(
        self, kind: Kind, memory: Memory, transcript: Transcript, actions: Sequence[str], tools: tuple[Tool, ...] = ()
    ) -> Prompt:
        settings = self.settings
        window = settings.memory.step_window if kind is Kind.ACTION else None
        hidden = 0 if window is None else max(0, len(transcript.turns) - window)
        if tools:
            return self._tool_prompt(memory, transcript, hidden, tools)
        actions, advised = (actions, ()) if kind is Kind.ACTION else ((), actions)
        user = self._render(f"{kind}.j2", memory=memory, episode=transcript, hidden_turns=hidden, actions=actions)
        cap = {
            Kind.ACTION: settings.actions.max_tokens,
            Kind.REFLECTION: settings.memory.reflection_max_len,
            Kind.MERGE: settings.memory.playbook_max_len,
        }[kind]
        choices = tuple(actions) if settings.actions.mode == "choice" else ()
        quotes = kind is not Kind.ACTION and settings.reflection.form == "quote"
        quotable = passages(memory, transcript, settings.language, advised) if quotes else ()
        start = self._reply_start if choices else ""
        return Prompt(self._system, user, cap, settings.prompts.thinking_tokens, choices, quotable, reply_start=start)

    @cached_property
    def memory_rule(self) -> Remembering:
        """Built at its first use, so that an export runs none of its code."""
        return Remembering(self.settings.memory, self._embed, self.fits)

    def retrieved_playbook(self, reflection: str) -> str:
        """From a folder of playbooks, the one most like a reflection."""
        if not self._library:
            return ""
        texts = [f"{saved.playbook}\n{' '.join(saved.reflections)}".strip() for saved in self._library]
        return texts[nearest(texts, reflection, self._embed)]
