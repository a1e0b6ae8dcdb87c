"""Questions to a person."""

from legionpy import Tool, current_call


class Human(Tool):
    """The person you work for."""

    mcp = False  # the model that calls over MCP has a person of its own to ask
    read_only = True

    def ask(self, question: str) -> str:
        """Ask something that only they can know or decide, and wait for the answer."""
        return current_call().ask(question)
