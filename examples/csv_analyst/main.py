"""An analyst that takes your files, and gives back a workbook and a chart.

    pip install pandas openpyxl matplotlib
    export OPENAI_API_KEY=...    # or another provider's key
    python examples/csv_analyst/make_data.py
    python examples/csv_analyst/main.py "Compare revenue with the targets." sales.csv targets.xlsx
    python examples/csv_analyst/main.py "Now chart the gap by region."

The second question needs no files: the conversation, its variables and its files are in analyst.db.
The real pandas runs inside the sandbox, where it can open no socket and none of your other files.
"""

import argparse
import sys

from legionpy import Agent, LegionError

INSTRUCTIONS = """You are a data analyst. Look at the files before you rely on their columns.
Save tables as an Excel workbook and charts as PNG files, then say what they show."""


def analyse(question: str, files: list[str], model: str | None) -> None:
    with Agent(
        model,
        name="analyst",
        instructions=INSTRUCTIONS,
        allow=["pandas", "numpy", "openpyxl", "matplotlib"],
        store="analyst.db",
    ) as agent:
        chat = agent.conversation("analysis")
        chat.cancel()  # a question whose process was killed would hold up this one
        result = chat.send(question, files=files)
    for file in result.files.values():
        print(f"Saved {file.save('reports/')}")
    print(result.output)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("question")
    parser.add_argument("files", nargs="*")
    parser.add_argument("--model", help="such as openai:NAME")
    try:
        analyse(**vars(parser.parse_args()))
    except (LegionError, OSError) as error:
        sys.exit(str(error))
