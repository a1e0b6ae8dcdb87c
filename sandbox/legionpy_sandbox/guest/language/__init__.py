"""The first wall: Python under a policy, with stand-ins for the standard library."""

from legionpy_sandbox.guest.language.compiler import Program
from legionpy_sandbox.guest.language.control import Halt
from legionpy_sandbox.guest.language.interpreter import Interpreter, add_modules, is_module, prepare

__all__ = ["Halt", "Interpreter", "Program", "add_modules", "is_module", "prepare"]
