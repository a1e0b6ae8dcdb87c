"""The entries of the log: stored format 2, of which format 1 is a part.

They are stored for good, as JSON. A field may be added with a default; nothing may be renamed,
removed or given another meaning. `bytes` fields hold values in the wire format unless noted.
"""

from typing import Literal

from msgspec import Struct

from legionpy._base.limits import Budget
from legionpy._models.protocol import Image, Reply, ToolRequest, Usage
from legionpy_sandbox.wire.checkpoint import Group
from legionpy_sandbox.wire.protocol import Failure, Problem, Variable


class _Entry(Struct, tag=True, omit_defaults=True, gc=False):
    pass


class ToolOrigin(Struct, frozen=True, array_like=True):
    name: str
    origin: str  # tells this tool from another of its name
    source: Literal["component", "earlier component", "request", "agent"]


class FileVersion(Struct, frozen=True, array_like=True, gc=False):
    name: str
    hash: str  # of its content, which `Journal.contents` has
    size: int
    modified: int = 0  # in nanoseconds since the epoch


class ModelChoice(Struct, frozen=True, omit_defaults=True, gc=False):
    name: str
    is_spec: bool = False  # the name is "PROVIDER:NAME" as it was given, so it can be built again


class OutputChoice(Struct, frozen=True, omit_defaults=True, gc=False):
    name: str  # of the type, without modules; "Any" where anything will do
    is_own: bool = False  # the turn's, and not the agent's; only then are the others set
    schema: str = ""  # a hash of its JSON Schema
    recipe: str = ""  # JSON by which another process finds the type; empty if none can


class Said(Struct, frozen=True, omit_defaults=True, gc=False):
    """A message from before the conversation was ours. It is only ever read."""

    role: Literal["user", "assistant", "system", "tool"]
    text: str = ""
    images: tuple[Image, ...] = ()
    call: str = ""  # for a tool: what it answers, as in `orders({"id": 7})`


class HistoryGiven(_Entry):
    """Comes before the first turn."""

    messages: tuple[Said, ...]


class TurnStarted(_Entry):
    id: str  # random; idempotency keys derive from it
    time: float
    mode: Literal["code", "tools", "repl"]  # in "repl" the caller writes the snippet
    task: str = ""
    prompt: str = ""  # the task as the model is shown it, where that differs
    system: str | None = None  # None where it is the previous turn's
    images: tuple[Image, ...] = ()
    inputs: bytes = b""
    key: str | None = None
    had_context: bool = False
    tools: tuple[ToolOrigin, ...] = ()
    without: tuple[str, ...] = ()  # functions switched off for this turn, as "shop.refund"
    budget: Budget | None = None
    origins: bytes = b""  # of the records in `inputs`
    instructions: str | None = None  # `system` has them too. None where they are the last turn's
    model: ModelChoice | None = None  # None where it is the agent's
    output: OutputChoice | None = None  # None where it was not recorded
    untrusted: tuple[str, ...] = ()  # its marked inputs and files, as "the input page"


class FilesGiven(_Entry):
    """They replace the files of their names."""

    files: tuple[FileVersion, ...]


class ContentAdded(_Entry):
    """A piece of some content, in a store that has no place for content."""

    size: int  # of the whole
    start: int
    data: bytes  # raw


class ModelReplied(_Entry):
    """Opens a step."""

    reply: Reply
    seconds: float
    code: str | None = None
    kept: str | None = None  # what the model is later shown of the reply, where that differs
    code_calls: tuple[ToolRequest, ...] = ()  # native calls that the snippet's output answers


class Observed(_Entry):
    """Closes a step that `ModelReplied` opened."""

    text: str = ""
    results: tuple[str, ...] = ()  # one for each JSON tool call
    failed: bool = False
    with_images: bool = False
    problem: Problem | None = None  # where the fault was not the snippet's own
    images: tuple[tuple[int, Image], ...] = ()  # from tools, each after the index of its call


class LastRequested(_Entry):
    reason: str  # for the caller
    text: str  # for the model


class Compacted(_Entry):
    """From here on the model is shown `summary` in place of everything before this step."""

    turn: int  # the position of the first turn that is kept
    step: int  # the number of the first step that is kept
    summary: str
    clip: int | None = None  # the length that messages are cut to, up to `until`
    until: int = 0


class TurnEnded(_Entry):
    status: Literal["done", "limit", "cancelled", "failed"]
    reason: str = ""
    answer: bytes = b""  # under "limit", the last guess
    is_text: bool = False  # the answer is a reply's text, not a value


class TurnReopened(_Entry):
    """A failed turn is tried again."""


class VariablesReset(_Entry):
    """Starts a new history of variables, which holds only inputs."""

    seed: bytes  # raw
    python: str
    keeps_earlier_inputs: bool = False


class ToolsOffered(_Entry):
    manifest: bytes  # a Manifest, in MessagePack


class SnippetStarted(_Entry):
    code: str
    rules: int = 1  # those of the sandbox that it ran under
    zone: str = ""  # the time zone that it ran in, as a value for TZ


class ClockRead(_Entry):
    readings: bytes  # in the worker's own encoding


class SnippetFinished(_Entry):
    seconds: float = 0
    stdout: str = ""
    text: str | None = None
    value: bytes = b""
    finished: bool = False
    problem: Problem | None = None
    rolled_back: bool = False  # replays skip it
    variables: tuple[Variable, ...] = ()
    images: tuple[bytes, ...] = ()  # PNG
    digest: bytes = b""  # raw
    files: tuple[FileVersion, ...] = ()  # made or changed
    removed: tuple[str, ...] = ()
    not_kept: tuple[str, ...] = ()  # each a file's name and why, for the model


