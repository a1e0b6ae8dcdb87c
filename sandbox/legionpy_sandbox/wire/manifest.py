"""What the host offers a worker: enough to build stand-ins for the tools, and no code.

Manifests are stored in the journal, so fields may be added with a default but never changed.
"""

from typing import Literal

from msgspec import Struct


class Parameter(Struct, frozen=True, array_like=True):
    name: str
    kind: Literal["positional", "either", "args", "keyword", "kwargs"]
    required: bool
    # The literals that are sure to fit, as names of types and reprs of values. None for all.
    fitting: tuple[str, ...] | None = None


class FunctionSpec(Struct, frozen=True, omit_defaults=True):
    name: str
    call: str  # its name at the gate: "shop.orders", "shop.Cart", "shop.Cart.add", "search"
    signature: str  # as shown in errors: "orders(customer: str, limit: int = 10) -> list[Order]"
    parameters: tuple[Parameter, ...] | None = None  # without self; None where unknown
    doc: str = ""
    typed_by: str = ""  # the parameter that takes the type of its result
    takes_code: tuple[tuple[int, str], ...] = ()  # arguments that cross as source: position, name
    gives_code: bool = False  # its result is source, which the worker runs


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
    # Its own, as "module:name", then its bases'. Two tools may offer one class under two keys.
    identities: tuple[str, ...] = ()
    route: str = ""  # its path in the tool, if a lookup may find more there
    dynamic: str = ""  # what opens the gate's names for attributes that only an instance has
    is_sketch: bool = False  # the rest has to be looked up
    primary_key: tuple[str, ...] = ()  # of an ORM's row, which is compared by it
    module: str = ""  # where the tool's source imports it from, so that snippets can too
    uncompared: tuple[str, ...] = ()  # a record's fields that `==` leaves out
    unprinted: tuple[str, ...] = ()  # and those that `repr` does
    by_identity: bool = False  # a record that is equal only to itself


class ToolSpec(Struct, frozen=True, omit_defaults=True):
    name: str
    function: FunctionSpec | None = None  # set where the tool is one bare function
    functions: tuple[FunctionSpec, ...] = ()
    classes: tuple[ClassSpec, ...] = ()
    constants: bytes = b""  # a wire-encoded dict
    aliases: tuple[str, ...] = ()  # other paths that import it, such as "app.shop"
    is_class: bool = False  # a Tool subclass: `Weather()` gives the tool itself
    # Changes with the tool's rules, so that what was looked up is forgotten. 0 allows no lookup.
    rules: int = 0
    is_lazy: bool = False  # it may have members that aren't listed here
    library: str = ""  # the installed module that it is, or that it comes from
    is_client: bool = False  # it comes from there, and only that package's classes can be imported
    has_namesake: bool = False  # a function or a class in it has the tool's own name


class Answer(Struct, frozen=True, omit_defaults=True):
    """What a lookup found. These are stored too, as the results of calls."""

    kind: Literal["", "module", "class", "function", "object", "value", "constant"] = ""
    function: FunctionSpec | None = None  # what calls it, or reads a value
    spec: ClassSpec | None = None
    value: bytes = b""  # wire-encoded: a constant, or the handle of an object
    path: str = ""
    members: "dict[str, Answer]" = {}
    message: str = ""  # why nothing is there, or what may have been meant


class Manifest(Struct, frozen=True, omit_defaults=True):
    tools: tuple[ToolSpec, ...] = ()
    libraries: tuple[str, ...] = ()  # importable in the worker, besides the safe standard modules
    bound_libraries: tuple[str, ...] = ()  # those that need no import statement
