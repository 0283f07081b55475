"""What every long-running process shares: JSON logs, health and metrics endpoints, leader election and shutdown."""

import asyncio
import gc
import logging
import signal
import ssl
import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import prometheus_client
import structlog
from aiohttp import web

from muster_common.api.heartbeat import Unverified, with_replica_lag, with_unverified
from muster_common.errors import MusterError
from muster_common.kube import Client, connect_to
from muster_common.kube.kubeconfig import KubeContext, load_context
from muster_common.kube.lease import Election
from muster_common.kube.queue import failing_queues
from muster_common.malloc import release_large_blocks
from muster_common.objects import Key, Object
from muster_common.tasks import failing_tasks
from muster_common.tls_buffers import share_tls_buffers


class Readiness:
    """What /readyz reports. The process's work sets the attributes."""

    def __init__(self) -> None:
        self.check: Callable[[], str | None] = lambda: "starting"
        """Says why the process is not ready, if it is not."""
        self.warnings: Callable[[], Iterable[str]] = list
        """Lists problems that leave the process ready."""
        self.ready_despite_failing_tasks = False
        self.unverified: Callable[[], Unverified | None] = lambda: Unverified.of(self.check() or "", {}, starting=True)
        """Says what the process's Lease does not vouch for. By default that is everything, until it is ready."""
        self.replica_lag: Callable[[], float] = lambda: 0
        """Says how many seconds the hub is behind with its replicas."""

    def annotate(self, lease: Object) -> Object:
        return with_replica_lag(with_unverified(lease, self.unverified()), self.replica_lag())

    def report(self) -> tuple[bool, list[str]]:
        """Whether the process is ready, and the lines that say so."""
        failing = failing_tasks()
        problem = self.check() or (failing.pop(0) if failing and not self.ready_despite_failing_tasks else None)
        warnings = [f"warning: {warning}" for warning in (*failing, *failing_queues(), *self.warnings())]
        return not problem, [problem or "ok", *warnings]


Work = Callable[[Client, Readiness], Coroutine[Any, Any, None]]


@dataclass(frozen=True)
class Process:
    """The settings of one long-running process, such as the hub or the agent, and the way to run it."""

    name: str
    """The name of its Lease, and of its field manager."""
    namespace: str
    kubeconfig: Path | None
    context: str | None
    health_address: str
    log_level: str
    leader_elect: bool
    always_renews_lease: bool = False
    """Others tell by its Lease that it is running, so it holds one even without leader election."""

    def run(self, work: Work) -> None:
        """Runs `work` until SIGTERM or Ctrl-C. With leader election, it starts again each time that we become the
        leader.
        """
        _log_as_json(self.log_level)
        share_tls_buffers()
        release_large_blocks()
        asyncio.run(self._until_signalled(work))

    async def _until_signalled(self, work: Work) -> None:
        context = load_context(self.kubeconfig, self.context)
        task = asyncio.create_task((self._elect if self.leader_elect else self._work_alone)(context, work))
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

    async def _work_alone(self, context: KubeContext, work: Work) -> None:
        readiness = Readiness()
        async with (
            connect_to(context, manager=self.name) as client,
            _endpoints(self.health_address, readiness.report),
            asyncio.TaskGroup() as tasks,
        ):
            if self.always_renews_lease:
                election = Election(client, Key(self.namespace, self.name), readiness.annotate)
                tasks.create_task(election.renew_without_leading())
            await work(client, readiness)

    async def _elect(self, context: KubeContext, work: Work) -> None:
        readiness = Readiness()

        async def term() -> None:
            nonlocal readiness
            gc.collect()  # So that this term's caches reuse the memory of the last one's.
            try:
                async with connect_to(context, manager=self.name, fence=election.is_leader) as client:
                    await work(client, readiness)
            finally:
                readiness = Readiness()

        def report() -> tuple[bool, list[str]]:
            if election.problem:
                return False, [election.problem]
            return readiness.report() if election.is_leader() else (True, ["ok"])

        async with connect_to(context, manager=self.name) as elector:
            election = Election(elector, Key(self.namespace, self.name), lambda lease: readiness.annotate(lease))
            leading = prometheus_client.Gauge("leader_election_master_status", "1 on the leader.", ["name"])
            leading.labels(self.name).set_function(election.is_leader)
            async with _endpoints(self.health_address, report):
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
async def _endpoints(address: str, report: Callable[[], tuple[bool, list[str]]]) -> AsyncIterator[None]:
    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        is_ready, lines = report()
        return web.Response(status=200 if is_ready else 503, text="".join(f"{line}\n" for line in lines))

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
    """Serves HTTP on HOST:PORT for the length of the block. `flag` is the option that an error tells the user to
    change.
    """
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
