"""Turns per second through Temporal and PostgreSQL, for one worker and for two.

    python benchmarks/cluster.py [--turns N]

Everything runs on this machine: the servers (from scripts/services), the workers, the client and
a model that answers at once over HTTP. A turn is two model requests and one tool call, in a new
conversation. The same turns in one process, on the same database, are the baseline.
"""

import argparse
import asyncio
import contextlib
import sys
import tempfile
import time
from pathlib import Path

import psutil
import psycopg

from legionpy import Agent
from legionpy.temporal import Client

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.postgres import PostgresServer
from support.temporal import ObedientModel, TemporalServer, Worker, script

AT_ONCE = 16
TOOL = 'def price(item: str) -> int:\n    """In cents."""\n    return len(item)\n'
TASK = script("cents = prices.price('tea')", "final_answer(cents * 2)")


async def run_turns(one_turn, count):
    places = asyncio.Semaphore(AT_ONCE)

    async def run():
        async with places:
            assert (await one_turn()).output == 6

    await asyncio.gather(*(run() for _ in range(count)))


def cpu_seconds(pid, *, family=True):
    """With that of its descendants, living or reaped."""
    process, total = psutil.Process(pid), 0.0
    for each in [process, *process.children(recursive=True)] if family else [process]:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(each.cpu_times()[: 4 if family else 2])
    return total


async def measure(name, one_turn, turns, parts):
    await run_turns(one_turn, 2 * AT_ONCE)  # imports, connections and sandbox templates
    before, start = {part: read() for part, read in parts.items()}, time.perf_counter()
    await run_turns(one_turn, turns)
    rate = turns / (time.perf_counter() - start)
    spent = (f"{part} {(read() - before[part]) / turns * 1000:.0f}" for part, read in parts.items())
    print(f"{name:<11} {rate:5.1f} turns/s   CPU ms per turn: {', '.join(spent)}", flush=True)


async def main(turns, folder, temporal, postgres):
    url = postgres.create_database()
    database_pid = int((postgres.folder / "data/postmaster.pid").read_text().split()[0])
    workers = []
    parts = {
        "workers": lambda: sum(cpu_seconds(worker.pid) for worker in workers),
        "Temporal": lambda: cpu_seconds(temporal.pid),
        "PostgreSQL": lambda: cpu_seconds(database_pid),
        "client and model": lambda: cpu_seconds(None, family=False),
    }
    async with Agent.from_config(folder / "legionpy.toml", store=url) as agent:
        client = Client(agent, temporal.address, namespace="default")

        async def on_a_worker():
            return await (await client.asubmit(TASK)).aresult(600)

        await measure(
            "in-process", lambda: agent.arun(TASK), turns, {"PostgreSQL": parts["PostgreSQL"]}
        )
        try:
            for name in ("one worker", "two workers"):
                workers.append(Worker(folder, temporal.address, f"--store={url}"))
                workers[-1].ready()
                await measure(name, on_a_worker, turns, parts)
        finally:
            for worker in workers:
                worker.kill()
    with psycopg.connect(url) as database:
        query = """SELECT count(*) / count(DISTINCT conversation),
            sum(octet_length(body)) / count(DISTINCT conversation) FROM legionpy_entries"""
        entries, size = database.execute(query).fetchone()
    print(f"A turn's journal: {entries} entries, {size:,} bytes. Cores: {psutil.cpu_count()}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--turns", type=int, default=100, help="in each of the three runs")
    turns = parser.parse_args().turns
    with (
        tempfile.TemporaryDirectory() as name,
        ObedientModel() as model,
        TemporalServer() as temporal,
        PostgresServer() as postgres,
    ):
        folder = Path(name)
        (folder / "prices.py").write_text(TOOL)
        (folder / "legionpy.toml").write_text(f'{model.setting}\ntools = ["prices"]\n')
        asyncio.run(main(turns, folder, temporal, postgres))
