"""Agents that act by writing Python: real CPython, held by the kernel, safe across crashes."""

from legionpy._agent.agent import Agent
from legionpy._agent.conversation import Conversation
from legionpy._agent.response import Response
from legionpy._errors import (
    BusyError,
    ConfigError,
    Denied,
    LegionError,
    ModelError,
    NoAnswerError,
    NotFoundError,
    RateLimitError,
    SandboxError,
    StoreError,
    ToolError,
)
from legionpy._gate.current import current_call
from legionpy._gate.hooks import Hook
from legionpy._limits import Budget, Limits
from legionpy._models.protocol import Image, Usage
from legionpy._results import Pending, Result, Step, ToolCall
from legionpy._runs import Runs
from legionpy._sandbox.sandbox import Sandbox
from legionpy._store.protocol import RateLimit
from legionpy._tools import Component, SandboxInfo, Tool, ToolSet, override, tool

__all__ = [
    "Agent",
    "Budget",
    "BusyError",
    "Component",
    "ConfigError",
    "Conversation",
    "Denied",
    "Hook",
    "Image",
    "LegionError",
    "Limits",
    "ModelError",
    "NoAnswerError",
    "NotFoundError",
    "Pending",
    "RateLimit",
    "RateLimitError",
    "Response",
    "Result",
    "Runs",
    "Sandbox",
    "SandboxError",
    "SandboxInfo",
    "Step",
    "StoreError",
    "Tool",
    "ToolCall",
    "ToolError",
    "ToolSet",
    "Usage",
    "current_call",
    "override",
    "tool",
]
