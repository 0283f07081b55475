import asyncio
import gc
import time
import weakref
from contextlib import asynccontextmanager

import pytest

from muster_common import clock
from muster_common.backoff import backoff
from muster_common.errors import ApiError, MusterError
from muster_common.kube import WorkQueue


class Passes:
    """A reconciler whose every pass waits for the test to end it."""

    def __init__(self, **options):
        self.queue = WorkQueue("test", self._reconcile, **options)
        self._started = asyncio.Queue()

    async def _reconcile(self, key):
        result = asyncio.get_running_loop().create_future()
        self._started.put_nowait((key, result))
        return await result

    async def next(self):
        return await asyncio.wait_for(self._started.get(), 30)

    async def finish(self, count):
        keys = []
        for _ in range(count):
            key, result = await self.next()
            result.set_result(None)
            keys.append(key)
        return keys


@asynccontextmanager
async def running(*keys, workers=1, **options):
    passes = Passes(workers=workers, **options)
    for key in keys:
        passes.queue.add(key)
    task = asyncio.create_task(passes.queue.run())
    yield passes
    task.cancel()


async def test_a_key_waits_once():
    async with running("a", "a", "b", "a", "end") as passes:
        assert await passes.finish(3) == ["a", "b", "end"]


async def test_a_key_added_during_its_pass_runs_again_afterwards_and_never_beside_itself():
    async with running("a", workers=2) as passes:
        _, first = await passes.next()
        passes.queue.add("a")
        passes.queue.add("b")
        assert await passes.finish(1) == ["b"]
        first.set_result(None)
        assert await passes.finish(1) == ["a"]


async def test_no_more_passes_run_than_there_are_workers():
    async with running("a1", "a2", "a3", workers=2, lane_of=lambda key: key[0]) as passes:
        (_, first), _ = await passes.next(), await passes.next()
        assert passes._started.empty()
        first.set_result(None)
        assert await passes.finish(1) == ["a3"]


async def test_a_key_is_unfinished_from_when_it_is_queued_until_a_pass_succeeds():
    async with running("a", "b") as passes:
        queued = {key: since for key, since, _ in passes.queue.unfinished()}
        _, first = await passes.next()
        first.set_exception(KeyError("a secret"))
        _, second = await passes.next()
        assert sorted(passes.queue.unfinished()) == [
            ("a", queued["a"], "KeyError; see the log"),
            ("b", queued["b"], ""),
        ]
        second.set_result(clock.after(60))
        assert await passes.finish(1) == ["a"]
        passes.queue.add("end")
        await passes.next()
        assert [key for key, _, _ in passes.queue.unfinished()] == ["end"]


async def test_a_key_with_a_delay_is_unfinished_from_when_it_is_due_and_one_that_is_requeued_is_finished():
    async with running() as passes:
        queue = passes.queue
        queue.requeue_after("requeued", 3600)
        queue.requeue_after("both", 1800)
        for key in ("delayed", "both"):
            queue.add(key, delay=3600)
        dues = {key: round(due - time.monotonic(), -2) for key, due, _ in queue.unfinished()}
        assert dues == {"delayed": 3600, "both": 3600}
        assert queue.longest_wait() == 0

        for key in ("delayed", "both", "end"):
            queue.add(key)
        await passes.finish(2)
        await passes.next()
        assert [key for key, _, _ in queue.unfinished()] == ["end"]


@pytest.mark.parametrize("error", ["", "refused"])
async def test_a_postponed_key_stays_unfinished_from_when_it_was_queued_and_keeps_its_error(error):
    async with running("a") as passes:
        queue, (_, result) = passes.queue, await passes.next()
        since = queue.pending_since("a")
        if error:
            result.set_exception(MusterError(error))
            _, result = await passes.next()
        queue.postpone("a", seconds=3600)
        result.set_result(None)
        queue.add("other")
        _, result = await passes.next()
        assert ("a", since, error) in queue.unfinished()
        assert (queue.is_pending("a"), queue.has_failed("a")) == (True, bool(error))

        result.set_result(None)
        queue.add("a")
        _, result = await passes.next()
        queue.postpone("a", seconds=0.01)
        result.set_result(None)
        assert await passes.finish(1) == ["a"]
        queue.add("end")
        await passes.next()
        assert not queue.has_failed("a")
        assert [key for key, _, _ in queue.unfinished()] == ["end"]


async def test_lanes_take_turns():
    async with running("a1", "a2", "a3", "b1", lane_of=lambda key: key[0]) as passes:
        assert await passes.finish(4) == ["a1", "b1", "a2", "a3"]


