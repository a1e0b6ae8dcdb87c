"""Serve an agent to a chat front end over AG-UI, from inside your own web app."""

from legionpy._agui.server import App, app
from legionpy._agui.users import User

__all__ = ["App", "User", "app"]
