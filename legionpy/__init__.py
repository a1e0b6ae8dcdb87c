"""Agents that act by writing Python: real CPython, held by the kernel, safe across crashes."""

from importlib import import_module as _import
from typing import TYPE_CHECKING

from legionpy._base.errors import (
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

if TYPE_CHECKING:
    from legionpy._agent.agent import Agent
    from legionpy._agent.conversation import Conversation
    from legionpy._agent.instructions import Caller
    from legionpy._agent.response import Response
    from legionpy._agent.runs import Runs
    from legionpy._base.code import Code
    from legionpy._base.files import File
    from legionpy._base.limits import Budget, Limits
    from legionpy._base.untrusted import Untrusted
    from legionpy._engine.current import current_call
    from legionpy._engine.hooks import Hook, NeedsApproval
    from legionpy._engine.results import Result, Step
    from legionpy._engine.sandbox import Sandbox
    from legionpy._engine.settings import Isolation, Launcher
    from legionpy._journal.views import Pending, ToolCall
    from legionpy._models.protocol import Image, Usage
    from legionpy._store.protocol import RateLimit
    from legionpy._tools import Component, SandboxInfo, Tool, ToolSet, from_context, override, tool
    from legionpy._tools.define.output_type import OutputType
    from legionpy._tools.describe.topics import Topic

__all__ = [
    "Agent",
    "Budget",
    "BusyError",
    "Caller",
    "Code",
    "Component",
    "ConfigError",
    "Conversation",
    "Denied",
    "File",
    "Hook",
    "Image",
    "Isolation",
    "Launcher",
    "LegionError",
    "Limits",
    "ModelError",
    "NeedsApproval",
    "NoAnswerError",
    "NotFoundError",
    "OutputType",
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
    "Topic",
    "Untrusted",
    "Usage",
    "current_call",
    "from_context",
    "override",
    "tool",
]

# Loaded on first use, so that a command's --help or a module of tools doesn't load the agent.
_HOMES = {
    "_agent.agent": ("Agent",),
    "_agent.conversation": ("Conversation",),
    "_agent.instructions": ("Caller",),
    "_agent.response": ("Response",),
    "_engine.current": ("current_call",),
    "_engine.hooks": ("Hook", "NeedsApproval"),
    "_base.code": ("Code",),
    "_tools.describe.topics": ("Topic",),
    "_base.files": ("File",),
    "_base.limits": ("Budget", "Limits"),
    "_base.untrusted": ("Untrusted",),
    "_models.protocol": ("Image", "Usage"),
    "_engine.results": ("Result", "Step"),
    "_engine.settings": ("Isolation", "Launcher"),
    "_journal.views": ("Pending", "ToolCall"),
    "_agent.runs": ("Runs",),
    "_engine.sandbox": ("Sandbox",),
    "_store.protocol": ("RateLimit",),
    "_tools": ("Component", "SandboxInfo", "Tool", "ToolSet", "from_context", "override", "tool"),
    "_tools.define.output_type": ("OutputType",),
}

if not TYPE_CHECKING:  # a type checker would take any name for valid

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                value = globals()[name] = getattr(_import(f"legionpy.{home}"), name)
                return value
        raise AttributeError(f"module 'legionpy' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
