"""Runs the benchmarks one after another, and prints each figure beside its target."""

import argparse
import asyncio
import importlib
import os
import platform
import signal
import sys
import time

import psutil

from bench.figures import Figure, Options, median_of
from muster_common.errors import MusterError
from muster_common.tls_buffers import share_tls_buffers

NAMES = (
    "fanout",
    "scale",
    "fairness",
    "enrol",
    "drift",
    "report",
    "rest",
    "agent",
    "admission",
    "rules",
    "decide",
    "placements",
    "prune",
    "selection",
    "lists",
    "plan",
    "start",
    "history",
)
_ONLY_BY_NAME = ("growth",)  # It takes an hour.
_MEASURED_BY = {"fairness": "scale"}


async def _measure(module: str, options: Options) -> list[Figure]:
    figures = []
    async for figure in importlib.import_module(f"bench.{module}").measure(options):
        print(f"  {figure}", flush=True)
        figures.append(figure)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default {', '.join(NAMES)}; there is also growth")
    parser.add_argument("--shrink", type=int, default=1, metavar="N", help="divide the work by N, for a quick look")
    parser.add_argument("--runs", type=int, default=1, metavar="N", help="run each N times, and give the medians")
    parser.add_argument("--suites", default="", metavar="DIR", help="the directory of test suites for `rules`")
    given = parser.parse_args()
    if unknown := set(given.names) - {*NAMES, *_ONLY_BY_NAME}:
        parser.error(f"there is no benchmark {min(unknown)}; choose from {', '.join((*NAMES, *_ONLY_BY_NAME))}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the sandbox is still taken down.
    share_tls_buffers()  # The bare clients run in this process, and must read as cheaply as Muster does.
    options = Options(max(given.shrink, 1), given.suites)
    memory = psutil.virtual_memory().total / 2**30
    print(f"{os.cpu_count()} cores, {memory:.0f} GiB, {platform.machine()}, Python {platform.python_version()}")
    missed = 0
    for module in dict.fromkeys(_MEASURED_BY.get(name, name) for name in given.names or NAMES):
        print(f"{module} (load {os.getloadavg()[0]:.1f})", flush=True)
        started = time.monotonic()
        try:
            runs = [asyncio.run(_measure(module, options)) for _ in range(max(given.runs, 1))]
        except MusterError as error:
            sys.exit(f"{module}: {error}")
        medians = [median_of(same) for same in zip(*runs, strict=True)]
        if len(runs) > 1:
            print(f"{module}: the median of {len(runs)} runs, with the lowest and the highest", *medians, sep="\n  ")
        missed += sum(figure.met is False for figure in medians)
        print(f"  took {time.monotonic() - started:.0f} s")
    print(f"Targets missed: {missed}")


if __name__ == "__main__":
    main()
