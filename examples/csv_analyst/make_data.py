"""Writes made-up data for the analyst into the current folder: sales.csv and targets.xlsx."""

import numpy as np
import pandas as pd

ROWS = 200_000
REGIONS = ["East", "North", "South", "West"]

random = np.random.default_rng(0)
sales = {
    "date": np.datetime64("2025-01-01") + random.integers(0, 365, ROWS),
    "region": random.choice(REGIONS, ROWS, p=[0.3, 0.2, 0.15, 0.35]),
    "units": random.integers(1, 10, ROWS),
    "price": random.choice([4.5, 12.0, 30.0], ROWS),
}
pd.DataFrame(sales).to_csv("sales.csv", index=False)
targets = {"region": REGIONS, "target": [4_500_000, 3_000_000, 3_000_000, 5_000_000]}
pd.DataFrame(targets).to_excel("targets.xlsx", index=False)
