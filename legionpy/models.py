"""Choose a model and its settings, or write a model of your own."""

from legionpy._base.errors import ContextOverflow
from legionpy._models.anthropic import Anthropic
from legionpy._models.local import LocalModel
from legionpy._models.openai_chat import OpenAIChat
from legionpy._models.openai_responses import OpenAIResponses
from legionpy._models.prices import Price
from legionpy._models.protocol import Message, Model, Reply, Request, ToolRequest, ToolSchema
from legionpy._models.specs import model

__all__ = [
    "Anthropic",
    "ContextOverflow",
    "LocalModel",
    "Message",
    "Model",
    "OpenAIChat",
    "OpenAIResponses",
    "Price",
    "Reply",
    "Request",
    "ToolRequest",
    "ToolSchema",
    "model",
]
