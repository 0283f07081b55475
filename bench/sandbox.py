"""A sandbox for the length of one benchmark, with the CPU and memory that its processes use."""

import asyncio
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import psutil

from bench import usage
from bench.figures import Figure
from muster_cli.sandbox import Sandbox
from muster_common.errors import MusterError
from muster_common.kube import Client, connect

T = TypeVar("T")


@dataclass(frozen=True)
class BenchSandbox:
    """A running sandbox, with an admin's client for each of its clusters."""

    sandbox: Sandbox
    hub: Client
    clusters: list[Client]
    """An admin's clients, from cluster1 on."""

    def cpu(self, process: str) -> float:
        """The seconds that `hub`, `agent/cluster1` or another of the sandbox's processes has used."""
        return usage.cpu_seconds(self._process(process).pid)

    def cpu_since(self, before: Mapping[str, float], *, items: int) -> list[Figure]:
        """The CPU time for each item that each process has used since it had used these seconds."""
        used = {name: self.cpu(name) - seconds for name, seconds in before.items()}
        return [Figure(f"CPU of {name} for each", seconds / items * 1000, "ms") for name, seconds in used.items()]

    def memory(self, process: str) -> float:
        """A process's resident memory, in MB."""
        return usage.memory_megabytes(self._process(process).pid)

    def peak_memory(self, process: str) -> float:
        """A process's highest resident memory so far, in MB, without its workers."""
        return usage.status_megabytes(self._process(process).pid, "VmHWM")

    def private_memory(self, process: str) -> float:
        """A process's resident memory in MB, without its workers or the pages of files, which the kernel may drop."""
        return usage.status_megabytes(self._process(process).pid, "RssAnon")

    async def stop(self, *processes: str) -> None:
        for process in processes:
            await asyncio.to_thread(self.sandbox.terminate, process)

    async def start(self, *processes: str, flags: Mapping[str, str] | None = None) -> None:
        for process in processes:
            await asyncio.to_thread(self.sandbox.start, process, flags=flags)

    def _process(self, name: str) -> psutil.Process:
        pid = self.sandbox.processes.pid(name)
        if pid is None:
            raise MusterError(f"{name} has died. Its log ends:\n{self.sandbox.processes.tail(name, 20)}")
        return psutil.Process(pid)


@asynccontextmanager
async def start_sandbox(clusters: int) -> AsyncIterator[BenchSandbox]:
    async with AsyncExitStack() as stack:
        sandbox = Sandbox(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="muster-bench-"))))
        stack.callback(sandbox.down)
        await asyncio.to_thread(sandbox.up, clusters)
        names = ["hub", *(f"cluster{number}" for number in range(1, clusters + 1))]
        hub, *managed = [
            await stack.enter_async_context(connect(sandbox.kubeconfig(name), manager="bench")) for name in names
        ]
        yield BenchSandbox(sandbox, hub, managed)


async def until(what: str, check: Callable[[], Awaitable[object]], *, every: float = 0.1, timeout: float = 900) -> None:
    """Polls `check` until it is true. `what` names the condition in the error."""
    deadline = time.monotonic() + timeout
    while not await check():
        if time.monotonic() > deadline:
            raise MusterError(f"waited {timeout:.0f} s in vain for {what}")
        await asyncio.sleep(every)


async def for_each(items: Iterable[T], act: Callable[[T], Awaitable[object]], *, at_once: int = 32) -> None:
    """Calls `act` for each item, with `at_once` calls in flight."""
    remaining = iter(items)

    async def work() -> None:
        for item in remaining:
            await act(item)

    await asyncio.gather(*(work() for _ in range(at_once)))
