"""The first wall: Python under a policy, with stand-ins for the standard library."""

from legionpy_sandbox.language.compiler import Program
from legionpy_sandbox.language.control import Halt
from legionpy_sandbox.language.interpreter import Interpreter, prepare
from legionpy_sandbox.modules import SAFE_MODULES

__all__ = ["SAFE_MODULES", "Halt", "Interpreter", "Program", "prepare"]
