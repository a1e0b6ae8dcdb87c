"""Ready-made tools, written against legionpy's public names only."""

from legionpy_tools.files import Files
from legionpy_tools.http import Http
from legionpy_tools.sql import Sql

__all__ = ["Files", "Http", "Sql"]