class Blob(Struct, frozen=True, array_like=True, gc=False):
    key: str  # by which workers know it
    hash: str
    size: int


class Mark(Struct, omit_defaults=True, gc=False):
    """A place between two top-level statements of a step, and how far the step had come."""

    line: int
    calls: int
    readings: int  # how many `ClockRead` entries
    stdout: str = ""
    digest: bytes = b""  # raw
    files: tuple[FileVersion, ...] = ()  # since the last mark
    removed: tuple[str, ...] = ()
    not_kept: tuple[str, ...] = ()
    seconds: float = 0


class Checkpointed(_Entry):
    """The variables that have changed since the last one. It is undone with the step it is in."""

    groups: tuple[Group, ...] = ()
    reads: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    blobs: tuple[Blob, ...] = ()  # those that are new
    mark: Mark | None = None
    # An addition only amends the last one. After a loss the steps since can't be replayed.
    kind: Literal["save", "addition", "loss"] = "save"


class Waited(_Entry):
    """What a step had at hand when it paused, with this many calls made and answered."""

    made: int
    answered: int
    fingerprints: dict[str, bytes]


class CallMade(_Entry):
    """With `started`, the intent: it is stored before the tool runs."""

    index: int
    name: str
    raw: bytes  # [args, kwargs] as the snippet sent them; a replay must send the same
    arguments: bytes = b""  # by name, after validation and hooks
    started: bool = False
    read_only: bool = False
    idempotent: bool = False
    key: str = ""  # set where the call retries another and so shares its idempotency key
    files: tuple[FileVersion, ...] = ()  # those among its arguments, by the paths that named them


class CallReleased(_Entry):
    """The intent of a call that was first held for approval."""

    index: int


class Hold(Struct, frozen=True):
    id: str
    kind: Literal["approval", "question"]
    name: str
    arguments: bytes
    question: str
    conversation_id: str
    bookmark: str = ""  # of a tool that goes on from its question, and doesn't start again
    reason: str = ""  # why hooks hold it. Unlike a warning, approving "the rest" covers that.

    @property
    def text(self) -> str:
        """All that the person is told."""
        return " ".join(filter(None, (self.reason, self.question)))


class Spent(Struct, frozen=True, omit_defaults=True):
    """What the sub-agents of one call have used so far, and the calls that a retry may double."""

    usage: Usage
    steps: int
    tool_calls: int
    subagents: int
    in_doubt: tuple[CallMade, ...] = ()  # each with its key
    effects: tuple[CallMade, ...] = ()  # those that returned, each without `raw`
    was_interrupted: bool = False  # one of their steps


class CallHeld(_Entry):
    index: int
    holds: tuple[Hold, ...]
    spent: Spent | None = None


class Decided(_Entry):
    id: str
    approved: bool
    text: str = ""  # the answer to a question, or the reason for a denial
    time: float = 0
    by: str = ""
    arguments: bytes = b""  # by name, all of them, where the person changed any
    rest: bool = False  # it covers the step's further calls of that function


class ChildStarted(_Entry):
    index: int
    conversation_id: str


class ModelAsked(_Entry):
    """A tool's own request to a model."""

    index: int
    request: str  # its digest
    usage: Usage
    reply: Reply | None = None  # None if it was cancelled
    is_reused: bool = False  # an interrupted step had paid for it


class Marked(_Entry):
    """What the guard must not believe. No later change of the tools takes it back."""

    # An echo vouches for nothing. "relayed" says that a model wrote this turn's task.
    kind: Literal["untrusted", "echo", "relayed"]
    source: str = ""  # of untrusted text, for a person
    function: str = ""  # it holds for each call of this one
    index: int | None = None  # or for this call of the open step


class Passed(_Entry):
    """Texts that nobody vouched for, and that a sub-agent gave to a tool which may keep them."""

    function: str
    texts: tuple[str, ...]
    has_unreadable_file: bool = False


class CallFinished(_Entry):
    index: int
    # "returned" with a failure: the tool did its work, but its result was withheld or can't cross.
    how: Literal["returned", "raised", "refused", "unknown", "reused"]
    value: bytes = b""
    failure: Failure | None = None
    seconds: float = 0
    spent: Spent | None = None
    changes: bytes = b""  # for the worker: Changes, in MessagePack
    origins: bytes = b""  # for the host: what it needs to know these records again, in MessagePack
    files: tuple[FileVersion, ...] = ()  # those that it puts in the working folder


class Forked(_Entry):
    """Opens a log that starts as a copy of another."""

    sources: tuple[str, ...]  # the conversations that it descends from, oldest first


class LeftOut(_Entry):
    """The effects of the turns that a fork left out here. A result may stand in for its call."""

    calls: tuple[tuple[CallMade, CallFinished | None], ...]


class Stretch(Struct, frozen=True, omit_defaults=True, gc=False):
    data: bytes = b""  # raw; or else it is the content with this hash
    hash: str = ""
    size: int = 0


class Large(_Entry):
    """An entry whose large values are kept as content. It stands for that entry."""

    entry: TurnStarted | CallMade | CallFinished | SnippetFinished | TurnEnded
    values: dict[str, tuple[Stretch, ...]]  # by field


Entry = (
    TurnStarted
    | HistoryGiven
    | FilesGiven
    | ContentAdded
    | ModelReplied
    | Observed
    | LastRequested
    | Compacted
    | TurnEnded
    | TurnReopened
    | VariablesReset
    | ToolsOffered
    | SnippetStarted
    | ClockRead
    | SnippetFinished
    | Checkpointed
    | Waited
    | Large
    | CallMade
    | CallReleased
    | CallHeld
    | Decided
    | ChildStarted
    | ModelAsked
    | Marked
    | Passed
    | CallFinished
    | Forked
    | LeftOut
)
