"""An analyst that answers a question about a CSV file, with a chart.

    pip install pandas matplotlib
    python examples/csv_analyst/main.py sales.csv "Chart the revenue by month." [MODEL]

The real pandas and matplotlib run inside the sandbox, where they can open no file and no socket.
"""

import sys
from pathlib import Path

import pandas as pd

from legionpy import Agent, LegionError


def analyse(csv: str, question: str, model: str | None = None) -> None:
    with Agent(
        model,
        instructions="Use pandas. Draw one chart with matplotlib, then say what it shows.",
        allow=["pandas", "matplotlib"],
    ) as agent:
        result = agent.run(question, inputs={"df": pd.read_csv(csv)})
    print(result.output)
    if figures := [image for step in result.steps for image in step.images]:
        figures[-1].save(chart := Path(csv).with_suffix(".png"))
        print(f"Saved {chart}")


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    try:
        analyse(*sys.argv[1:])
    except (LegionError, OSError) as error:
        sys.exit(str(error))
