"""A language model, as a function."""

import json
import re
from typing import Any

from legionpy import (
    Budget,
    ConfigError,
    OutputType,
    SandboxInfo,
    Tool,
    current_call,
    models,
    override,
)

_USAGE = """A language model as a function, for text that is too long or too much for you to read.
It sees only the prompt, so put both the instruction and the text in it. It has no tools.

{calls}

A prompt may have about {chars:,} characters, and a reply {tokens:,} tokens. A step may make \
{most:,} calls in all, so put several short items in one prompt, or go on in the next step. \
Each prompt and reply spends from your budget{budget}."""
_BY_CODE = """    {name}.ask(prompt, output=str)

`output` is the type of the result: int, bool, list[str], a list of choices, a dataclass, a \
TypedDict, an Enum or a JSON Schema. To run many at once, with the exception in place of each that \
fails:

    labels = parallel(lambda text: {name}.ask(f"Is this spam?\\n{{text}}", output=["yes", "no"]), texts)"""  # noqa: E501
_BY_JSON = "Leave `output` out for text, or give it a list of choices or a JSON Schema."
_THOUGHT = re.compile(r"\s*<(think|thinking)>(.*?</\1>)?", re.S)
_CHARS_PER_TOKEN = 3  # on the safe side


class LLM(Tool):
    """Ask a language model to classify, extract from or sum up a text."""

    mcp = False  # it would spend this application's tokens for the caller
    read_only = True
    echoes = True  # a reply says whatever its prompt led it to

    def __init__(
        self,
        model: str | models.Model,
        *,
        instructions: str = "",
        max_tokens: int = 4096,
        retries: int = 2,
    ) -> None:
        """`max_tokens` caps each reply. One that doesn't fit its type is asked for again."""
        if isinstance(model, type) or not isinstance(model, str | models.Model):
            raise ConfigError(f'LLM takes a model, such as "openai:gpt-6-luna", not {model!r}.')
        for name, value, least in (("max_tokens", max_tokens, 1), ("retries", retries, 0)):
            if type(value) is not int or value < least:
                raise ConfigError(f"{name} must be a whole number, {least} or more, not {value!r}.")
        if not isinstance(instructions, str):
            raise ConfigError(f"instructions takes text, not a {type(instructions).__name__}.")
        self._model = models.model(model) if isinstance(model, str) else model
        self._instructions, self._max_tokens, self._retries = instructions, max_tokens, retries

    @override
    def description(self, sandbox: SandboxInfo) -> str:
        window = getattr(self._model, "context_window", None) or 100_000
        reply = min(self._max_tokens, window // 4)
        return _USAGE.format(
            calls=_BY_CODE.format(name=sandbox.tool_name) if sandbox.calls == "code" else _BY_JSON,
            chars=(window - reply) * _CHARS_PER_TOKEN,
            tokens=reply,
            most=sandbox.limits.tool_calls,
            budget=_described(sandbox.budget),
        )

    def ask(self, prompt: str, output: OutputType = None) -> Any:
        """The model's reply: text, or a value of the type `output`."""
        if not prompt.strip():
            raise ValueError("The prompt is empty. Put the instruction and the text in it.")
        if output is None or output is str or output == {"type": "string"}:
            return self._reply("", [models.Message("user", prompt)])
        from pydantic import TypeAdapter

        from legionpy_tools._json_schema import schema_of

        if isinstance(output, dict | list | str | int | float):  # as a JSON call can give
            return self._data(prompt, output)
        # Another tool is calling, with a type of this process.
        return TypeAdapter(output).validate_json(json.dumps(self._data(prompt, schema_of(output))))

    def _data(self, prompt: str, output: object) -> Any:
        from legionpy_tools._json_schema import JsonSchema, Misfit
        from legionpy_tools._plain_schema import PlainSchema

        is_small = getattr(self._model, "needs_examples", False)
        schema = PlainSchema(output) if is_small else JsonSchema(output)
        system = "" if is_small else schema.instruction
        if is_small:  # it heeds only what it has read last
            prompt = f"{prompt}\n\n{schema.instruction}"
        question, correction = models.Message("user", prompt), list[models.Message]()
        for _ in range(self._retries + 1):
            text = self._reply(system, [question, *correction])
            try:
                return schema.read(text)
            except Misfit as misfit:
                reason = str(misfit)
            correction = [
                models.Message("assistant", text[:2000] or "(nothing)"),
                models.Message("user", f"That doesn't fit: {reason}\n{schema.instruction}"),
            ]
        tries = f"{self._retries + 1} tries" if self._retries else "one try"
        raise ValueError(
            f"The reply didn't fit the type, in {tries}: {reason}. It began: {text[:200]!r}. "
            "Reword the prompt, or allow for this case in the type."
        )

    def _reply(self, instruction: str, messages: list[models.Message]) -> str:
        system = "\n\n".join(filter(None, (self._instructions, instruction)))
        request = models.Request(system, messages, max_tokens=self._max_tokens)
        reply = current_call().complete(self._model, request)
        if reply.finish == "length":
            raise ValueError(
                "The reply was cut off at its greatest length. Ask for a shorter one, or split "
                "the text and ask about each part."
            )
        if reply.broken_call or reply.tool_requests:
            raise ValueError("The model tried to call a tool, and has none. Reword the prompt.")
        return _after_thought(reply.text, messages[0].text).strip()


def _described(budget: Budget) -> str:
    caps = {"tokens": budget.tokens, "tool calls": budget.tool_calls}
    told = " and ".join(f"{cap:,} {unit}" for unit, cap in caps.items() if cap is not None)
    return told and f" of {told} for the whole run, so leave enough to give your answer"


def _after_thought(text: str, prompt: str) -> str:
    """Some servers leave a model's reasoning in its text."""
    if (thought := _THOUGHT.match(text)) and thought[2]:
        return text[thought.end() :]
    if thought and f"<{thought[1]}>" not in prompt:
        raise ValueError("The model never finished reasoning, and gave no reply. Ask again.")
    # A chat template may have written the opening tag.
    return text if "</think>" in prompt else text.split("</think>", 1)[-1]
