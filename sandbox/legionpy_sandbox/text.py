"""Bounds text, for the trusted side and the host alike."""


def clip(text: str, limit: int) -> str:
    """Keeps the head and the tail."""
    if len(text) <= limit:
        return text
    half = max(limit // 2, 1)
    return f"{text[:half]}\n[... {len(text) - 2 * half:,} characters left out ...]\n{text[-half:]}"
