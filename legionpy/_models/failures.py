"""What went wrong with a request: whether to try again, and what to tell the user."""

import math
import re
import time
from collections.abc import Iterable, Mapping
from typing import Any

from legionpy._base.errors import ContextOverflow, ModelError

_OVERFLOW = re.compile(
    r"context_length_exceeded|exceeds the context window"  # OpenAI
    r"|maximum context length"  # OpenAI, DeepSeek, OpenRouter, vLLM
    r"|longer than the maximum model length|context length is only"  # vLLM
    r"|prompt is too long|exceed context limit|request_too_large"  # Anthropic
    r"|input is too long"  # Bedrock
    r"|exceeds the maximum number of tokens"  # Gemini
    r"|exceed_context_size|exceeds the available context"  # llama.cpp
    r"|context size has been exceeded"  # llama.cpp, while generating
    r"|exceeds the context length|exceeded max context length|prompt too long"  # Ollama
    r"|greater than the context length"  # LM Studio
    r"|maximum prompt length|reduce the length of the messages"  # xAI, Groq
    r"|exceeded model token limit|token count of \d+ exceeds"  # Kimi, Copilot
    r"|prompt_too_long|too many tokens:|prompt exceeds max length"  # Mistral, Cohere, Z.ai
    r"|range of input length|tokens \+ `max_new_tokens` must be"  # Alibaba, TGI and Together
    r"|input tokens? (?:count )?(?:\(\d+\) )?exceed|max_prompt_tokens_exceeded"
    # MiniMax, and whoever else speaks of a context that is exceeded
    r"|context[ _](?:window|length|size|limit)[ _](?:\w+ ){0,2}(?:exceed|overflow)"
    r"|(?:exceed\w*|longer than|too (?:long|large) for) (?:[\w']+ ){0,4}"
    r"context[ _](?:window|length|size|limit)",
    re.I,
)
_WINDOW = re.compile(
    r"maximum (?:context|model) length (?:is|of) (\d{4,9})\b|only (\d{4,9}) tokens"
)
_NO_CREDIT = re.compile(
    r"insufficient_quota|insufficient balance|credit balance|exceeded_current_quota"
    r"|(?:spend|usage)_limit_(?:exceeded|reached)"
)
_AFFORDABLE = re.compile(r"can only afford (\d{1,9})")  # OpenRouter
_LENGTH_WORDS = (r"\w*tokens", "output", "completion")
# "Please retry in 27.8s", "try again in 1m3s", "retry after 6 seconds", "retryDelay': '27s'"
_WAIT_PART = r"(\d{1,9}(?:\.\d+)?) ?(ms|milliseconds?|s|sec|seconds?|m|minutes?|h|hours?)(?![a-z])"
_WAIT = re.compile(rf"(?:(?:retry|try again) (?:in|after) |retrydelay\W+)((?:{_WAIT_PART} ?)+)")
_SECONDS = {"s": 1, "m": 60, "h": 3600}
# The model's fault and not the request's, as a finish reason or as an error.
_BROKEN_CALL = re.compile(
    r"(?:malformed|unexpected|invalid)[_-]?(?:function|tool)[_-]?(?:call|use)(?![\w\[])"  # Gemini
    r"|malformed (?:function|tool) call|too_many_tool_calls|function_call_filter"
    r"|tool_use_failed|output_parse_failed"  # Groq
    r"|error parsing tool call|failed to parse tool call",  # Ollama, llama.cpp
    re.I,
)
_KEY_SHAPES = re.compile(r"\b(?:sk-[\w*.-]{6,}|AIza[\w-]{20,}|Bearer [\w.~+/=-]{12,})")
# An error inside a stream comes after "200 OK", and says what it is by name.
_STATUS_BY_NAME = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}


