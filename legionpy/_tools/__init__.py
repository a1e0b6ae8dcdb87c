"""Tools on the host's side: what they offer, how they are shown, and how values reach them."""

from legionpy._tools.call.crossing import Crossing
from legionpy._tools.call.exchange import Exchange, NotCarriedBack
from legionpy._tools.call.metering import LIGHT, Meter
from legionpy._tools.call.operation import Operation
from legionpy._tools.define.base import Component, SandboxInfo, Tool, override
from legionpy._tools.define.definition import ToolDefinition
from legionpy._tools.define.toolset import ToolSet
from legionpy._tools.define.wrap import tool
from legionpy._tools.offering import Offering

__all__ = [
    "LIGHT",
    "Component",
    "Crossing",
    "Exchange",
    "Meter",
    "NotCarriedBack",
    "Offering",
    "Operation",
    "SandboxInfo",
    "Tool",
    "ToolDefinition",
    "ToolSet",
    "override",
    "tool",
]
