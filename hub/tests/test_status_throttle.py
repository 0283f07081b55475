"""How long the write of a root's status is deferred."""

from datetime import timedelta

import pytest

from muster_common.api.base import Condition
from muster_common.api.policy import ClusterCompliance, PolicyStatus
from muster_common.api.rollout import Brake, Rollout
from muster_common.objects import Key
from muster_hub.status.summary import summarise
from muster_hub.status.throttle import StatusThrottle
from testing.fleets import NOW, P

ROLLOUT = Rollout(revision="r", phase="Progressing", message="waiting for a")


def status(size=1000, first="a", **fields):
    entries = [ClusterCompliance(clustername=first), *[ClusterCompliance(clustername="b")] * (size - 1)]
    return PolicyStatus(status=entries, **{"rollout": ROLLOUT} | fields)


def wait(throttle, key, old, new, after=0, is_worse=False, is_retry=False):
    due = throttle.defer_until(
        key, old, new, NOW + timedelta(seconds=after), any_cluster_got_worse=is_worse, is_retry=is_retry
    )
    return due and (due - NOW).total_seconds()


CASES = {  # the next status, the seconds since the last write, and how long after that it is due
    "no change, no timer": (status(), 0, None),
    "a detail waits": (status(first="c"), 0, 2),
    "a rollout's message waits": (status(rollout=ROLLOUT.model_copy(update={"message": "waiting for b"})), 0, 2),
    "a verdict is urgent": (status(compliant="NonCompliant"), 0, 0.4),
    "an edit is urgent": (status(observed_generation=2), 0, 0.4),
    "a wave is urgent": (status(rollout=ROLLOUT.model_copy(update={"updated": ["a"]})), 0, 0.4),
    "a hold is urgent": (status(brake=Brake(held=["a"])), 0, 0.4),
    "after a quiet spell nothing waits": (status(first="c"), 2, None),
    "nothing waits after the clock was set back": (status(first="c"), -3600, None),
}


@pytest.mark.parametrize(("new", "after", "due"), CASES.values(), ids=list(CASES))
def test_when_a_write_is_due(new, after, due):
    throttle = StatusThrottle()
    assert wait(throttle, P, PolicyStatus(), status()) is None
    assert wait(throttle, P, status(), new, after) == due


def test_busy_roots_share_the_rate_and_a_small_one_hardly_waits():
    throttle, keys = StatusThrottle(), [Key("team", str(number)) for number in range(20)]
    for key in (*keys, P):
        wait(throttle, key, PolicyStatus(), status())
    assert [wait(throttle, key, status(), status(first="c")) for key in keys] == [*range(2, 31, 2), *[30] * 5]
    assert wait(throttle, P, status(1), status(1, first="c")) == 0.042


def test_small_roots_hardly_delay_a_large_one():
    throttle = StatusThrottle()
    for number in range(50):
        wait(throttle, Key("team", str(number)), status(1), status(1, first="c"))
    wait(throttle, P, PolicyStatus(), status())
    assert wait(throttle, P, status(), status(first="c")) == 2.1


@pytest.mark.parametrize("seconds_a_write", [0.01, 0.2, 1])
@pytest.mark.parametrize(("roots", "size", "reason"), [(20, 350, "Propagated"), (20, 3500, "Delivering")])
def test_details_keep_to_their_rate_however_slow_the_server_is(roots, size, reason, seconds_a_write):
    conditions = [Condition(type="Propagated", status="False", reason=reason)]
    old = status(size, conditions=conditions)
    new = old.model_copy(update={"summary": summarise({"Compliant": ["a"]}, excluded=0)})
    throttle, now, written = StatusThrottle(), 0, 0
    while now < 300:
        now += 2
        for number in range(roots):
            if wait(throttle, Key("team", str(number)), old, new, now) is None:
                now, written = now + seconds_a_write, written + size
    assert 250 < (written - roots * size) / now <= 550


def test_a_root_that_has_settled_no_longer_shares_the_rate():
    throttle = StatusThrottle()
    wait(throttle, Key("team", "settled"), status(), status(first="c"))
    wait(throttle, P, PolicyStatus(), status(), after=30)
    assert wait(throttle, P, status(), status(first="c"), after=30) == 34
    assert wait(throttle, P, status(), status(first="c"), after=31) == 32


def test_the_progress_of_a_delivery_is_not_worth_a_write_until_a_count_changes():
    delivering = {"conditions": [Condition(type="Propagated", status="False", reason="Delivering")]}
    throttle, old = StatusThrottle(), status(**delivering)
    wait(throttle, P, PolicyStatus(), old)
    assert wait(throttle, P, old, status(first="c", **delivering)) == 30
    assert wait(throttle, P, old, status(first="c", **delivering), is_retry=True) == 2
    violated = summarise({"NonCompliant": ["c"]}, excluded=0)
    assert wait(throttle, P, old, status(first="c", summary=violated, **delivering)) == 2


def test_a_failed_write_is_tried_again_before_it_is_overdue():
    throttle, old, new = StatusThrottle(), status(20_000), status(20_000, first="c")
    wait(throttle, P, PolicyStatus(), old)
    assert [wait(throttle, P, old, new, is_retry=is_retry) for is_retry in (False, True)] == [30, 5]


def test_a_cluster_that_gets_worse_is_urgent():
    throttle = StatusThrottle()
    wait(throttle, P, PolicyStatus(), status())
    assert wait(throttle, P, status(), status(first="c"), is_worse=True) == 0.4
