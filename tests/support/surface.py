"""Describes the public surface, reaching it only as a user would, and compares two descriptions.

A description maps each name to a list of words, which is how tests/cases/release-0.1.0.json has it.
"""

import contextlib
import dataclasses
import importlib
import importlib.metadata
import inspect
import io
import re
import sys
import typing
from unittest import mock

import legionpy
from legionpy import Agent, Sandbox, current_call, models, tool
from legionpy.testing import ScriptedModel

MODULES = [
    "legionpy",
    *(f"legionpy.{name}" for name in ("events", "mcp", "models", "stores", "temporal", "testing")),
    "legionpy_tools",
]
# Users are given these, and never construct them.
_RECEIVED = {"Connection", "Conversation", "Response", "Result", "Step", "Turn"}
# The other members of what tool() returns are the machinery's, and no page names them.
_OF_TOOL = {"tool().name", "tool().description", "tool().summary"}
_PROTOCOLS = {
    f"__{name}__"
    for name in (
        *("enter", "exit", "aenter", "aexit", "iter", "aiter"),
        *("len", "getitem", "contains", "call", "add"),
    )
}
_POSITIONAL = ("positional_only", "positional_or_keyword")


def python_surface():
    exported = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in map(importlib.import_module, MODULES)
        for name in module.__all__
    }
    names = {id(value): name for name, value in exported.items()}
    found = {}
    for name, value in exported.items():
        if not isinstance(value, type):
            is_opaque = name == "legionpy.override" or not callable(value)  # a type alias
            found[name] = ["function"] if is_opaque else _function(value)
            continue
        bases = [b for b in value.__mro__[1:-1] if id(b) in names or b.__module__ == "builtins"]
        found[name] = ["class", *(names.get(id(base), base.__name__) for base in bases)]
        is_made = value.__name__ not in _RECEIVED and typing.Protocol not in value.__bases__
        if is_made and inspect.isfunction(value.__init__):
            found[f"{name}()"] = _function(value.__init__, skip=1)
        found |= _members(name, value)
    for name, sample in _samples().items():
        attributes = [each for each in getattr(sample, "__dict__", ()) if each[0] != "_"]
        found |= {f"{name}.{each}": ["attribute"] for each in attributes}
        found |= _members(name, type(sample))
    return {n: words for n, words in found.items() if not n.startswith("tool().") or n in _OF_TOOL}


def _samples():
    """Instances, for the types that aren't exported and the attributes that no class shows."""
    found = {}

    def look() -> None:
        """Looks."""
        found["current_call()"] = current_call()

    with Sandbox([look]) as box:
        step = box.run("x = 1\nlook()\n1 / 0")
        found["Sandbox.isolation"] = box.isolation
    with Agent(ScriptedModel([ScriptedModel.call("look")]), tools=[look]) as agent:
        response = agent.respond("Look.")
    for name in ("Anthropic", "OpenAIChat", "OpenAIResponses"):
        model = getattr(models, name)("any", api_key="dummy", base_url="http://127.0.0.1:9/v1")
        found[f"legionpy.models.{name}"] = model
    return found | {
        "tool()": tool(look),
        "Step.error": step.error,
        "Step.variables[0]": step.variables[0],
        "Response.tool_calls": response.tool_calls,
        "Response.tool_calls[0]": response.tool_calls[0],
        "legionpy.Response": response,
        "legionpy.RateLimitError": legionpy.RateLimitError("Wait.", 1),
        "legionpy.testing.ScriptedModel": ScriptedModel([]),
    }


def _members(owner, cls):
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    found = {field.name: ["attribute"] for field in fields}
    for base in reversed(cls.__mro__):
        if not base.__module__.startswith("legionpy"):
            continue
        found |= {name: ["attribute"] for name in inspect.get_annotations(base)}
        for name, member in vars(base).items():
            if isinstance(member, staticmethod | classmethod):
                found[name] = _function(getattr(cls, name), "static ")
            elif inspect.isfunction(member):
                found[name] = _function(member, skip=1)
            else:
                found[name] = ["attribute"]
    return {f"{owner}.{n}": words for n, words in found.items() if n[0] != "_" or n in _PROTOCOLS}


