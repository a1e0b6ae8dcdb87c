"""Every public name says what it is in an editor."""

import dataclasses
import functools
import importlib
import inspect
import pkgutil
import re
import sys

import pytest

import legionpy
from legionpy import Agent
from legionpy._agent.response import RequestedCall, RequestedCalls
from legionpy._engine.current import CurrentCall
from legionpy._journal.views import DecisionInfo, StepError, Variable

# Callers are handed these, and need not import them.
UNEXPORTED = (CurrentCall, DecisionInfo, RequestedCall, RequestedCalls, StepError, Variable)
_MEMBERS = (property, functools.cached_property, staticmethod, classmethod)


def exported():
    found = (each.name for each in pkgutil.iter_modules(legionpy.__path__, "legionpy."))
    for name in ["legionpy", "legionpy_tools", *(name for name in found if "._" not in name)]:
        module = importlib.import_module(name)
        yield name, module
        yield from ((f"{name}.{each}", getattr(module, each)) for each in module.__all__)
    yield from ((cls.__name__, cls) for cls in UNEXPORTED)


def undocumented(name, value):
    if not isinstance(value, type):
        is_ours = inspect.isfunction(value) or inspect.ismodule(value)
        return [name] if is_ours and not value.__doc__ else []
    own = value.__doc__  # a class inherits none
    # @dataclass writes one from the signature, which no editor shows.
    is_made_up = dataclasses.is_dataclass(value) and own.startswith(f"{value.__name__}(")
    missing = [name] if not own or is_made_up else []
    for member in (each for each in dir(value) if each[0] != "_"):
        owners = [base for base in value.__mro__ if member in vars(base)]
        found = [vars(base)[member] for base in owners]
        is_code = found and (inspect.isfunction(found[0]) or isinstance(found[0], _MEMBERS))
        is_ours = owners and owners[0].__module__ not in sys.stdlib_module_names
        if is_code and is_ours and not any(each.__doc__ for each in found):
            missing.append(f"{owners[0].__module__}.{owners[0].__name__}.{member}")
    return missing


@pytest.mark.slow
def test_every_public_name_has_a_docstring():
    assert sorted({each for pair in exported() for each in undocumented(*pair)}) == []


def test_a_missing_one_would_be_noticed():
    @dataclasses.dataclass
    class Bare:
        def method(self): ...
        @property
        def member(self): ...

    missing = undocumented("Bare", Bare)
    assert [each.rpartition(".")[2] for each in missing] == ["Bare", "member", "method"]


def test_each_argument_of_an_agent_is_explained():
    explained = re.findall(r"^    (\w+): ", inspect.getdoc(Agent.__init__), re.MULTILINE)
    assert explained == list(inspect.signature(Agent).parameters)
