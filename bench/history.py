"""Measures queries on 5 million events of 50 policies on 3,500 clusters, and then the recorder during a fan-out.

It uses SQLite, or the empty PostgreSQL database that MUSTER_DATABASE_URL names.
"""

import asyncio
import os
import statistics
import sys
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import orjson
from sqlalchemy import func, select

from bench import history_data, manifests, simulated
from bench.figures import Figure, Options
from bench.sandbox import BenchSandbox, for_each, start_sandbox, until
from muster_cli.history.answer import Answer
from muster_cli.history.query import read_history
from muster_common import clock
from muster_common.api.history import HistoryQuerySpec
from muster_common.api.policy import Policy
from muster_common.errors import MusterError
from muster_common.kube import Informer
from muster_hub.history.database import Database, database_url, size_in_bytes
from muster_hub.history.model import Event, microseconds
from muster_hub.history.schema import EVENTS

_POLICIES = 50
_FANNED_OUT = [f"new{number}" for number in range(5)]


async def measure(options: Options) -> AsyncIterator[Figure]:
    clusters = [manifests.managed_cluster(number)["metadata"]["name"] for number in range(options.sized(3500))]
    async with start_sandbox(clusters=0) as running:
        await running.stop("recorder")
        events, size = await asyncio.to_thread(_fill, running, clusters)
        await running.start("recorder")
        yield Figure("Events", events)
        yield Figure("The database", size / 1e6, "MB")

        seconds, found = await _timed(running, "history", "p7", "--cluster", clusters[-1], "-o", "json", runs=9)
        _check(len(orjson.loads(found)["events"]) > history_data.EVENTS_EACH, "the history is incomplete")
        yield Figure("`history` of one policy on one cluster", seconds, "s", at_most=1)
        seconds, found = await _timed(running, "report", "--at", "200d", "-o", "json", runs=3)
        _check(sum(orjson.loads(found)["counts"].values()) == _POLICIES * len(clusters), "the report is incomplete")
        yield Figure("`report --at` of the whole fleet, as JSON", seconds, "s", at_most=10)
        yield Figure("As HTML", (await _timed(running, "report", "--at", "200d", runs=3))[0], "s", at_most=10)
        yield Figure("`report --since 30d`", (await _timed(running, "report", "--since", "30d", runs=1))[0], "s")

        async for figure in _fan_out(running, len(clusters)):
            yield figure
        yield Figure("The recorder's peak memory, over all of this", running.peak_memory("recorder"), "MB", at_most=200)


def _fill(running: BenchSandbox, clusters: Sequence[str]) -> tuple[int, int]:
    """Writes the made-up history, and returns its number of events and its bytes."""
    file = Path(running.sandbox.processes.program("recorder").flags["--database-file"])
    now = microseconds(clock.now())
    with closing(Database(database_url(file, os.environ.get("MUSTER_DATABASE_URL")))) as database:
        database.transaction(partial(history_data.add_recordings, now=now))
        for number in range(_POLICIES):
            database.transaction(partial(history_data.add_policy, name=f"p{number}", clusters=clusters, now=now))
        events = database.transaction(lambda c: c.execute(select(func.count()).select_from(EVENTS)).scalar_one())
        return events, database.transaction(size_in_bytes)


async def _timed(running: BenchSandbox, *args: str, runs: int) -> tuple[float, bytes]:
    """The median seconds of a whole command, and its output."""
    command = [sys.executable, "-m", "muster_cli", *args, "-n", manifests.NAMESPACE]
    times = []
    for _ in range(runs):
        started = time.perf_counter()
        process = await asyncio.create_subprocess_exec(
            *command, "--kubeconfig", running.sandbox.kubeconfig(), stdout=asyncio.subprocess.PIPE
        )
        output, _errors = await process.communicate()
        times.append(time.perf_counter() - started)
        _check(process.returncode == 0, f"`muster {args[0]}` failed")
    return statistics.median(times), output


async def _fan_out(running: BenchSandbox, size: int) -> AsyncIterator[Figure]:
    hub, replicas = running.hub, size * len(_FANNED_OUT)
    clusters = await simulated.enrol(running, size)
    async with simulated.agents(hub, clusters):
        await simulated.place(hub, "all", _FANNED_OUT, simulated.SELECTOR, expect=size)
        # A poll would see the roots late, and so hide as much of the recorder's lag.
        written_at = Informer(
            hub, Policy.resource, lambda _: clock.now(), namespace=manifests.NAMESPACE, metadata_only=True
        )
        following = asyncio.create_task(written_at.run())
        began, cpu = clock.now(), running.cpu("recorder")
        await for_each((manifests.policy(name, [manifests.config_map(name)]) for name in _FANNED_OUT), hub.apply)
        await simulated.until_compliant(hub, _FANNED_OUT, on=size)
        settled, cpu = max(written_at.items.values()), running.cpu("recorder") - cpu
        following.cancel()
        last_events: list[Event] = []

        async def all_recorded() -> bool:
            last_events.clear()
            for name in _FANNED_OUT:
                query = HistoryQuerySpec(namespace=manifests.NAMESPACE, policy=name, since=began)
                last_events.extend([check.events[-1] async for check in read_history(hub, query, Answer(began, None))])
            return sum(event.state.state == "Compliant" for event in last_events) == replicas

        await until("the history to show every replica Compliant", all_recorded, every=1)
    lag = (max(event.time for event in last_events) - microseconds(settled)) / 1e6
    yield Figure(
        f"A fan-out of {replicas} replicas, until every root is Compliant", (settled - began).total_seconds(), "s"
    )
    yield Figure("The last event is stored after that", max(lag, 0), "s", at_most=2)
    yield Figure("Recorder CPU for each replica and its report", cpu / replicas * 1000, "ms")


def _check(holds: bool, problem: str) -> None:
    if not holds:
        raise MusterError(problem)
