"""Random programs that end, and lean on the syntax that the policy rewrites."""

import random
import re
import textwrap

PRELUDE = """
import contextlib, dataclasses
@dataclasses.dataclass
class Box:
    n: int = 1
    _m: int = 2
    format: int = 3
    def __post_init__(self): self.__hidden = 4
    @property
    def obj(self): print("get"); return self.__hidden
    @obj.setter
    def obj(self, value): print("set"); self.__hidden = value
class Sub(Box):
    def __post_init__(self): super().__post_init__(); self._m += 1
@contextlib.contextmanager
def scope(label):
    print("enter", label)
    try: yield label
    finally: print("exit", label)
def note(value): print("saw", value); return value
box, sub, table, a, b = Box(), Sub(), {0: 1, 1: 2}, 1, 2
"""
ERRORS = ["KeyError", "ZeroDivisionError", "ValueError", "ArithmeticError", "Exception"]

# E is an expression, P a place, A an attribute's name, X an exception class, B a block and L
# the block of a loop.
EXPRESSIONS = [
    *("(E + E)", "(E - E)", "(E * E % 97)", "(E // E)", "(E and E)", "(E or E)", "int(E < E <= E)"),
    *("(E if E else E)", "note(E)", "(a := E)", "(lambda v=E: v + b)()", "getattr(sub, 'A')"),
    *("sum([v + P for v in range(3) if v != a])", "len(f'{P:>{b % 5}}')", "eval('box.A + a')"),
    *("int('{0.A}'.format(box))", "vars(sub).get('A', 0)", "max(*[E, E], key=abs)"),
]
SIMPLE = [
    *("P = E", "P += E", "P -= E", "P = P = E", "P, P = E, E", "P, *_ = E, E", "box.A: int = E"),
    *("print(E)", "setattr(box, 'A', E)", "table.pop(E, None)", "assert E, E", "del sub.n"),
    "if E % 3 == 0: raise X(E)",
]
COMPOUND = [
    "if E:\nB\nelse:\nB",
    "for P in range(2):\nL\nelse:\nB",
    "try:\nB\nexcept X as error:\n print(repr(error))\nB",
    "try:\nB\nexcept X:\nB\nelse:\nB\nfinally:\nB",
    "try:\nB\nfinally:\nB",
    "try:\nB\nexcept* X as group:\n print(group.exceptions)",
    "with scope(E) as P, contextlib.suppress(X):\nB",
    "match note(sub), E:\n case Box(1, b), _:\n B\n case Sub(_m=a, format=3), 0 | 1:\n B\n"
    " case _, b if E:\n B",
]


class Generator:
    def __init__(self, seed):
        self._random = random.Random(seed)

    def functions(self, count):
        """Source that defines and calls `count` functions, printing all that comes of each."""
        return PRELUDE + "".join(self._function() for _ in range(count))

    def _function(self):
        body = "\n".join(self._block(3, in_loop=False) for _ in range(2))
        return (
            f"def run():\n global a, b\n{_indented(body)}\n"
            "try: print(run())\n"
            "except Exception as error: print(repr(error), repr(error.__context__))\n"
            "print(vars(box), vars(sub), table, a, b)\n"
        )

    def _block(self, depth, in_loop):
        statements = [self._statement(depth, in_loop) for _ in range(self._random.randint(1, 2))]
        if self._random.random() < 0.15:
            jumps = ["return E", *(["break", "continue"] if in_loop else [])]
            statements.append(self._fill(self._random.choice(jumps), 1))
        return "\n".join(statements)

    def _statement(self, depth, in_loop):
        if depth == 0 or self._random.random() < 0.4:
            return self._fill(self._random.choice(SIMPLE), 2)
        lines = []
        for line in self._random.choice(COMPOUND).split("\n"):
            if line.strip() in ("B", "L"):
                block = self._block(depth - 1, in_loop or line == "L")
                lines.append(_indented(block, len(line)))
            else:
                lines.append(self._fill(line, 1))
        return "\n".join(lines)

    def _fill(self, template, depth):
        return re.sub(r"\b[EPAX]\b", lambda hole: self._part(hole[0], depth), template)

    def _part(self, kind, depth):
        choose = self._random.choice
        if kind == "X":
            return choose(ERRORS)
        if kind == "A":
            return choose(["n", "_m", "format", "obj"])
        if kind == "P":
            places = ["a", "b", "box.A", "sub.A", "note(box).A", "table[a % 3]", "Box.n"]
            return self._fill(choose(places), 0)
        if depth == 0:
            return self._fill(choose(["0", "1", "2", "7", "P", "P"]), 0)
        return self._fill(choose(EXPRESSIONS), depth - 1)


def _indented(block, width=1):
    return textwrap.indent(block, " " * width)
