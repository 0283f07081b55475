"""Runs `muster` under the kernel's caps on memory and CPU time. Each run is a fork, so the imports are paid once."""

import multiprocessing
import os
import resource
import sys
from pathlib import Path

MEMORY = 2**30
CPU_SECONDS = 20

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    ["pytest", __name__, *(f"muster_cli.commands.{name}" for name in ("dryrun", "generate", "lint", "plan", "test"))]
)


def capped_muster(directory, *args):
    """The exit code, which is negative after a signal, and all that it printed."""
    process = _FORKS.Process(target=_run, args=(directory, args))
    process.start()
    try:
        process.join()
    finally:
        process.kill()
    return process.exitcode, Path(directory, ".output").read_text()


def _run(directory, args):
    from muster_cli.main import main

    os.chdir(directory)
    with Path(".output").open("w") as output, Path(os.devnull).open() as nothing:
        for file, descriptor in ((nothing, 0), (output, 1), (output, 2)):
            os.dup2(file.fileno(), descriptor)
    for kind, most in ((resource.RLIMIT_AS, MEMORY), (resource.RLIMIT_CPU, CPU_SECONDS), (resource.RLIMIT_CORE, 0)):
        resource.setrlimit(kind, (most, most))
    sys.argv = ["muster", *args]
    main()