def _function(function, prefix="", skip=0):
    """Its kind, and then `KIND NAME` or `KIND NAME=DEFAULT` for each parameter."""
    words = [prefix + ("async function" if inspect.iscoroutinefunction(function) else "function")]
    for parameter in list(inspect.signature(function).parameters.values())[skip:]:
        kind, annotation = parameter.kind.name.lower(), parameter.annotation
        if kind == "var_keyword" and isinstance(annotation, str):
            annotation = eval(annotation, inspect.unwrap(function).__globals__)
        if kind == "var_keyword" and typing.get_origin(annotation) is typing.Unpack:
            (options,) = typing.get_args(annotation)
            words += [f"keyword_only {name}" for name in sorted(options.__required_keys__)]
            words += [f"keyword_only {name}=..." for name in sorted(options.__optional_keys__)]
        elif kind.startswith("var_"):
            words.append(f"{kind} _=...")
        elif parameter.default is parameter.empty:
            words.append(f"{kind} {parameter.name}")
        else:
            words.append(f"{kind} {parameter.name}={parameter.default!r}")
    return words


def command_surface(*path):
    """From `--help`: each command's arguments, and the value that each of its flags takes."""
    (script,) = importlib.metadata.entry_points(group="console_scripts", name="legionpy")
    with (
        mock.patch.object(sys, "argv", ["legionpy", *path, "--help"]),
        contextlib.redirect_stdout(io.StringIO()) as printed,
        contextlib.suppress(SystemExit),
    ):
        script.load()()
    text, command = printed.getvalue(), " ".join(["legionpy", *path])
    usage = text.partition("\n\n")[0].partition("[OPTIONS]")[2]
    found = {command: ["command", *usage.split()]}
    options, _, commands = text.partition("\nOptions:\n")[2].partition("\nCommands:\n")
    for entry in re.split(r"^  (?=-)", options, flags=re.MULTILINE)[1:]:
        flags, value = re.match(r"((?:-[\w-]+(?:, | / )?)+)(?: (\S+))?", entry).groups()
        choices = value[1:-1].split("|") if re.fullmatch(r"\[.*\|.*\]", value or "") else []
        kind = "choice" if choices else "option" if value else "flag"
        for flag in re.findall(r"-[\w-]+", flags):
            found[f"{command} {flag}"] = [kind, *choices]
    for name in re.findall(r"^  (\S+)", commands, flags=re.MULTILINE):
        found |= command_surface(*path, name)
    return found


def breaks(then, now):
    """The names whose earlier uses may no longer work, each with what it was and what it is."""
    return {
        name: (old, now.get(name))
        for name, old in then.items()
        if name not in now or not _is_compatible(old, now[name])
    }


def _is_compatible(old, new):
    if old[0] != new[0]:
        return False
    if old[0] == "command":
        return _arguments_fit(old[1:], new[1:])
    if old[0].endswith("function"):
        return _parameters_fit(_parameters(old), _parameters(new))
    return set(old) <= set(new)


def _arguments_fit(old, new):
    kept = all(now in (then, f"[{then}]") for then, now in zip(old, new, strict=False))
    return kept and len(new) >= len(old) and all(added[0] == "[" for added in new[len(old) :])


def _parameters(words):
    parsed = (re.fullmatch(r"(\w+) (\w+)(?:=(.*))?", word).groups() for word in words[1:])
    return {
        kind if kind.startswith("var_") else name: (position, kind, default)
        for position, (kind, name, default) in enumerate(parsed)
    }


def _parameters_fit(old, new):
    for name, (position, kind, default) in old.items():
        if name not in new:
            return False
        new_position, new_kind, new_default = new[name]
        if new_kind not in (kind, "positional_or_keyword"):
            return False
        if kind in _POSITIONAL and new_position != position:
            return False
        if default is not None and new_default is None:
            return False
        if default not in (None, "...", new_default):  # an option's default can't be seen
            return False
    return all(default is not None for name, (_, _, default) in new.items() if name not in old)
