"""What the calling model is told about the REPL, within the length that clients keep."""

from legionpy._base.text import one_line
from legionpy._prompts import FolderInfo, paragraphs, repl_description
from legionpy._tools import Offering

LIMIT = 2048
_ROLE_WITH_MANY_TOOLS = 1100
_USAGE = (
    "Do the work by writing Python for the `repl` tool. The tools below are already imported "
    "there. Before you use one, read about it with the `help` tool."
)
HELP = (
    'Read about the tools that `repl` can call. Give a tool ("name") or one function '
    '("name.function") for its source, other words to search, or nothing for the list.'
)
HANDLE = (
    "The handle that an earlier result gave, to keep its variables. Leave it out to start afresh."
)


def instructions(role: str, offering: Offering) -> str:
    room = max(LIMIT - _size(_listing(_USAGE, offering)) - 2, _ROLE_WITH_MANY_TOOLS)
    role = _cut(role.strip(), room, "... (`help` with no topic has the rest.)")
    return _listing(paragraphs(role, _USAGE), offering)


def repl(offering: Offering, folder: FolderInfo, *, inline: bool) -> str:
    """It names the tools too, because some clients drop a server's instructions."""
    if inline and _size(whole := repl_description(offering, folder)) <= LIMIT:
        return whole
    rules = repl_description(Offering((), offering.info), folder)
    return _listing(_cut(rules, LIMIT - 200, "..."), offering)


def _listing(head: str, offering: Offering) -> str:
    lines = [
        one_line(f"- {tool.name}: {tool.summary(offering.info)}", 200) for tool in offering.toolset
    ]
    text = paragraphs(head, "\n".join(lines))
    if _size(text) <= LIMIT:
        return text
    room, kept = LIMIT - _size(head) - _size(_more(len(lines))) - 2, 0
    while (room := room - _size(lines[kept]) - 1) >= 0:
        kept += 1
    return paragraphs(head, "\n".join([*lines[:kept], _more(len(lines) - kept)]))


def _more(count: int) -> str:
    return f"... and {count} more. To list or search them all, call `help`."


def _cut(text: str, limit: int, ending: str) -> str:
    if _size(text) <= limit:
        return text
    units = text.encode("utf-16-le", "replace")[: 2 * (limit - len(ending))]
    return units.decode("utf-16-le", "ignore") + ending


def _size(text: str) -> int:
    """As JavaScript counts, in which most clients are written."""
    return len(text.encode("utf-16-le", "replace")) // 2
