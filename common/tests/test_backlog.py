"""Which verdicts a process vouches for, given its unfinished work, and how its Lease says so."""

import pytest

from muster_common.api.heartbeat import MAX_NAMED, UNVERIFIED_ANNOTATION, Unverified, with_unverified
from muster_common.backlog import EVERYTHING, Backlog, Unfinished

STARTING = "starting"


def reported(work, until, delayed=()):
    """Checks once a second, and returns each change.

    `work` has what each item affects, and its first and last second. `delayed` has the same for the wait of an item.
    """
    backlog, changes, last = Backlog("it"), {}, None
    for now in range(until):
        unfinished = [Unfinished(name, since, f"cause {since}") for name, since, end in work if since <= now < end]
        unfinished += [Unfinished(name, due, "delayed") for name, added, due in delayed if added <= now < due]
        backlog.check(unfinished, now)
        found = backlog.unverified(now) or Unverified()
        said = STARTING if found.starting else found.all or found.named
        if said != last:
            changes[now] = last = said
    return changes


CASES = {
    "an idle process vouches after two checks": ([], {0: STARTING, 1: {}}),
    "it is starting until it has caught up": ([("a", 0, 5)], {0: STARTING, 6: {}}),
    "a short failure is not reported": ([("a", 10, 29)], {0: STARTING, 1: {}}),
    "a long one is, for its own policy": ([("a", 10, 40)], {0: STARTING, 1: {}, 30: {"a": "cause 10"}, 41: {}}),
    "a failing watch affects all": ([(EVERYTHING, 10, 40)], {0: STARTING, 1: {}, 30: "cause 10", 41: {}}),
    "the verdict must also get through the next queue": (
        [("a", 10, 40), ("a", 41, 45)],
        {0: STARTING, 1: {}, 30: {"a": "cause 10"}, 46: {}},
    ),
    "after a watch returns, every policy must be judged again": (
        [(EVERYTHING, 10, 40), ("a", 40, 44)],
        {0: STARTING, 1: {}, 30: "cause 10", 45: {}},
    ),
    "another policy's work does not delay recovery": (
        [("a", 10, 40), ("b", 38, 50)],
        {0: STARTING, 1: {}, 30: {"a": "cause 10"}, 41: {}},
    ),
    "steady change is no backlog": ([("a", second, second + 1) for second in range(90)], {0: STARTING, 27: {}}),
    "a slow start waits for the work in hand": ([("a", 0, 19), ("b", 19, 30)], {0: STARTING, 31: {}}),
    "even between two queues": ([("a", 0, 15), ("a", 15, 23), ("a", 24, 30)], {0: STARTING, 31: {}}),
    "a policy that fails from the start is never vouched for": ([("a", 0, 90)], {0: STARTING, 25: {"a": "cause 0"}}),
    "nor is a watch that never lists": ([(EVERYTHING, 0, 90)], {0: STARTING, 20: "cause 0"}),
}


@pytest.mark.parametrize(("work", "changes"), CASES.values(), ids=list(CASES))
def test_what_is_reported_and_when(work, changes):
    assert reported(work, until=90) == changes


FAILED = {0: STARTING, 1: {}, 30: {"a": "cause 10"}}
DELAYS = {
    "a delay is never overdue": ([], [("a", 10, 80)], {0: STARTING, 1: {}}),
    "recovery waits for a delayed write": ([("a", 10, 40)], [("a", 40, 45)], FAILED | {46: {}}),
    "and for the work that it leads to": ([("a", 10, 40), ("a", 46, 52)], [("a", 40, 45)], FAILED | {53: {}}),
    "even if that is delayed too": ([("a", 10, 40)], [("a", 40, 45), ("a", 45, 47)], FAILED | {48: {}}),
    "but not for later work": ([("a", 10, 40), ("a", 45, 48), ("a", 48, 60)], [("a", 40, 45)], FAILED | {49: {}}),
    "nor for a delay that is too long": ([("a", 10, 40)], [("a", 40, 3600)], FAILED | {43: {}}),
    "nor for another policy's": ([("a", 10, 40)], [("b", 40, 45)], FAILED | {41: {}}),
    "steady change costs one wait": ([], [("a", second, second + 1) for second in range(90)], {0: STARTING, 5: {}}),
    "a slow start still waits for one": ([("a", 0, 19), ("b", 19, 30)], [("a", 19, 25)], {0: STARTING, 31: {}}),
    "one policy that fails holds up no other": ([("a", 0, 90)], [("b", 20, 25)], {0: STARTING, 26: {"a": "cause 0"}}),
}


