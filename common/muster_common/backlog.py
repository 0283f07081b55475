"""Decides from a process's unfinished work which verdicts it can vouch for.

Whatever breaks between an object and its verdict, such as a right, a connection or an engine, ends in one of two ways:
a watch fails, or a queued key is not reconciled. So only those two are looked at.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from muster_common.api.heartbeat import Unverified

OVERDUE_SECONDS = 20
"""Long enough that a restarted API server or a burst of work is not reported, and well within a minute."""
EVERYTHING = ""
_CHECK_SECONDS = 2
_RECOVERY_CHECK_SECONDS = 0.4
_PAUSE_SECONDS = 2 * _CHECK_SECONDS
# Work passes from one queue to the next through a watch, and for that moment it is in neither.
_IDLE_CHECKS = 2
_FOLLOW_UP_SECONDS = 2  # For what the awaited work leads to in the next queues.


class Unfinished(NamedTuple):
    """A watch that is failing, or a key that has yet to be reconciled."""

    affects: str
    """The name of what its verdict is about, or EVERYTHING."""
    since: float
    """In the seconds of `time.monotonic`. For work that is delayed, this is when it is due, which lies ahead."""
    cause: str


@dataclass
class _Overdue:
    cause: str
    ends_by: float
    """Under steady change the process may never be idle, but then nothing is overdue either."""
    idle_checks: int = 0
    awaited_until: float | None = None
    """Set for the last wait. Later work is not waited for, as under steady change there always is some."""

    def check_caught_up(self, times: Sequence[float], now: float) -> bool:
        """Takes in the `since` of each unfinished work that affects it, and says whether the process has caught up."""
        if self.awaited_until is not None:
            # Work that is overdue is reported under its own name.
            return self._stays_idle(any(now - OVERDUE_SECONDS < since <= self.awaited_until for since in times))
        if not self._stays_idle(any(since <= now for since in times)) and now <= self.ends_by:
            return False
        if not times:
            return self.idle_checks >= _IDLE_CHECKS
        last_due = min(max(now, *times), now + OVERDUE_SECONDS)
        self.idle_checks, self.awaited_until = 0, last_due + _FOLLOW_UP_SECONDS
        return False

    def _stays_idle(self, is_busy: bool) -> bool:
        self.idle_checks = 0 if is_busy else self.idle_checks + 1
        return self.idle_checks >= _IDLE_CHECKS


class Backlog:
    """Tracks which of a process's verdicts are overdue. It does no I/O.

    A verdict is unverified once work that affects it has been unfinished for OVERDUE_SECONDS, and stays so until the
    process has caught up with it. At the start, and after a pause, all are.
    """

    def __init__(self, process: str) -> None:
        self._starting = f"{process} has just started or was paused, and has not caught up yet"
        self._overdue: dict[str, _Overdue] = {}
        self._checked_at = float("-inf")

    def unverified(self, now: float) -> Unverified | None:
        """The verdicts that the process cannot vouch for. A scrape of metrics calls it on another thread."""
        causes = {name: overdue.cause for name, overdue in self._overdue.copy().items()}
        for_all = causes.pop(EVERYTHING, self._starting if self._was_paused(now) else "")
        return Unverified.of(for_all, causes, starting=for_all == self._starting)

    def check(self, unfinished: Iterable[Unfinished], now: float) -> None:
        """Takes in the work that is unfinished now."""
        ends_by = now + OVERDUE_SECONDS + _CHECK_SECONDS
        if self._was_paused(now):
            before, pause = self._overdue.get(EVERYTHING), now - self._checked_at
            # Short pauses only stop the clock, or a process that stalls now and then would never catch up.
            resumed_ends_by = before.ends_by + pause if before and pause < OVERDUE_SECONDS else ends_by
            self._overdue[EVERYTHING] = _Overdue(before.cause if before else self._starting, resumed_ends_by)
        self._checked_at = now
        by_name: defaultdict[str, list[Unfinished]] = defaultdict(list)
        for work in unfinished:
            by_name[work.affects].append(work)
        for name, overdue in list(self._overdue.items()):
            affecting = chain.from_iterable(by_name.values()) if name == EVERYTHING else by_name.get(name, ())
            if overdue.check_caught_up([work.since for work in affecting], now):
                del self._overdue[name]
        for name, found in by_name.items():
            oldest = min(found, key=lambda work: (work.since, work.cause))
            if now >= oldest.since + OVERDUE_SECONDS:
                # The first cause stays, or errors that alternate would each cost a write.
                earlier = self._overdue.get(name)
                cause = earlier.cause if earlier and earlier.cause != self._starting else oldest.cause
                self._overdue[name] = _Overdue(cause, ends_by)

    def _was_paused(self, now: float) -> bool:
        return now > self._checked_at + _PAUSE_SECONDS


class BacklogMonitor:
    """Keeps a Backlog up to date with the work that `unfinished` lists."""

    def __init__(self, process: str, unfinished: Callable[[], Iterable[Unfinished]]) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self._unfinished = unfinished
        self._backlog = Backlog(process)

    def unverified(self) -> Unverified | None:
        return self._backlog.unverified(time.monotonic())

    async def run(self) -> None:
        while True:
            before = self.unverified()
            self._backlog.check(self._unfinished(), time.monotonic())
            if (after := self.unverified()) != before:
                self.on_change()
            await asyncio.sleep(_RECOVERY_CHECK_SECONDS if after else _CHECK_SECONDS)
