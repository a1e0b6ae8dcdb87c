"""Tools on the host's side: what they offer, how they are shown, and how values reach them."""

from legionpy._tools.base import Component, Tool, override
from legionpy._tools.call.contract import SELF
from legionpy._tools.call.crossing import Crossing
from legionpy._tools.call.exchange import Exchange, NotCarriedBack
from legionpy._tools.call.imprint import Imprint
from legionpy._tools.call.metering import LIGHT, Meter, TooCostly, Validator
from legionpy._tools.call.operation import Invocation, Operation
from legionpy._tools.call.validation import supported
from legionpy._tools.define.binding import from_context
from legionpy._tools.define.names import RESERVED_NAMES, is_legal, python_names
from legionpy._tools.define.provenance import is_installed
from legionpy._tools.describe.manual import HOW_TO_READ, TOPIC_CHARS
from legionpy._tools.describe.schemas import parameters_schema
from legionpy._tools.describe.tool import SandboxInfo, ToolDefinition
from legionpy._tools.offering import Offering
from legionpy._tools.tools import ToolSet, tool

__all__ = [
    "HOW_TO_READ",
    "LIGHT",
    "RESERVED_NAMES",
    "SELF",
    "TOPIC_CHARS",
    "Component",
    "Crossing",
    "Exchange",
    "Imprint",
    "Invocation",
    "Meter",
    "NotCarriedBack",
    "Offering",
    "Operation",
    "SandboxInfo",
    "TooCostly",
    "Tool",
    "ToolDefinition",
    "ToolSet",
    "Validator",
    "from_context",
    "is_installed",
    "is_legal",
    "override",
    "parameters_schema",
    "python_names",
    "supported",
    "tool",
]
