"""Tools on the host's side: what they offer, how they are shown, and how values reach them."""

from legionpy._tools.base import Component, SandboxInfo, Tool, override
from legionpy._tools.crossing import Crossing, plain
from legionpy._tools.definition import ToolDefinition
from legionpy._tools.exchange import Exchange
from legionpy._tools.offering import Offering
from legionpy._tools.operation import Operation
from legionpy._tools.toolset import ToolSet
from legionpy._tools.wrap import tool

__all__ = [
    "Component",
    "Crossing",
    "Exchange",
    "Offering",
    "Operation",
    "SandboxInfo",
    "Tool",
    "ToolDefinition",
    "ToolSet",
    "override",
    "plain",
    "tool",
]
