"""Replies for `ScriptedModel`."""

from legionpy.testing import ScriptedModel


def py(code):
    return f"```python\n{code}\n```"


def writes(*snippets, **options):
    """A model that writes these snippets, one for each request."""
    return ScriptedModel([py(code) for code in snippets], **options)
