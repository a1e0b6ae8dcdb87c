"""The messages between a host and its worker.

The host sends `Start` once, then any number of `Offer`, `Assign` and `Run`. Only `Run` is
answered: by any number of `Calls`, each of which gets exactly one `Outcome`, and then by `Done`.

Checkpoints add to this. A step that reaches a variable which the worker lacks says `Missing`, and
one that has run on for a while may say `Mark`; each waits for `Proceed`. `Mark`, and a `Done` that
says so, are followed by any number of `Piece` and then `Saved`. Whenever the worker waits, the host
may send `Load`, `Check`, `Resume`, `Save`, `AddData` or `Probe`.

`Outcome` always answers the oldest call that has none yet. Calls overlap on the host, but the
snippet sees them finish in the order it made them, so a replay needs no record of the timing.
"""

from typing import Literal

from msgspec import Struct

from legionpy_sandbox.wire.checkpoint import Group

HELP = "help"  # the gate name of help(); its arguments are () or (topic,), its result is text
LOOKUP = "?lookup"  # (tool, path, how) gives an Answer, in MessagePack
CHECK = (
    "?check"  # [(name, literals), ...] gives None, or the first misfit's position and the reason
)
HISTORY = "?history"  # help.history(): (words, turn, step) gives text
SOURCES = "?sources"  # (words, known steps) gives [(step, code), ...] of others with such a word
QUESTIONS = frozenset({HELP, LOOKUP, CHECK, HISTORY, SOURCES})  # they only ask, and have no effect
# A step is replayed under the rules that it ran under. Stored format 1 had rules 1. Under 2 a
# `with` on a tool's object hears of errors, and a model or an iterable isn't taken for a list.
RULES = 2
REFS_IN_BATCH = 2**24  # the refs of one outcome share the quotient, and later ones have a higher
# Whether a worker follows what a step touches, saves that at its end, and does so within it too.
Keeping = Literal["off", "follow", "save", "mark"]


class _Message(Struct, array_like=True, tag=True):
    pass


class Start(_Message):
    seed: bytes  # all of the worker's randomness derives from it
    memory_mb: int
    output_chars: int  # printed output and the value's text each keep head and tail within this
    message_bytes: int
    parallel_calls: int
    saved_bytes: int = 2**40  # the most that a checkpoint may add for one group


class Offer(_Message):
    """Replaces the tools and libraries on offer. Variables stay."""

    manifest: bytes  # a Manifest, in MessagePack


class Assign(_Message):
    variables: bytes  # a wire-encoded dict


class Run(_Message):
    code: str
    number: int  # tracebacks name the snippet "<step N>"
    wants_value: bool  # whether the last expression's value should cross; an answer always does
    replaying: bool = False  # skip sleeps, until an Outcome is live
    readings: bytes = b""  # every `readings` that this step sent before, concatenated
    rules: int = RULES
    zone: str = ""  # a value for TZ
    keeping: Keeping = "off"
    first_line: int = 0  # to run a part, from one mark to the next; 0 for the start and the end
    end_line: int = 0
    stdout: str = ""  # what the parts before it printed


class Failure(Struct, array_like=True):
    """An exception to raise in the snippet."""

    name: str  # the class's own name
    message: str
    bases: tuple[str, ...] = ()  # its ancestry, itself first: ClassSpec keys and builtin names
    attributes: bytes = b""  # a wire-encoded dict of the data that it carries


class Outcome(_Message):
    value: bytes  # wire-encoded; empty with a failure
    failure: Failure | None = None
    live: bool = True  # false when answered from the record
    changes: bytes = b""  # Changes, in MessagePack


