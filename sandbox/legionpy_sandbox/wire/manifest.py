"""What the host offers a worker: enough to build stand-ins for the tools, and no code.

Manifests are stored in the journal, so fields may be added with a default but never changed.
"""

from typing import Literal

from msgspec import Struct


class Parameter(Struct, frozen=True, array_like=True):
    name: str
    kind: Literal["positional", "either", "args", "keyword", "kwargs"]
    required: bool


class FunctionSpec(Struct, frozen=True, omit_defaults=True):
    name: str
    call: str  # its name at the gate: "shop.orders", "shop.Cart", "shop.Cart.add", "search"
    signature: str  # as shown in errors: "orders(customer: str, limit: int = 10) -> list[Order]"
    parameters: tuple[Parameter, ...] | None = None  # without self; None where unknown
    doc: str = ""


class ClassSpec(Struct, frozen=True, omit_defaults=True):
    name: str
    key: str  # "shop.Order": how values on the wire name their class
    kind: Literal["record", "handle", "enum", "exception"]
    bases: tuple[str, ...] = ()  # keys of offered classes, or builtin names ("ValueError", "str")
    constructor: FunctionSpec | None = None
    methods: tuple[FunctionSpec, ...] = ()  # the instance travels as the first argument
    static_methods: tuple[FunctionSpec, ...] = ()  # class methods too
    properties: tuple[FunctionSpec, ...] = ()  # read by a call with the instance alone
    constants: bytes = b""  # a wire-encoded dict: an enum's members, else literal attributes
    frozen: bool = False  # a record whose fields can't be assigned


class ToolSpec(Struct, frozen=True, omit_defaults=True):
    name: str
    function: FunctionSpec | None = None  # set where the tool is one bare function
    functions: tuple[FunctionSpec, ...] = ()
    classes: tuple[ClassSpec, ...] = ()
    constants: bytes = b""  # a wire-encoded dict
    aliases: tuple[str, ...] = ()  # other paths that import it, such as "app.shop"
    is_class: bool = False  # a Tool subclass: `Weather()` gives the tool itself


class Manifest(Struct, frozen=True, omit_defaults=True):
    tools: tuple[ToolSpec, ...] = ()
    libraries: tuple[str, ...] = ()  # importable in the worker, besides the safe standard modules
    bound_libraries: tuple[str, ...] = ()  # those that need no import statement
