"""How long the page takes to answer, over HTTP, as the store and its conversations grow.

python benchmarks/ui.py [--conversations 10000] [--steps 500] [--rows 100000]
"""

import argparse
import statistics
import tempfile
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

import httpx2

from legionpy import Agent
from legionpy._ui.desk import LocalDesk
from legionpy._ui.server import Server
from legionpy.stores import Progress, open_store
from legionpy.testing import ScriptedModel

SMALL = 100
REPEATS = 15


def rows(count: int) -> list[dict]:
    return [{"id": n, "name": f"customer {n}", "total": n * 1.5} for n in range(count)]


def fill(store, numbers: range) -> None:
    """Only the list's own columns matter here, so each log is a single entry."""
    for n in numbers:
        with closing(store.acquire(f"ticket-{n}", agent="support", identity=f"user-{n}")) as writer:
            status = "paused" if n == 0 else "done"
            writer.append(
                [b"{}"], Progress(status, f"Where is order {n}, and who has it?", 2500, 3)
            )


def converse(store, id: str, snippets: list[str]) -> None:
    model = ScriptedModel([*(f"```python\n{code}\n```" for code in snippets), "Done."])
    with Agent(model, tools=[rows], store=store, max_steps=len(snippets) + 1) as agent:
        result = agent.conversation(id).send("Go")
    assert result.output == "Done." and not any(step.error for step in result.steps)


@contextmanager
def visiting(store):
    server = Server(store, LocalDesk({}), port=0)
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        with httpx2.Client(trust_env=False, timeout=60) as http:
            http.base_url = http.get(server.url, follow_redirects=True).url
            yield http
    finally:
        server.stop()
        thread.join()


def timed(http, address: str, repeats: int = REPEATS, headers=None) -> tuple[float, int]:
    """The median in milliseconds, and the size of the answer."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        response = http.get(address, headers=headers)
        seconds.append(time.perf_counter() - start)
        assert response.status_code == (304 if headers else 200), response.text
    return statistics.median(seconds) * 1000, len(response.content)


def list_times(http, count: int) -> dict[str, float]:
    addresses = {
        "first page": "",
        "last page": f"?page={count // 50}",
        "search, many match": "?q=order",
        "search, none match": "?q=absent",
        "the one that is paused": "?status=paused",
    }
    return {name: timed(http, address)[0] for name, address in addresses.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--conversations", type=int, default=10_000)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--rows", type=int, default=100_000)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(open_store(Path(folder) / "runs.db")) as store,
        visiting(store) as http,
    ):
        fill(store, range(SMALL))
        small = list_times(http, SMALL)
        fill(store, range(SMALL, options.conversations))
        print(f"{'The list (SQLite), ms':26}{SMALL:>8,}{options.conversations:>8,}   ratio")
        for name, large in list_times(http, options.conversations).items():
            print(f"{name:26}{small[name]:8.1f}{large:8.1f}{large / small[name]:8.1f}")

        cases = {
            "3 steps": [f"print(rows({n}))" for n in range(3)],
            f"{options.steps:,} steps": [f"print({n}, rows(3))" for n in range(options.steps)],
            f"a result of {options.rows:,} rows": [f"len(rows({options.rows}))"],
        }
        converse(store, "warm-up", ["rows(1)"])
        timed(http, "conversation?id=warm-up", 1)
        print(f"\n{'A conversation, ms':26}{'first':>8}{'again':>8}{'poll':>8}{'KB':>8}")
        for name, snippets in cases.items():
            converse(store, name, snippets)
            address = f"conversation?id={name}"
            (first, size), (again, _) = timed(http, address, 1), timed(http, address)
            poll, _ = timed(
                http, address, headers={"If-None-Match": http.get(address).headers["etag"]}
            )
            print(f"{name:26}{first:8.1f}{again:8.1f}{poll:8.1f}{size / 1000:8.0f}")


if __name__ == "__main__":
    main()
