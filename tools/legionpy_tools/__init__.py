"""Ready-made tools, written against legionpy's public names only."""

from legionpy_tools.files import Files
from legionpy_tools.flows import arun_parallel, arun_pipeline, run_parallel, run_pipeline
from legionpy_tools.http import Http
from legionpy_tools.human import Human
from legionpy_tools.llm import LLM
from legionpy_tools.memory import Memory
from legionpy_tools.skills import Skills
from legionpy_tools.sql import Sql
from legionpy_tools.subagents import Subagents

__all__ = [
    "LLM",
    "Files",
    "Http",
    "Human",
    "Memory",
    "Skills",
    "Sql",
    "Subagents",
    "arun_parallel",
    "arun_pipeline",
    "run_parallel",
    "run_pipeline",
]
