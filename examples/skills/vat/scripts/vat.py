import json
import sys
from pathlib import Path

RATES = json.loads((Path(__file__).parent.parent / "assets" / "rates.json").read_text())


def gross(price: float, country: str) -> float:
    return round(price * (1 + RATES[country]), 2)


if __name__ == "__main__":
    print(gross(float(sys.argv[1]), sys.argv[2]))