class AttemptError(Exception):
    """One failed attempt. It may quote a key, so it never reaches the caller."""

    def __init__(
        self,
        detail: str,
        status: int | None = None,
        *,
        labels: str = "",
        advice: str = "",
        retry_after: float | None = None,
        passing: bool | None = None,
    ) -> None:
        super().__init__()
        self.detail = detail[:4000]
        self.status = status
        self.said = f"{self.detail} {labels}".lower()
        self.retry_after = _stated_wait(self.said) if retry_after is None else retry_after
        self.advice = advice
        self.unstreamed = False  # a stream was asked for, and something else came
        # No wait helps a request that is larger than a whole minute's allowance.
        too_large = status == 413 or self.said.startswith("request too large")
        self.overflow = too_large or (status != 429 and bool(_OVERFLOW.search(self.said)))
        window = _WINDOW.search(self.said) if self.overflow else None
        self.window = int(window[1] or window[2]) if window else None
        self.affordable = int(found[1]) if (found := _AFFORDABLE.search(self.said)) else 0
        self.no_credit = status == 402 or bool(_NO_CREDIT.search(self.said))
        broken = _BROKEN_CALL.search(self.said)
        self.broken_call = broken[0] if broken and not self.overflow else ""
        if passing is None:
            passing = status is None or status in (408, 409, 429) or status >= 500
        self.passing = passing and not self.overflow and not self.no_credit

    @classmethod
    def from_body(
        cls, body: Any, status: int | None = None, retry_after: float | None = None
    ) -> "AttemptError":
        if isinstance(body, list) and body:  # Gemini
            body = body[0]
        if isinstance(body, dict) and body.get("error"):
            body = body["error"]
        if not isinstance(body, dict):
            return cls(str(body or "no reason given"), status, retry_after=retry_after)
        labels = [str(body[name]) for name in ("code", "type", "param") if body.get(name)]
        if status is None or status < 400:
            code = body.get("code")
            named = (_STATUS_BY_NAME[label] for label in labels if label in _STATUS_BY_NAME)
            status = code if isinstance(code, int) and 400 <= code < 600 else next(named, None)
        detail = str(body.get("message") or body.get("detail") or body)
        if isinstance(body.get("metadata"), dict) and (raw := body["metadata"].get("raw")):
            detail += f": {raw}"  # OpenRouter puts the real provider's words here
        failure = cls(detail, status, labels=" ".join(labels), retry_after=retry_after)
        details = str(body.get("details", ""))[:8000].lower()  # Gemini's
        if failure.retry_after is None:
            failure.retry_after = _stated_wait(details)
        if status == 429 and "perday" in details:  # it states a wait of seconds even so
            failure.passing = False
            failure.advice = "The day's quota is used up. Check the account's plan and billing."
        if failure.broken_call and body.get("failed_generation"):
            failure.broken_call = str(body["failed_generation"])[:4000]
        return failure

    @classmethod
    def from_exception(cls, error: Exception) -> "AttemptError":
        """Goes by class names, which the two SDKs and their HTTP library share."""
        kinds = {kind.__name__ for kind in type(error).__mro__}
        if kinds & {"APITimeoutError", "TimeoutException"}:
            return cls("the request timed out", advice="Try again, or raise timeout=.")
        if kinds & {"APIConnectionError", "RequestError", "OSError"}:
            cause = error.__cause__ or error
            return cls(
                f"the connection failed ({str(cause) or type(cause).__name__})",
                advice="Check the address, the network and that the server is running.",
            )
        if "APIError" in kinds:
            response = getattr(error, "response", None)
            body = getattr(error, "body", None) or str(error)
            if response is None:
                return cls.from_body(body)
            return cls.from_body(body, response.status_code, _retry_after(response.headers))
        if kinds & {"JSONDecodeError", "UnicodeDecodeError"}:
            return cls.malformed()
        advice = "Check the client's settings and credentials."
        return cls(f"{type(error).__name__}: {error}", passing=False, advice=advice)

    @classmethod
    def malformed(cls, *, unstreamed: bool = False) -> "AttemptError":
        failure = cls(
            "the response is not in this API's format",
            advice="Check base_url (it often ends in /v1) and which API the server speaks.",
        )
        failure.unstreamed = unstreamed
        return failure

    @classmethod
    def cut_short(cls) -> "AttemptError":
        return cls("the reply ended without a finish reason, so it may be incomplete")

    def refuses(self, *words: str) -> bool:
        """Whether this is a complaint about the request that mentions one of the words."""
        return self.status in (400, 422) and any(
            re.search(rf"(?<![a-z_]){word}(?![a-z_])", self.said) for word in words
        )

    @property
    def may_be_about_cap(self) -> bool:
        """Servers count a reply's cap against a window, a rate or credit, each in its own words."""
        return self.overflow or self.status == 402 or self.refuses(*_LENGTH_WORDS)

    def error(
        self, subject: str, attempts: int, key_advice: str, secrets: Iterable[str]
    ) -> ModelError:
        status = f" with HTTP {self.status}" if self.status else ""
        times = f" after {attempts} attempts" if attempts > 1 else ""
        detail = _scrubbed(self.detail, secrets)[:600].rstrip(". ")
        message = f"{subject} failed{status}{times}: {detail}. {self._advice(key_advice)}"
        return ContextOverflow(message) if self.overflow else ModelError(message)

    def _advice(self, key_advice: str) -> str:
        if self.advice:
            return self.advice
        if self.overflow:
            return "Shorten the task or the tools' descriptions, or use a larger context."
        if self.no_credit:
            return "Check the account's credit and billing."
        if self.status in (401, 403) or self.refuses("api key"):
            return key_advice
        if self.status in (404, 405):
            return "Check the model's name, that this server has it, and base_url."
        if self.retry_after:
            return f"Try again in {math.ceil(self.retry_after)} s."
        if self.status == 429:
            return "Send fewer requests at once, or raise max_retries=."
        if self.passing:
            return "Try again later, or raise max_retries=."
        return "Check the model's name and settings."


def broken_call(*reasons: object, has_calls: bool) -> str:
    """The finish reason, if it says that a call was malformed or promises one that isn't there."""
    for reason in map(str, reasons):
        promised = re.fullmatch(r"(?:tool|function)[_-]?(?:calls?|use)", reason, re.I)
        if _BROKEN_CALL.search(reason) or (promised and not has_calls):
            return reason[:200]
    return ""


def _scrubbed(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        if len(secret) >= 8:
            text = text.replace(secret, "[key]")
        elif secret:  # as part of a longer word, so short a key is a coincidence
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "[key]", text)
    text = _KEY_SHAPES.sub("[key]", text)
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def _stated_wait(said: str) -> float | None:
    if not (wait := _WAIT.search(said)):
        return None
    return sum(
        float(number) * (0.001 if unit.startswith(("ms", "mil")) else _SECONDS[unit[0]])
        for number, unit in re.findall(_WAIT_PART, wait[1])
    )


def _retry_after(headers: Mapping[str, str]) -> float | None:
    from email.utils import parsedate_to_datetime

    value = headers.get("retry-after-ms") or headers.get("retry-after")
    if not value:
        return None
    try:
        seconds = float(value) / (1000 if headers.get("retry-after-ms") else 1)
    except ValueError:
        try:
            seconds = parsedate_to_datetime(value).timestamp() - time.time()
        except (ValueError, OverflowError):
            return None
    return max(seconds, 0) if math.isfinite(seconds) else None
