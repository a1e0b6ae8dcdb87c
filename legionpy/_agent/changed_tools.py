"""Between two steps, takes up the functions that an MCP server has added, changed or removed."""

from msgspec.structs import replace

from legionpy._engine.state import RunningTurn
from legionpy._journal.entries import Observed
from legionpy._prompts.changed_tools import describe_changed_tools
from legionpy._tools import Offering
from legionpy._tools.following import followed


def with_changed_tools(turn: RunningTurn, observed: Observed) -> Observed:
    """The system prompt stays as it is for the turn, so the step's observation tells of them."""
    before, turn.offering = turn.offering, followed(turn.offering)
    if turn.offering is before or turn.journal.turn.started.mode != "code":
        return observed
    told = describe_changed_tools(_signatures(before), _signatures(turn.offering))
    return replace(observed, text=f"{observed.text}\n{told}".strip())


def _signatures(offering: Offering) -> dict[str, str]:
    operations = (each for tool in offering.tools for each in tool.operations.values())
    return {each.name: each.signature for each in operations if each.imported}