async def test_a_lane_has_keys_waiting_until_its_last_one_starts():
    async with running("a1", "a2", lane_of=lambda key: key[0]) as passes:
        _, first = await passes.next()
        assert (passes.queue.has_waiting("", "a"), passes.queue.has_waiting("", "b")) == (True, False)
        first.set_result(None)
        await passes.next()
        assert not passes.queue.has_waiting("", "a")


async def test_unfinished_keys_can_be_narrowed_to_some_lanes():
    async with running("a1", "a2", "b1", "c1", lane_of=lambda key: key[0]) as passes:
        await passes.next()
        assert [key for key, _, _ in passes.queue.unfinished([("", "b"), ("", "d")])] == ["a1", "b1"]


async def test_failures_and_timers_bring_a_key_back():
    async with running("a") as passes:
        (await passes.next())[1].set_exception(RuntimeError("a bug"))
        (await passes.next())[1].set_result(clock.after(0.01))
        assert await passes.finish(1) == ["a"]


async def test_the_earliest_delay_wins():
    async with running() as passes:
        for delay in (3600, 0.01, 3600):
            passes.queue.add("a", delay=delay)
        assert await passes.finish(1) == ["a"]


@pytest.mark.parametrize(
    ("failures", "retry_after", "least", "most"), [(0, 0, 0.07, 0.1), (3, 0, 0.6, 0.8), (9999, 0, 22, 30), (0, 7, 7, 7)]
)
def test_backoff(failures, retry_after, least, most):
    assert least <= backoff(failures, ApiError(429, {}, retry_after), longest=30) <= most


async def test_a_queue_that_was_cancelled_during_a_pass_can_run_again_and_repeats_that_pass():
    passes = Passes(workers=1)
    passes.queue.add("interrupted")
    passes.queue.add("waiting")
    first_run = asyncio.create_task(passes.queue.run())
    await passes.next()
    first_run.cancel()
    await asyncio.wait([first_run])
    passes.queue.add("added meanwhile")
    second_run = asyncio.create_task(passes.queue.run())
    assert await passes.finish(3) == ["waiting", "interrupted", "added meanwhile"]
    second_run.cancel()


BY_TENANT = {"workers": 8, "tenant_of": lambda key: key[0], "lane_of": lambda key: key[1]}


async def test_slow_passes_leave_workers_for_other_lanes_and_tenants_and_all_run_in_the_end():
    async with running(*(f"Ax{n}" for n in range(9)), **BY_TENANT) as passes:
        slow = [await passes.next() for _ in range(2)]
        passes.queue.add("Ay")
        assert await passes.finish(1) == ["Ay"]
        for lane in "pqrstuvw":
            passes.queue.add(f"A{lane}")
        slow += [await passes.next() for _ in range(2)]
        passes.queue.add("Bx")
        assert await passes.finish(1) == ["Bx"]
        for _, result in slow:
            result.set_result(None)
        assert len(set(await passes.finish(13))) == 13


async def test_a_worker_that_comes_free_stays_with_the_tenant_that_has_fewest():
    async with running(*(tenant + lane for tenant in "AB" for lane in "stuvwxyz"), **BY_TENANT) as passes:
        slow = [await passes.next() for _ in range(8)]
        for lane in "xyz":
            passes.queue.add(f"C{lane}")
        slow[0][1].set_result(None)
        assert await passes.finish(3) == ["Cx", "Cy", "Cz"]


async def test_the_longest_wait_is_that_of_the_oldest_key_that_has_not_failed():
    async with running("fails") as passes:
        _, first = await passes.next()
        passes.queue.add("later")
        queued = {key: since for key, since, _ in passes.queue.unfinished()}

        def counts_from(key):
            before, wait, after = time.monotonic(), passes.queue.longest_wait(), time.monotonic()
            return before - wait <= queued[key] <= after - wait

        assert counts_from("fails")
        first.set_exception(ApiError(429, {}, 300))
        await passes.next()
        assert counts_from("later")
    assert WorkQueue("empty", None, workers=1).longest_wait() == 0


async def test_a_queue_that_has_stopped_is_freed_and_a_delayed_key_is_kept_for_its_next_run():
    passes = Passes(workers=1)
    passes.queue.add("first")
    for due in ("first", "delayed"):
        task = asyncio.create_task(passes.queue.run())
        assert due in await passes.finish(len(passes.queue))
        passes.queue.add("delayed", delay=3600)
        task.cancel()
        await asyncio.wait([task])

    queue = weakref.ref(passes.queue)
    passes = task = None
    await asyncio.sleep(0)  # The event loop drops its last handles.
    gc.collect()
    assert queue() is None
