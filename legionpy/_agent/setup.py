"""An agent's checked settings: all that its conversations share."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeVar

from legionpy import _models, _prompts
from legionpy._agent.output import Output
from legionpy._base.errors import ConfigError
from legionpy._base.limits import Budget, require_number
from legionpy._base.text import storable
from legionpy._engine.hooks import Hook
from legionpy._engine.parked import Parked
from legionpy._engine.pool import WorkerPool
from legionpy._engine.settings import Settings
from legionpy._engine.state import Approver
from legionpy._models.protocol import Model
from legionpy._store.protocol import RateLimit
from legionpy._tools import Offering, ToolSet

T = TypeVar("T")
_DEFAULT_WINDOW = 100_000  # tokens; a provider's overflow error corrects it
_CHOICES = {
    "mode": ("code", "tools"),
    "tool_docs": ("inline", "on_demand"),
    "variables": ("conversation", "turn", "step"),
}


@dataclass(kw_only=True)
class Setup:
    name: str
    given_model: Model | None
    tools: ToolSet
    instructions: str
    output: Output
    mode: Literal["code", "tools"]
    tool_docs: Literal["inline", "on_demand"]
    sandbox: Settings
    max_steps: int
    max_failures: int
    on_max_steps: Callable[..., Any] | None
    base_prompt: str | None
    examples: tuple[tuple[str, str], ...]
    variables: Literal["conversation", "turn", "step"]
    show_images: bool
    context_window: int | None
    budget: Budget
    rate_limit: RateLimit | None
    hooks: tuple[Hook, ...]
    approver: Approver | None
    context_for: Callable[[str], Any] | None
    pool: WorkerPool
    parked: Parked
    trace_content: bool

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise ConfigError(f'name= takes text, such as "support", not {self.name!r}.')
        for option, choices in _CHOICES.items():
            if (value := getattr(self, option)) not in choices:
                listed = " or ".join(f'"{choice}"' for choice in choices)
                raise ConfigError(f"{option}= takes {listed}, not {value!r}.")
        require_number("max_steps", self.max_steps)
        require_number("max_failures", self.max_failures)
        if self.context_window is not None:
            require_number("context_window", self.context_window)
        for option in ("on_max_steps", "approver", "context_for"):
            if (value := getattr(self, option)) is not None and not callable(value):
                raise ConfigError(f"{option}= takes a function, not {value!r}.")
        self.offering = self.offer(self.tools)

    @cached_property
    def model(self) -> Model:
        """The default is chosen late, since serving tools over MCP needs no model."""
        return self.given_model or _models.resolve(None)

    @property
    def window(self) -> int:
        known = self.context_window or getattr(self.model, "context_window", None)
        return known or _DEFAULT_WINDOW

    def offer(self, tools: ToolSet) -> Offering:
        return Offering(tools, self.sandbox.info(json_calls=self.mode == "tools"))

    def system_prompt(self, offering: Offering) -> str:
        return self._usual_prompt if offering is self.offering else self._prompt_for(offering)

    @cached_property
    def _usual_prompt(self) -> str:
        return self._prompt_for(self.offering)

    def _prompt_for(self, offering: Offering) -> str:
        prompt = _prompts.system_prompt(
            offering,
            base=self.base_prompt,
            examples=self.examples,
            instructions=self.instructions,
            tool_docs=self.tool_docs,
            schema=self.output.schema,
        )
        return storable(prompt)


def optional(option: str, value: T | None, kind: type[T]) -> T | None:
    if not isinstance(value, kind | None):
        wanted = "text" if kind is str else f"legionpy.{kind.__name__}(...)"
        raise ConfigError(f"{option}= takes {wanted}, not a {type(value).__name__}.")
    return value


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
