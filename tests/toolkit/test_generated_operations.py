"""Seeded programs of operations on records and handles, each against plain Python."""

import contextlib
import io
import random
import re

import pytest

from legionpy import Sandbox

THINGS = """
import contextlib, enum
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import NamedTuple
import attrs
from pydantic import BaseModel

class Size(enum.IntEnum):
    S = 1
    L = 2
@dataclass
class Order:
    id: int
    lines: list[int] = field(default_factory=list)
    size: Size = Size.S
    def add(self, n): self.lines.append(n)
    def __len__(self): return len(self.lines)
    def __str__(self): return f"order {self.id}"
    def __neg__(self): return Order(-self.id, list(self.lines))
class User(BaseModel):
    id: int
    lines: list[int] = []
    def add(self, n): self.lines.append(n)
@attrs.define
class Box:
    id: int
    lines: list[int] = attrs.Factory(list)
    def add(self, n): self.lines.append(n)
class Pair(NamedTuple):
    id: int
    lines: tuple
class Vector:
    def __init__(self, id, lines=()): self.id, self.lines = id, list(lines)
    def add(self, n): self.lines.append(n)
    def __repr__(self): return f"Vector({self.id}, {self.lines})"
    def __eq__(self, other):
        return self.id == other.id if isinstance(other, Vector) else NotImplemented
    def __lt__(self, other):
        return self.id < other.id if isinstance(other, Vector) else NotImplemented
    def __hash__(self): return self.id
    def __bool__(self): return self.id % 2 == 0
    def __len__(self): return len(self.lines)
    def __iter__(self): yield from self.lines
    def __contains__(self, n): return n in self.lines
    def __getitem__(self, at): return self.lines[at]
    def __setitem__(self, at, n): self.lines[at] = n
    def __add__(self, other):
        return Vector(self.id + other, self.lines) if isinstance(other, int) else NotImplemented
    __radd__ = __add__
    def __rsub__(self, other): return other - self.id if isinstance(other, int) else NotImplemented
    def __iadd__(self, n):
        self.lines.append(n)
        return self
    def __neg__(self): return Vector(-self.id)
    def __abs__(self): return abs(self.id)
    def __int__(self): return self.id
    def __format__(self, spec): return format(self.id, spec)
    def __call__(self, n): return self.id * n
    def __enter__(self): return self.id
    def __exit__(self, *_): self.lines.append(0)
class Counter:
    def __init__(self, id): self.id, self.lines = id, []
    def __iter__(self): return self
    def __next__(self):
        if self.id > 6:
            raise StopIteration
        self.id += 1
        return self.id
    def __repr__(self): return "Counter"

_KINDS = [Order, lambda n: User(id=n), Box, Vector, Vector, Counter]
_KINDS += [lambda n: SimpleNamespace(id=n, lines=[]), lambda n: Pair(n, (n,))]
_held = {}
def new(kind, n): return _KINDS[kind](n)
def held(kind, n): return _held.setdefault((kind, n), new(kind, n))
def same(one, other): return one is other
def echo(thing): return thing
def grow(thing, n): thing.lines.append(n)
def total(thing): return thing.id + sum(thing.lines)
def each(thing):
    yield from thing.lines
def _state(): return {key: (each.id, list(each.lines)) for key, each in _held.items()}
"""
OPERATIONS = """
A = new(K, N)
A = held(K, N % 2)
A = echo(B)
print(A.id, list(A.lines), total(A))
print(repr(A), type(A).__name__.lower().removeprefix("simple"), isinstance(A, Vector))
print(A == B, A != B, A in [B])
print((A is B, same(A, B)) if type(A) is not Pair else same(A, A))
A.add(N)
grow(A, N)
g = each(A); print(next(g, None), list(g))
print(A + N, N + A) if type(A) is Vector else None
print(N - A, abs(A), int(A), f"{A:03d}", A(N), bool(A)) if type(A) is Vector else None
print(A < B, A > B, len({A, B})) if type(A) is type(B) is Vector else None
print(len(A), str(A), -A) if type(A) in (Order, Vector) else None
print(N in A, A[:2], A[-1], [*A]) if type(A) is Vector else None
if type(A) is Vector: A[0] = N
if type(A) is Vector: A += N
if type(A) is Vector: A + B
if type(A) is Counter: print(next(A), next(iter(A)), next(A, None))
if type(A) is Counter: print(list(A))
if type(A) is Order: print(A.size is Size.S, A.size + N, Size(2))
with A as entered: print(entered)
""".strip().splitlines()


def program(seed):
    choose = random.Random(seed)
    lines = [f"{name} = new({choose.randrange(8)}, 1)" for name in "abc"]
    for _ in range(30):
        line = choose.choice(OPERATIONS)
        words = {"A": choose.choice("abc"), "B": choose.choice("abc")}
        words |= {"K": str(choose.randrange(8)), "N": str(choose.randrange(5))}
        line = re.sub(r"\b[ABKN]\b", lambda word, words=words: words[word[0]], line)
        lines.append(
            f"try:\n    {line}\nexcept Exception as error:\n    print(type(error).__name__)"
        )
    return "\n".join(lines)


@pytest.mark.parametrize("first", [0, pytest.param(20, marks=pytest.mark.slow)])
def test_generated_operations_do_what_python_does(load, first):
    things = load(things=THINGS)
    with Sandbox([things]) as box:
        for seed in range(first, first * 10 + 20):
            code = f"from things import *\n{program(seed)}"
            things._held.clear()
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(code, {})
            expected = printed.getvalue().splitlines(), things._state()
            things._held.clear()
            step = box.run(code)
            assert step.error is None, f"seed {seed}: {step.error}"
            assert (step.stdout.splitlines(), things._state()) == expected, f"seed {seed}"
