"""What every long-running process has: JSON logs, health and metrics, a leader, and a clean stop."""

import asyncio
import logging
import signal
import ssl
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import prometheus_client
import structlog
from aiohttp import web

from muster_common.errors import MusterError
from muster_common.kube import Client, connect
from muster_common.kube.lease import Election
from muster_common.objects import Key


class Readiness:
    """The work sets `check`, which says why the process is not ready, if it is not."""

    def __init__(self) -> None:
        self.check: Callable[[], str | None] = lambda: "starting"


Work = Callable[[Client, Readiness], Coroutine[Any, Any, None]]


@dataclass(frozen=True)
class Process:
    name: str
    """That of its Lease, and its name in managedFields."""
    namespace: str
    kubeconfig: Path | None
    context: str | None
    health_address: str
    log_level: str
    leader_elect: bool

    def run(self, work: Work) -> None:
        """Until SIGTERM or Ctrl-C. With leader election, `work` starts afresh for each term."""
        _log_as_json(self.log_level)
        asyncio.run(self._until_signalled(work))

    async def _until_signalled(self, work: Work) -> None:
        task = asyncio.create_task(self._elect(work) if self.leader_elect else self._work_alone(work))
        for signum in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(signum, task.cancel)
        with suppress(asyncio.CancelledError):
            try:
                await task
            except* MusterError as errors:
                first: BaseException = errors
                while isinstance(first, BaseExceptionGroup):
                    first = first.exceptions[0]
                raise first from None

    async def _work_alone(self, work: Work) -> None:
        readiness = Readiness()
        async with (
            connect(self.kubeconfig, self.context, manager=self.name) as client,
            _endpoints(self.health_address, lambda: readiness.check()),
        ):
            await work(client, readiness)

    async def _elect(self, work: Work) -> None:
        readiness = Readiness()

        async def term() -> None:
            nonlocal readiness
            readiness = Readiness()
            async with connect(self.kubeconfig, self.context, manager=self.name, fence=election.is_leader) as client:
                await work(client, readiness)

        def why_not_ready() -> str | None:
            return election.problem or (readiness.check() if election.is_leader() else None)

        async with connect(self.kubeconfig, self.context, manager=self.name) as elector:
            election = Election(elector, Key(self.namespace, self.name))
            leading = prometheus_client.Gauge("leader_election_master_status", "1 on the leader.", ["name"])
            leading.labels(self.name).set_function(election.is_leader)
            async with _endpoints(self.health_address, why_not_ready):
                await election.lead(term)


def _log_as_json(level: str) -> None:
    stamps: list[Any] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
    ]
    as_json = structlog.processors.JSONRenderer(default=str)
    structlog.configure(
        processors=[*stamps, as_json],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    for_libraries = logging.StreamHandler()
    for_libraries.setFormatter(structlog.stdlib.ProcessorFormatter(processor=as_json, foreign_pre_chain=stamps))
    logging.basicConfig(level=logging.WARNING, handlers=[for_libraries])


@asynccontextmanager
async def _endpoints(address: str, why_not_ready: Callable[[], str | None]) -> AsyncIterator[None]:
    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        problem = why_not_ready()
        return web.Response(status=503 if problem else 200, text=f"{problem or 'ok'}\n")

    async def metrics(_: web.Request) -> web.Response:
        body = await asyncio.to_thread(prometheus_client.generate_latest)  # A large fleet has many series.
        return web.Response(body=body, headers={"Content-Type": prometheus_client.CONTENT_TYPE_LATEST})

    app = web.Application()
    app.add_routes([web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", metrics)])
    async with listening(web.AppRunner(app, access_log=None), address, flag="--health-address"):
        yield


@asynccontextmanager
async def listening(
    runner: web.AppRunner, address: str, *, flag: str, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    """Serves on HOST:PORT, which the user gave with `flag`."""
    await runner.setup()
    try:
        host, _, port = address.rpartition(":")
        try:
            await web.TCPSite(runner, host.strip("[]") or None, int(port), ssl_context=tls).start()
        except (OSError, OverflowError, ValueError) as error:
            raise MusterError(f"cannot listen on {address} ({error}); give {flag} a free HOST:PORT") from None
        yield
    finally:
        await runner.cleanup()
