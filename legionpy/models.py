"""Choose a model and its settings, or write a model of your own."""

from typing import TYPE_CHECKING

from legionpy._errors import ContextOverflow
from legionpy._models.anthropic import Anthropic
from legionpy._models.openai_chat import OpenAIChat
from legionpy._models.openai_responses import OpenAIResponses
from legionpy._models.protocol import Message, Model, Reply, Request, ToolRequest, ToolSchema
from legionpy._models.specs import model

if TYPE_CHECKING:
    from legionpy._models.local import LocalModel

__all__ = [
    "Anthropic",
    "ContextOverflow",
    "LocalModel",
    "Message",
    "Model",
    "OpenAIChat",
    "OpenAIResponses",
    "Reply",
    "Request",
    "ToolRequest",
    "ToolSchema",
    "model",
]


def __getattr__(name: str) -> object:
    # Users of a hosted model need none of the local model's code.
    if name == "LocalModel":
        from legionpy._models.local import LocalModel

        return LocalModel
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
