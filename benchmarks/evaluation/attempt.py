"""What every contestant is given, and what it hands back."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Setup:
    model: str
    base_url: str | None
    api_key: str | None
    max_steps: int
    max_tokens: int
    temperature: float | None


@dataclass(frozen=True)
class Attempt:
    answer: object
    finished: bool  # False when the answer is the guess that is asked for at a limit
    requests: int
    prompt_tokens: int
    completion_tokens: int
    transcript: list[dict]
