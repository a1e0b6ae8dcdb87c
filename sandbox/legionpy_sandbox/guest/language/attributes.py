"""The run-time checks on attributes, for the names that the compiler could not clear."""

import dataclasses
import os
import sys
from collections.abc import Callable, Iterable, MutableMapping
from types import (
    BuiltinMethodType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any
from weakref import WeakKeyDictionary

from legionpy_sandbox.guest.language import clock, formatting
from legionpy_sandbox.guest.language.names import (
    FILE_TIMES,
    INTERNAL,
    NEVER,
    WATCHED,
    dunders,
    exact,
    is_dunder,
    is_harmless,
    is_private,
    is_variable,
)
from legionpy_sandbox.guest.language.ownership import (
    FORWARDERS,
    behind_super,
    dict_of,
    forget_classes,
    heritage,
    is_class,
    is_imported,
    is_or_wraps_own,
    is_own,
    is_own_class,
    is_own_function,
    mro_of,
    owns_attribute,
)
from legionpy_sandbox.guest.language.situation import NOW, is_library_module

Fetch = Callable[[Any, str], Any]

ASSIGN = "__assign__"  # in the view of a loaded module: what sets one of its variables
_EXCEPTION_LINKS = dunders("cause context suppress_context notes traceback")
_NEVER_WRITTEN = NEVER | dunders("class bases")

# Classes whose instances passed a check. Each maps to itself, and a hit is compared by identity.
_plain: dict[type, type] = {}
_writable: dict[type, type] = {}
_provided: dict[int, object] = {}
_libraries = WeakKeyDictionary[ModuleType, ModuleType]()  # by the view that snippets have
assigned_settings: dict[tuple[str, str], object] = {}  # by the library's module and the name


class SelfGuarding(ModuleType):
    """A stand-in for a module that decides for itself which of its members may be set."""


class OfLoadedSource(SelfGuarding):
    """The view of a module that ran under the policy, so that its private names hide nothing."""

    def __setattr__(self, name: str, value: object) -> None:
        if not is_variable(name := exact(name)) or is_dunder(name) or ASSIGN not in vars(self):
            raise _unchangeable(self)
        vars(self)[ASSIGN](name, value)


def protect(provided: Iterable[object]) -> None:
    """Names the objects that stand in for tools, which can't be changed whatever their type."""
    _provided.clear()
    _provided.update((id(obj), obj) for obj in provided)


def open_settings(view: ModuleType, library: ModuleType) -> None:
    """Lets snippets assign constants such as `PIL.Image.MAX_IMAGE_PIXELS`, as its docs do."""
    _libraries[view] = library


def _has_settings(obj: Any) -> bool:
    return type(obj) is ModuleType and obj in _libraries and not NOW.has_first_rules


def _is_setting(obj: Any, name: str) -> bool:
    if not (_has_settings(obj) and name.isupper() and is_harmless(name)):
        return False
    return type(vars(_libraries[obj]).get(name, ...)) in (bool, int, float, str, type(None))


def forget() -> None:
    """Lets go of the classes seen so far, so that they can be collected."""
    _plain.clear()
    _writable.clear()
    forget_classes()


def read(obj: Any, name: str, fetch: Fetch = getattr) -> Any:
    reader = _READERS.get(name)
    if reader is not None:
        return reader(obj, name, fetch)
    if is_harmless(name):
        return fetch(obj, name)
    if name in NEVER or not owns_attribute(obj, name):
        return _read_foreign(obj, name, fetch)
    if heritage(type(obj)).has_hook and not is_class(obj):
        return object.__getattribute__(obj, name)
    return fetch(obj, name)


def _read_foreign(obj: Any, name: str, fetch: Fetch) -> Any:
    if name in ("__stdout__", "__stderr__") and issubclass(type(obj), SelfGuarding):
        return fetch(obj, name)
    if is_private(name) and type(obj) is OfLoadedSource:
        return fetch(obj, name)
    if is_private(name) and _is_of_a_library(obj):
        value = fetch(obj, name)
        if not issubclass(type(value), ModuleType):
            return value
    raise _unreadable(obj, name)


def _is_of_a_library(obj: Any) -> bool:
    """Whether it is an instance of an allowed library's class, on which the policy has no hold."""
    if NOW.has_first_rules or not NOW.libraries:
        return False
    kind: Any = behind_super(obj) if type(obj) is super else type(obj)
    if id(obj) in _provided or not is_class(kind) or issubclass(kind, (type, *FORWARDERS)):
        return False
    homes = [_module_of(base) for base in mro_of(kind) if is_imported(base)]
    if any(type(home) is str and home.startswith("legionpy_sandbox.") for home in homes):
        return False
    return any(map(is_library_module, homes))


_module_of = vars(type)["__module__"].__get__


def check_write(obj: Any, name: str) -> None:
    if not name.startswith("_"):
        if writable(obj) is not obj:
            raise _unchangeable(obj)
    elif name in _EXCEPTION_LINKS and issubclass(type(obj), BaseException):
        return
    elif name in _NEVER_WRITTEN:
        raise AttributeError(f"{name} can't be changed in the sandbox; make a new object instead")
    elif is_private(name) and (type(obj) is OfLoadedSource or _is_of_a_library(obj)):
        return
    elif not (is_own(obj) and (is_dunder(name) or owns_attribute(obj, name))):
        raise AttributeError(
            f"{name!r} of {describe(obj)} can't be changed: names that start with an underscore "
            "can be set only on what your own code defined. Keep the value in a variable or a dict"
        )


def writable(obj: Any) -> Any:
    """What to set a public attribute on: the object itself if any of them may be set."""
    kind = type(obj)
    try:
        if _writable[kind] is kind:
            return obj
    except (KeyError, TypeError):
        pass
    if is_own_class(kind) and not is_class(obj):
        _remember(_writable, kind)
    elif not is_own(obj) and _is_shared(obj):
        if _has_settings(obj):
            return Checked(obj)
        raise _unchangeable(obj)
    return obj


def _unchangeable(obj: object) -> AttributeError:
    return AttributeError(
        f"{describe(obj)} can't be changed, because your code didn't define it. "
        "Keep the value in a variable, or write a function or subclass of your own"
    )


def private(obj: Any) -> Any:
    """What to look a private name up on: the object itself if all of them are the snippets'."""
    kind = type(obj)
    try:
        if _plain[kind] is kind:
            return obj
    except (KeyError, TypeError):
        pass
    if is_own_class(kind) and heritage(kind).is_plain:
        _remember(_plain, kind)
        return obj
    return Checked(obj)


class Checked:
    """Checks each access to an object. The compiler uses one at once, so no snippet holds it."""

    __slots__ = ("target",)

    def __init__(self, target: object) -> None:
        _set_target(self, target)

    def __getattribute__(self, name: str) -> Any:
        return read(_get_target(self), name)

    def __setattr__(self, name: str, value: object) -> None:
        set_attribute(_get_target(self), name, value)

    def __delattr__(self, name: str) -> None:
        delete_attribute(_get_target(self), name)


_get_target = vars(Checked)["target"].__get__
_set_target = vars(Checked)["target"].__set__


def get_attribute(obj: object, name: str, /, *default: object) -> Any:
    if len(default) > 1:
        raise TypeError(f"getattr expected at most 3 arguments, got {2 + len(default)}")
    try:
        return read(obj, exact(name))
    except AttributeError:
        if default:
            return default[0]
        raise


def has_attribute(obj: object, name: str, /) -> bool:
    try:
        read(obj, exact(name))
    except AttributeError:
        return False
    return True


def set_attribute(obj: Any, name: str, value: object, /) -> None:
    name = exact(name)
    if _is_setting(obj, name):
        obj = _libraries[obj]
        assigned_settings[obj.__name__, name] = value
    else:
        check_write(obj, name)
    setattr(obj, name, value)


def delete_attribute(obj: object, name: str, /) -> None:
    name = exact(name)
    check_write(obj, name)
    delattr(obj, name)


def require_own(obj: object, action: str) -> None:
    if not is_own(obj):
        raise TypeError(f"{action} works only on what your own code defined, not {describe(obj)}")


def describe(obj: Any) -> str:
    kind = type(obj)
    if is_class(obj):
        return f"class {obj.__name__!r}"
    if issubclass(kind, ModuleType) or (id(obj) in _provided and not callable(obj)):
        return f"module {getattr(obj, '__name__', '?')!r}"
    if kind is FunctionType or kind is BuiltinMethodType:
        return f"function {obj.__name__!r}"
    return f"this {kind.__name__!r} object"


def _remember(cache: dict[type, type], kind: type) -> None:
    if type(kind).__hash__ is type.__hash__:
        cache[kind] = kind


def _is_shared(obj: Any) -> bool:
    if id(obj) in _provided or issubclass(type(obj), (*FORWARDERS, type, dataclasses.Field)):
        return not issubclass(type(obj), SelfGuarding)
    if not callable(obj) or is_or_wraps_own(obj) or _is_of_a_library(obj):
        return False
    # A connection can be called, which makes no function of it.
    sqlite = sys.modules.get("sqlite3")
    return NOW.has_first_rules or not (sqlite and type(obj) is sqlite.Connection)


def _unreadable(obj: object, name: str) -> AttributeError:
    if is_private(name) and id(obj) in _provided:
        return AttributeError(
            f"{name!r} is private to the tool. Call its public functions to get at its data"
        )
    if is_private(name):
        return AttributeError(
            f"{name!r} is private to {describe(behind_super(obj))}, and your code didn't define "
            f"it. Use the public attributes, or value[{name!r}] for a field of a record"
        )
    return AttributeError(
        f"{name!r} of {describe(obj)} is not available: the sandbox keeps the interpreter's "
        "internals closed. Use the public attributes; dir(value) and help(tool) list them"
    )


def _read_watched(obj: Any, name: str, fetch: Fetch) -> Any:
    """Goes by what was found, since many objects hand out the attributes of others."""
    value = fetch(obj, name)
    if not callable(value):
        return value
    if name == "format" or name == "format_map":
        return formatting.guarded(value, read)
    if name != "evaluate":
        return clock.recorded(value)
    if getattr(value, "__module__", None) == "annotationlib":
        raise _unreadable(obj, name)
    return value


def _read_file_time(obj: Any, name: str, fetch: Fetch) -> Any:
    value = fetch(obj, name)
    if type(obj) is not os.stat_result or NOW.has_first_rules or value is None:
        return value
    if name.endswith("_ns"):
        return round(clock.CLOCK.observed(value / 1e9) * 1e6) * 1000
    return clock.CLOCK.observed(value)


def _read_obj(obj: Any, name: str, fetch: Fetch) -> Any:
    """`AttributeError.obj` is whatever a lookup failed on, even deep inside a library."""
    if issubclass(type(obj), (AttributeError, MethodType, *FORWARDERS)):
        raise _unreadable(obj, name)
    value = fetch(obj, name)
    if type(value) is MemberDescriptorType and value.__objclass__ is AttributeError:
        raise _unreadable(obj, name)
    return value


def _read_dict(obj: Any, name: str, fetch: Fetch) -> Any:
    if is_class(obj):
        return MappingProxyType(_readable_items(obj, dict_of(obj)))
    contents = fetch(obj, name)
    if is_own(obj) and heritage(type(obj)).is_plain:
        return contents
    return Attributes(obj, contents)


class Attributes(dict[str, Any]):
    """The readable part of a `__dict__`. A change is checked, then made to the real one too."""

    __slots__ = ("_contents", "_owner")

    def __init__(self, owner: object, contents: Any) -> None:
        super().__init__(_readable_items(owner, contents))
        self._owner, self._contents = owner, contents

    def __setitem__(self, name: str, value: object) -> None:
        check_write(self._owner, name := exact(name))
        self._contents[name] = value
        super().__setitem__(name, value)

    def __delitem__(self, name: str) -> None:
        check_write(self._owner, name := exact(name))
        super().__delitem__(name)
        del self._contents[name]

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def __ior__(self, other: Any) -> Any:  # type: ignore[misc]
        self.update(other)
        return self

    def pop(self, name: str, /, *default: Any) -> Any:
        if name not in self:
            return super().pop(name, *default)
        value = self[name]
        del self[name]
        return value

    # Unlike dict's own, these go through the methods above.
    update: Any = MutableMapping.update
    setdefault: Any = MutableMapping.setdefault
    popitem: Any = MutableMapping.popitem
    clear: Any = MutableMapping.clear


def _readable_items(obj: object, contents: Any) -> dict[str, Any]:
    def is_readable(name: str, value: object) -> bool:
        if name in _NEVER_WRITTEN and type(value) is GetSetDescriptorType:
            return False  # under another name in a class, it would assign all the same
        if is_harmless(name) or is_own_function(value):
            return True
        if name in WATCHED:
            return not callable(value) and type(value) is not MemberDescriptorType
        return name not in INTERNAL and name not in _READERS and owns_attribute(obj, name)

    # A record is its own `__dict__`, and may have a field named `items`.
    items = list(dict.items(contents) if issubclass(type(contents), dict) else contents.items())
    return {name: value for name, value in items if type(name) is str and is_readable(name, value)}


def _read_of_own(obj: Any, name: str, fetch: Fetch) -> Any:
    if not is_or_wraps_own(obj):
        raise _unreadable(obj, name)
    return fetch(obj, name)


def _read_subclasses(obj: Any, name: str, fetch: Fetch) -> Any:
    if not (is_class(obj) and is_own_class(obj)):
        raise _unreadable(obj, name)
    return lambda: type.__subclasses__(obj)


def _read_if_own(obj: Any, name: str, fetch: Fetch) -> Any:
    value = fetch(obj, name)
    if is_or_wraps_own(value):
        return value
    raise _unreadable(obj, name)


def _read_init(obj: Any, name: str, fetch: Fetch) -> Any:
    """Initialising an object a second time would change it."""
    method = fetch(obj, name)
    if is_own_function(method):
        return method
    if type(method) is MethodType or type(method) is MethodWrapperType:
        if not is_own(method.__self__):
            raise _unreadable(obj, name)
        return method
    return _applied_to_own(method, name)


def _read_descriptor_method(obj: Any, name: str, fetch: Fetch) -> Any:
    method = fetch(obj, name)
    if is_own_function(method):
        return method
    if type(method) not in (MethodType, MethodWrapperType, BuiltinMethodType):
        raise _unreadable(obj, name)
    return _applied_to_own(method, name)


def _applied_to_own(method: Callable[..., Any], name: str) -> Callable[..., Any]:
    def checked(target: object, /, *args: object, **kwargs: object) -> Any:
        if target is not None:
            require_own(target, name)
        if name == "__get__":  # before 3.13 a classmethod makes the owner its content's target
            for owner in (*args, *kwargs.values()):
                if owner is not None:
                    require_own(owner, name)
        return method(target, *args, **kwargs)

    return checked


def _read_accessor(obj: Any, name: str, fetch: Fetch) -> Any:
    """`object.__setattr__(self, ...)`, `super().__getattribute__(...)` and their kin."""
    method = fetch(obj, name)
    kind = type(method)
    if is_own_function(method):
        return method

    def access(call: Callable[..., Any], target: object, attribute: str, *value: object) -> Any:
        attribute = exact(attribute)
        if name.startswith("__get"):
            return read(target, attribute, call)
        check_write(target, attribute)
        return call(target, attribute, *value)

    def unbound(target: object, attribute: str, /, *value: object) -> Any:
        if kind is FunctionType and not any(base is obj for base in mro_of(type(target))):
            raise TypeError(f"{name} needs an instance of {describe(obj)}")
        return access(method, target, attribute, *value)

    def bound(attribute: str, /, *value: object) -> Any:
        return access(lambda _, *args: method(*args), method.__self__, attribute, *value)

    if kind is WrapperDescriptorType or kind is FunctionType:
        return unbound
    if kind is MethodWrapperType or kind is MethodType:
        return bound
    raise _unreadable(obj, name)


def _read_own_method(obj: Any, name: str, fetch: Fetch) -> Any:
    """The inherited versions of these hand out an object's state, or the real `getattr`."""
    method = fetch(obj, name)
    if not is_own_function(method):
        raise _unreadable(obj, name)
    return method


_READERS: dict[str, Callable[[Any, str, Fetch], Any]] = {
    **dict.fromkeys(WATCHED, _read_watched),
    **dict.fromkeys(FILE_TIMES, _read_file_time),
    **dict.fromkeys(dunders("annotations defaults kwdefaults"), _read_of_own),
    **dict.fromkeys(dunders("self func wrapped"), _read_if_own),
    **dict.fromkeys(dunders("get set delete set_name"), _read_descriptor_method),
    **dict.fromkeys(dunders("getattribute getattr setattr delattr"), _read_accessor),
    **dict.fromkeys(dunders("reduce reduce_ex getstate setstate"), _read_own_method),
    "obj": _read_obj,
    "__dict__": _read_dict,
    "__init__": _read_init,
    "__subclasses__": _read_subclasses,
}
