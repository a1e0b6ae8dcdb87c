"""Tasks solved by one model through legionpy and through smolagents. See docs/evaluation.md."""

import sys
from pathlib import Path

HERE = Path(__file__).parent
# The tool sets are top-level modules, as a user's would be.
sys.path += [str(HERE / "toolsets"), str(HERE.parents[1] / "examples")]
