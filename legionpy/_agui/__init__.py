"""AG-UI: an agent's conversations for a chat front end.

A turn runs in the background, and a response only follows its journal. So there is no queue of
events to overflow or to lose, and attaching again from any process is the same code as watching.
"""

from importlib.util import find_spec

from legionpy._base.errors import missing_extra

if not all(map(find_spec, ("ag_ui", "starlette"))):
    raise missing_extra("agui", "Serving an agent over AG-UI")