class Changes(Struct, array_like=True):
    """What a call changed in place, and which of the records that it sends are the host's own."""

    # Wire-encoded: the records that changed, {place: argument} and {identity: attribute}.
    values: bytes = b""
    slots: dict[int, int] = {}  # by ref: the record among the call's arguments that this updates
    shared: dict[int, int] = {}  # by ref: the identity of an object that the host goes on using
    attribute: int = 0  # the identity of the result, if it is a container inside such an object
    moves: dict[int, list[list[list[str | int]]]] = {}  # by ref or identity; 0 for the arguments
    drafts: list[int] = []  # the slots of edited records of which the tool was given a copy
    streams: dict[int, tuple[bytes, int]] = {}  # by number: the contents and the position


class Call(Struct, array_like=True):
    name: str
    arguments: bytes  # wire-encoded [args, kwargs]


class Calls(_Message):
    """Starts these calls, of which there may be none, and waits for the oldest open one."""

    calls: list[Call]
    readings: bytes = b""  # new readings of the clock since the last message
    cwd: str = "."  # where their relative paths start, from the top of the working folder


class Variable(Struct, array_like=True):
    name: str
    type: str
    size: str = ""  # "3,000 items", "120 rows x 4 columns", or empty


class Problem(Struct, array_like=True):
    """Why a snippet failed."""

    type: str
    message: str
    line: int | None = None
    traceback: str = ""  # the snippet's own lines only, without the closing "Type: message"
    hint: str = ""


class Done(_Message):
    stdout: str = ""
    text: str | None = None  # repr of the last expression's value or of the answer
    value: bytes = b""  # wire-encoded; empty if there is none, or it is unwanted or can't cross
    finished: bool = False  # final_answer was called
    problem: Problem | None = None
    fatal: bool = False  # interrupted or out of memory: the host discards this worker
    variables: tuple[Variable, ...] = ()
    images: tuple[bytes, ...] = ()  # PNG
    digest: bytes = b""  # of the output and data variables, equal in a faithful replay
    readings: bytes = b""
    saves: bool = False


class Recall(_Message):
    """The lookups of steps that aren't replayed, each as its arguments and its result."""

    lookups: list[tuple[bytes, bytes]]


class Load(_Message):
    """Answered by `Checked`. The blobs follow it as raw bytes, without their headers."""

    names: list[str]
    data: bytes
    sizes: list[int]


class Check(_Message):
    """Asks whether these groups, just recomputed, have their fingerprints."""

    groups: list[Group]


class Checked(_Message):
    results: list[bool | None]  # None where a variable is not there at all


class Known(Struct, array_like=True):
    group: Group
    names: list[str]  # those of its names that nothing has bound since
    size: int
    seconds: float  # that recomputing it takes


class Resume(_Message):
    """Drops all variables but those `present`. The rest of `groups` are loaded when needed."""

    present: list[str]
    groups: list[Known] = []
    variables: tuple[Variable, ...] = ()


class Missing(_Message):
    names: list[str]


class Proceed(_Message):
    pass


class Mark(_Message):
    """The step stands before the statement at this line."""

    line: int
    stdout: str
    digest: bytes
    readings: bytes
    seconds: float  # of work since the last checkpoint


class Piece(_Message):
    key: str
    data: bytes
    is_last: bool = False


class Saved(_Message):
    groups: list[Group]  # those that are new or have changed
    reads: list[str]  # the variables that a replay of the steps since the last one needs
    removed: list[str]


class Save(_Message):
    """Between steps, asks for a checkpoint that the worker saw no need for."""


class AddData(_Message):
    """Asks for the data of groups that were left to replay. Answered as a `Mark` is followed."""

    whatever_it_takes: bool = False


class Probe(_Message):
    pass


class Probed(_Message):
    fingerprints: dict[str, bytes]  # of what a waiting step has at hand


_AboutCheckpoints = Recall | Load | Check | Resume | Proceed | Save | AddData | Probe
HostMessage = Start | Offer | Assign | Run | Outcome | _AboutCheckpoints
WorkerMessage = Calls | Done | Checked | Missing | Mark | Piece | Saved | Probed
