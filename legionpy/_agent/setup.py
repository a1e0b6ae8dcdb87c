"""An agent's checked settings: all that its conversations share."""

import os
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any, Literal
from weakref import WeakKeyDictionary, ref

from legionpy import _models, _prompts
from legionpy._agent.instructions import check_instructions
from legionpy._agent.output import AnswerType
from legionpy._base.errors import ConfigError, optional
from legionpy._base.limits import Budget, require_number
from legionpy._base.text import storable
from legionpy._engine.pool import WorkerPool
from legionpy._engine.settings import Settings
from legionpy._models.protocol import Model, ToolSchema
from legionpy._prompts.examples import Examples
from legionpy._store.protocol import RateLimit, Store
from legionpy._tools import Offering, ToolSet

_DEFAULT_WINDOW = 100_000  # tokens; a provider's overflow error corrects it
_CHOICES = {
    "mode": ("code", "tools"),
    "code_in": ("block", "tool_call"),
    "tool_docs": ("inline", "on_demand"),
    "variables": ("conversation", "turn", "step"),
}


class Setup:
    """Has each argument of `Agent` under its own name. These need no more than a check."""

    name: str
    mode: Literal["code", "tools"]
    code_in: Literal["block", "tool_call"]
    worked_examples: bool | None
    tool_docs: Literal["inline", "on_demand"]
    variables: Literal["conversation", "turn", "step"]
    max_steps: int
    max_failures: int
    on_max_steps: Callable[..., Any] | None
    system_prompt: str | None
    show_images: bool
    context_window: int | None
    rate_limit: RateLimit | None
    store: str | os.PathLike[str] | Store | None
    context_for: Callable[[str], Any] | None

    def __init__(self, options: Mapping[str, Any]) -> None:
        vars(self).update(options)
        self._check(options)
        if vars(self).pop("model") is not None:
            self.model = _models.resolve(options["model"])
        tools = options["tools"]
        self.tools = tools if isinstance(tools, ToolSet) else ToolSet(tools)
        given = options["instructions"]
        self.given_instructions = check_instructions("" if given is None else given)
        self.instructions = given if isinstance(given, str) else ""
        self.examples = check_examples(options["examples"])
        self.budget = optional("budget", options["budget"], Budget) or Budget()
        self.answer_type = AnswerType(options["output"])
        self.sandbox = Settings.of(options)
        self.pool = WorkerPool(options["max_workers"], options["idle_seconds"])
        self.offering = self.offer(self.tools)
        self._prompts = WeakKeyDictionary[Offering, tuple[str, Sequence[Examples]]]()
        self.model_named = lru_cache(32)(_models.resolve)  # a model has connections, or weights
        # By a turn's id, its own model and output type, if it is recent and the caller keeps them.
        self.of_turns = OrderedDict[tuple[str, str], ref[Any]]()

    def _check(self, options: Mapping[str, Any]) -> None:
        if self.rate_limit is not None and self.store is None:
            raise ConfigError('rate_limit= keeps its counts in a store. Pass store="runs.db".')
        if not isinstance(self.name, str) or not self.name.strip():
            raise ConfigError(f'name= takes text, such as "support", not {self.name!r}.')
        for option, choices in _CHOICES.items():
            if (value := options[option]) not in choices:
                listed = " or ".join(f'"{choice}"' for choice in choices)
                raise ConfigError(f"{option}= takes {listed}, not {value!r}.")
        optional("system_prompt", self.system_prompt, str)
        if optional("worked_examples", self.worked_examples, bool) and self.code_in == "tool_call":
            raise ConfigError(
                'The worked examples show code in blocks. Leave out code_in="tool_call", or them.'
            )
        optional("rate_limit", self.rate_limit, RateLimit)
        require_number("max_steps", self.max_steps)
        require_number("max_failures", self.max_failures)
        if self.context_window is not None:
            require_number("context_window", self.context_window)
        for option in ("on_max_steps", "approver", "context_for"):
            if (value := options[option]) is not None and not callable(value):
                raise ConfigError(f"{option}= takes a function, not {value!r}.")

    def changed(self, **changes: Any) -> "Setup":
        """The same agent for another use. It shares the workers."""
        other = copy(self)
        vars(other).update(changes)
        other.offering = other.offer(other.tools)
        return other

    def for_turn(self, model: Model | None, answer_type: AnswerType | None) -> "Setup":
        """With a turn's own in place of the agent's, and all that follows from them."""
        if model is None and answer_type is None:
            return self
        other = copy(self)
        other.model = self.model if model is None else model
        other.answer_type = answer_type or self.answer_type
        if not self.has_model(other.model) and getattr(other.model, "context_window", None):
            other.context_window = None  # it was given for another model
        vars(other).update(_prompts=WeakKeyDictionary())
        return other

    def has_model(self, model: Model) -> bool:
        return vars(self).get("model") is model

    def check_inputs(self, inputs: object) -> None:
        if inputs and self.mode == "tools":
            raise ConfigError('inputs= become variables, so they need mode="code".')

    @cached_property
    def model(self) -> Model:
        """The default is chosen late, since serving tools over MCP needs no model."""
        return _models.resolve(None)

    @property
    def window(self) -> int:
        known = self.context_window or getattr(self.model, "context_window", None)
        return known or _DEFAULT_WINDOW

    @property
    def output_chars(self) -> int:
        """How much of a step's output is shown: about a sixteenth of the window."""
        return self.window // 4

    @property
    def by_call(self) -> bool:
        """Whether code is asked for in a native call."""
        return self.mode == "code" and self.code_in == "tool_call"

    @property
    def code_tools(self) -> Sequence[ToolSchema]:
        """What a request offers in code mode."""
        return (_prompts.code_tool(),) if self.by_call else ()

    def offer(self, tools: ToolSet) -> Offering:
        return Offering(tools, self.sandbox.info(json_calls=self.mode == "tools"))

    def prompt_for(self, offering: Offering, instructions: str | None = None) -> str:
        if instructions is None or instructions == self.instructions:
            return self._prompt(offering)[0]
        brief = replace(self._brief(), instructions=instructions)
        return storable(_prompts.system_prompt(offering, brief))

    def examples_for(self, offering: Offering) -> Sequence[Examples]:
        return self._prompt(offering)[1]

    def _prompt(self, offering: Offering) -> tuple[str, Sequence[Examples]]:
        if offering not in self._prompts:
            brief = self._brief()
            prompt = storable(_prompts.system_prompt(offering, brief))
            self._prompts[offering] = prompt, _prompts.examples_in_prompt(offering, brief)
        return self._prompts[offering]

    def _brief(self) -> _prompts.Brief:
        limits = self.sandbox.limits
        is_small, output_chars = False, limits.output_chars
        with suppress(ConfigError):  # the prompt can be read where no model can be had
            is_small = getattr(self.model, "needs_examples", False) is True and not self.by_call
            output_chars = min(output_chars, self.output_chars)
        return _prompts.Brief(
            base=self.system_prompt,
            worked_examples=is_small if self.worked_examples is None else self.worked_examples,
            examples=self.examples,
            instructions=self.instructions,
            tool_docs=self.tool_docs,
            by_call=self.by_call,
            variables=self.variables,
            schema=self.answer_type.schema,
            is_typed=not self.answer_type.takes_prose,
            folder=self.sandbox.folder,
            show_images=self.show_images,
            max_steps=self.max_steps,
            limits=limits,
            output_chars=output_chars,
        )


def check_examples(examples: object) -> tuple[tuple[str, str], ...]:
    pairs = []
    for example in examples if isinstance(examples, Iterable) else [examples]:
        match example:
            case (str(task), str(code)):
                pairs.append((task, code))
            case _:
                raise ConfigError(
                    'examples= takes (task, code) pairs, such as [("Add 2 and 3.", '
                    f'"final_answer(2 + 3)")], not {example!r}.'
                )
    return tuple(pairs)
