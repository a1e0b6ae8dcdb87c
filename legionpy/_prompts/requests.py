"""Why a tool's request to a model was refused."""

_SPLIT = "Split the text into {parts} parts, ask about each, and combine the results in code."


def over_window(tokens: int, most: int | None) -> str:
    """`most` is None if it was the provider that refused."""
    if most is None:
        return f"The prompt is too long for the model's window. {_SPLIT.format(parts='2 or more')}"
    parts = f"{tokens * 5 // (most * 4) + 1:,} or more"
    return (
        f"The prompt has about {tokens:,} tokens, and the model's window takes {most:,}, so it was "
        f"not sent. {_SPLIT.format(parts=parts)}"
    )


def over_budget(limit: str, tokens: int, left: int | None) -> str:
    """`left` is None if it is money that is short."""
    room = "too little of its cost" if left is None else f"{max(left, 0):,}"
    return (
        f"The prompt has about {tokens:,} tokens, and the {limit} has {room} left, so it was not "
        "sent. Every prompt counts, and so do your own replies: split the text and send only the "
        "parts that matter, or finish with what you have."
    )


def cut_off_by_budget() -> str:
    return (
        "The reply was cut off, because the budget or the rate limit has too little left. "
        "Finish with what you have."
    )
