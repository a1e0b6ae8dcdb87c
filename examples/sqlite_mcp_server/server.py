"""An MCP server over an SQLite database: the client's model writes Python that queries it.

claude mcp add library -- /path/to/.venv/bin/python /path/to/server.py [DATABASE]

Without a database it serves a small sample. It needs the `mcp` extra, and no API key.
"""

import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import legionpy.mcp
from legionpy import Agent, tool
from legionpy_tools import Sql


def serve(database: Path) -> None:
    with Agent(
        name=database.stem,
        instructions="Answer questions about this database. You can read it, but not change it.",
        tools=[tool(Sql(database), name="db")],
    ) as agent:
        legionpy.mcp.serve(agent)


def sample(folder: Path) -> Path:
    path = folder / "library.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(Path(__file__).with_name("sample.sql").read_text("utf-8"))
    return path


if __name__ == "__main__":
    if len(sys.argv) > 1:
        serve(Path(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory() as folder:
            serve(sample(Path(folder)))
