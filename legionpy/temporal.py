"""Has an agent's turns run by `legionpy worker`, through Temporal. Needs the `temporal` extra."""

from legionpy._temporal.client import Client, Turn
from legionpy._temporal.server import QueueError

__all__ = ["Client", "QueueError", "Turn"]