@pytest.mark.parametrize(("work", "delayed", "changes"), DELAYS.values(), ids=list(DELAYS))
def test_what_is_reported_while_work_is_delayed(work, delayed, changes):
    assert reported(work, until=90, delayed=delayed) == changes


def test_a_process_that_was_paused_must_catch_up_again():
    backlog = Backlog("it")
    for now in (0, 1):
        backlog.check([], now)
    assert backlog.unverified(3) is None
    assert backlog.unverified(300).starting
    backlog.check([], 300)
    assert backlog.unverified(300).starting


PAUSES = {  # The seconds at which a process that is never idle checks, and the first at which it vouches.
    "a long pause begins the wait anew": ([*range(20), *range(60, 100)], 87),
    "a short one does not count towards it": ([0, *range(19, 60)], 46),
    "nor do many prolong it for ever": ([second for second in range(100) if second % 25 < 20], 33),
}


@pytest.mark.parametrize(("checks", "vouches_at"), PAUSES.values(), ids=list(PAUSES))
def test_a_pause_does_not_use_up_the_time_to_catch_up(checks, vouches_at):
    backlog = Backlog("it")

    def vouches(now):
        backlog.check([Unfinished("a", now, "busy")], now)
        return backlog.unverified(now) is None

    assert next(filter(vouches, checks), None) == vouches_at


@pytest.mark.parametrize("unverified", [None, Unverified(all="why"), Unverified(named={"a.b": "é"})])
def test_a_lease_says_what_was_written_and_keeps_other_annotations(unverified):
    lease = {"metadata": {"annotations": {"other": "kept", UNVERIFIED_ANNOTATION: "old"}}}
    written = with_unverified(lease, unverified)
    assert Unverified.on_lease(written) == unverified
    assert written["metadata"]["annotations"]["other"] == "kept"


@pytest.mark.parametrize("text", ["{", "[]", '{"named": 3}', "null"])
def test_an_annotation_that_cannot_be_read_vouches_for_nothing(text):
    assert Unverified.on_lease({"metadata": {"annotations": {UNVERIFIED_ANNOTATION: text}}}).cause_for("any")


def test_too_many_names_stand_for_all_and_show_no_policy_anothers_cause():
    unverified = Unverified.of("", {f"p{number:04}": "private" * 1000 for number in range(2000)})
    assert len(unverified.named) == MAX_NAMED
    assert len(with_unverified({"metadata": {}}, unverified)["metadata"]["annotations"][UNVERIFIED_ANNOTATION]) < 50_000
    assert "overdue" in unverified.cause_for("p1999")


@pytest.mark.parametrize("overdue", [{"big": 2000}, {"big": 99, "next": 90}, {"big": 101, "next": 101}])
def test_one_tenants_backlog_takes_back_no_other_tenants_verdict(overdue):
    named = {f"{tenant}.p{number}": "busy" for tenant, count in overdue.items() for number in range(count)}
    written = with_unverified({"metadata": {}}, Unverified.of("", named | {"small.late": "its own cause"}))
    unverified = Unverified.on_lease(written)
    assert not unverified.cause_for("small.sound")
    assert not unverified.cause_for("bigger.sound")
    assert unverified.cause_for("small.late") == "its own cause"
    assert all(map(unverified.cause_for, named))
    assert len(unverified.named) <= MAX_NAMED
