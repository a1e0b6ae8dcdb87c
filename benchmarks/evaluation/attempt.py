"""What every contestant is given, and what it hands back."""

from dataclasses import dataclass, field

from legionpy import Usage, models


@dataclass(frozen=True)
class Setup:
    model: str
    max_steps: int
    max_tokens: int
    context_window: int
    temperature: float | None
    # These change no result.
    base_url: str | None = None
    api_key: str | None = None
    threads: int | None = None

    @property
    def is_local(self) -> bool:
        return self.model.partition(":")[0] == "local"

    def connect(self) -> models.Model:
        """Local models that are made with the same settings share one engine and its cache."""
        shared = {
            "temperature": self.temperature,
            "max_tokens": self.max_tokens,
            "context_window": self.context_window,
        }
        if self.is_local:
            return models.model(self.model, threads=self.threads, **shared)
        address = {"base_url": self.base_url, "api_key": self.api_key}
        return models.model(f"openai:{self.model}", timeout=3600, **address, **shared)


@dataclass
class Attempt:
    """Filled in as it goes, so that an attempt that ends in an error is still charged for."""

    answer: object = None
    finished: bool = False  # False when the answer is the guess that is asked for at a limit
    error: str = ""  # why the model could not go on
    usages: list[Usage] = field(default_factory=list)  # one for each request
    transcript: list[dict] = field(default_factory=list)
