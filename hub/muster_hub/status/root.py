"""The status of a root Policy."""

from collections.abc import Callable, Iterator, Mapping
from datetime import datetime

from muster_common.api.base import Condition, stamp
from muster_common.api.cluster import NEVER_SEEN
from muster_common.api.policy import (
    ClusterCompliance,
    Compliance,
    ExcludedCluster,
    PlacementEntry,
    Policy,
    PolicyStatus,
    RemainingBinding,
)
from muster_common.api.rollout import Brake, Rollout
from muster_common.objects import Key, Object
from muster_common.wording import count_of, some_of
from muster_hub.propagation.fleet import Fleet
from muster_hub.propagation.outcome import Delivered, Outcome, RemovalHeld, Undelivered
from muster_hub.propagation.replica import Content, Replica, ReplicaKey
from muster_hub.propagation.routes import PlacementKey
from muster_hub.rollout.news import AWAITING_APPROVAL, ROLLED_OUT, hold_message, rollout_condition
from muster_hub.status.summary import UNREACHABLE, overall, summarise, unconfirmed, unknown_because

EXCLUDED = "Excluded"
_DELIVERING = "Delivering"
_STALE = "Stale"
_PREVIOUS_REVISION = "PreviousRevision"
_AWAITING_WAVE = "AwaitingWave"
_NOT_DELIVERED = "NotDelivered"
# Every entry has its reason. With a message each as well, a large fleet would outgrow etcd's limit for an object.
_MOST_MESSAGES = 200

Finding = tuple[Compliance, str, str]
"""State, reason and message."""


def root_status(
    root: Policy,
    fleet: Fleet,
    replica_on: Callable[[str], Replica | None],
    outcomes: Mapping[str, Outcome],
    *,
    now: datetime,
    last_seen: Callable[[str], str] = lambda _: NEVER_SEEN,
    rollout: Rollout | None = None,
    brake: Brake | None = None,
) -> PolicyStatus:
    entries = [] if root.spec.disabled else list(_entries(root, fleet, replica_on, outcomes, last_seen))
    states = {e.clustername: e.compliant or "Unknown" for e in entries if e.reason != EXCLUDED}
    questions = (fleet.open_question(route) for route in fleet.routes(root.key) if not route.restricted)
    verdict, compliant = overall(states, next(filter(None, questions), None), fleet.silent)
    if verdict == "Compliant" and rollout and rollout.phase in ("Halted", "RolledBack"):
        # It failed on a cluster that has left, or the rollback has yet to reach the replicas.
        verdict, compliant = None, unknown_because("RolloutFailed", f"See the {ROLLED_OUT} condition.")
    if root.spec.disabled:
        compliant = unknown_because("Disabled", "The policy is disabled.")
    conditions = [compliant, _propagated(root.key, fleet, entries, outcomes, brake)]
    conditions += [rollout_condition(rollout)] if rollout else []
    return PolicyStatus(
        compliant=verdict,
        observed_generation=root.metadata.generation,
        conditions=stamp(conditions, root.status.conditions, generation=root.metadata.generation, now=now),
        summary=summarise(states, excluded=len(entries) - len(states)),
        placement=list(_placements(root.key, fleet)),
        status=entries,
        rollout=rollout,
        brake=brake,
    )


def blind_status(root: Policy, problem: str, *, now: datetime) -> PolicyStatus:
    """For when the hub cannot see its inputs. A violation stands, but nothing can be vouched for."""
    stands = root.status.compliant == "NonCompliant" and root.status.observed_generation == root.metadata.generation
    message = f"The hub removes nothing until this clears: {problem}"
    conditions = [
        *(c for c in root.status.conditions if c.type == "Compliant" and stands),
        *([] if stands else [unknown_because("InputsUnavailable", message)]),
        Condition(type="Propagated", status="False", reason="InputsUnavailable", message=message),
        *(c for c in root.status.conditions if c.type == ROLLED_OUT),
    ]
    conditions = stamp(conditions, root.status.conditions, generation=root.metadata.generation, now=now)
    doubted = {"compliant": "Unknown", "reason": "InputsUnavailable"}
    return root.status.model_copy(
        update={
            "compliant": "NonCompliant" if stands else None,
            "conditions": conditions,
            "summary": unconfirmed(root.status.summary),
            "status": [e.model_copy(update=doubted) if e.compliant == "Compliant" else e for e in root.status.status],
        }
    )


def unreadable_status(fault: str) -> Object:
    """A merge patch, for a root of which we know nothing else. It has no time, so that repeating it changes nothing."""
    condition = unknown_because("InputsUnavailable", f"The hub cannot read this Policy: {fault}")
    return {"compliant": None, "summary": None, "status": None, "conditions": [condition.dump_compact()]}


def placement_fields(placement: PlacementKey, fleet: Fleet) -> dict[str, str]:
    field = "placement" if placement.kind == "Placement" else "placement_rule"
    return {field: placement.name} if fleet.exists(placement) else {}


def judge(wanted: Content, outcome: Outcome | None, replica: Replica | None) -> Finding:
    """A verdict counts only for the revision that the cluster should have now."""
    if isinstance(outcome, Undelivered):
        return "Unknown", _NOT_DELIVERED, outcome.problem[:300]
    if replica is None or outcome != Delivered(wanted.revision, replica.revision):
        return "Unknown", _DELIVERING, ""
    report = replica.report
    if report is None:
        return "Unknown", "NotReported", ""
    if not report.is_current:
        return "Unknown", _STALE, f"stale: judged revision {report.revision or 'unknown'}"
    return (report.compliant, "", "") if report.compliant else ("Unknown", report.reason or "NotReported", "")


def _after_restart(previous: ClusterCompliance, wanted: Content, replica: Replica | None) -> Finding:
    """The hub has not come to this replica yet. Saying so would be a write for nothing."""
    if previous.compliant != "Compliant" and previous.reason not in (_STALE, UNREACHABLE, _AWAITING_WAVE):
        return previous.compliant or "Unknown", previous.reason, previous.message
    return judge(wanted, Delivered(wanted.revision, replica.revision) if replica else None, replica)


def _on_previous_revision(finding: Finding) -> Finding:
    """A violation of what a cluster is running stands, but its Compliant says nothing of the root as that is now."""
    if finding[0] == "Compliant":
        return "Unknown", _PREVIOUS_REVISION, ""
    return finding if finding[1] else (finding[0], _PREVIOUS_REVISION, "")


def _with_last_seen(
    finding: Finding, previous: ClusterCompliance | None, silent_since: str | None, heard: str
) -> Finding:
    """A silent cluster vouches for nothing, but a violation that it reported stands."""
    state, reason, message = finding
    if reason == _STALE and message:
        if not silent_since and previous and previous.message.startswith(f"{message}, "):
            return state, reason, previous.message  # A renewed Lease is no reason to write.
        seen = silent_since or heard
        return state, reason, message if seen == NEVER_SEEN else f"{message}, last seen at {seen}"
    if silent_since and state != "NonCompliant" and reason not in (_DELIVERING, _NOT_DELIVERED):
        return "Unknown", UNREACHABLE, "never seen" if silent_since == NEVER_SEEN else f"last seen at {silent_since}"
    return finding


def _entries(
    root: Policy,
    fleet: Fleet,
    replica_on: Callable[[str], Replica | None],
    outcomes: Mapping[str, Outcome],
    last_seen: Callable[[str], str],
) -> Iterator[ClusterCompliance]:
    unedited = root.status.observed_generation == root.metadata.generation
    previous = {e.clustername: e for e in root.status.status if unedited and e.reason != EXCLUDED}
    messages = 0
    for cluster in sorted((fleet.candidates(root.key) & fleet.members) - fleet.emptying):
        key = ReplicaKey(root.key, cluster)
        assignment, wanted = fleet.assignment(key), fleet.wanted(key)
        if wanted and cluster not in outcomes and cluster in previous:
            state, reason, message = _after_restart(previous[cluster], wanted, replica_on(cluster))
        elif wanted:
            state, reason, message = judge(wanted, outcomes.get(cluster), replica_on(cluster))
        elif assignment.placed_by:
            state, reason, message = "Unknown", _AWAITING_WAVE, ""
        elif assignment.excluded_by:
            state, reason, message = (
                "Unknown",
                EXCLUDED,
                f"excluded by PolicySet {assignment.excluded_by[0].policy_set}",
            )
        else:
            continue
        if wanted and (reason == _STALE or cluster in fleet.silent):
            state, reason, message = _with_last_seen(
                (state, reason, message), previous.get(cluster), fleet.silent.get(cluster), last_seen(cluster)
            )
        if wanted and fleet.version(key) is not root:
            state, reason, message = _on_previous_revision((state, reason, message))
        messages += bool(message)
        yield ClusterCompliance(
            clustername=cluster,
            clusternamespace=cluster,
            compliant=state,
            reason=reason,
            message=message if messages <= _MOST_MESSAGES else "",
            remaining_bindings=[RemainingBinding(placement_binding=binding) for binding in assignment.in_spite],
            inform_only=assignment.override == "inform",
        )


def _placements(root: Key, fleet: Fleet) -> Iterator[PlacementEntry]:
    routes = fleet.routes(root)
    for route in routes:
        listed = fleet.listed(route.placement)
        if route.restricted and all(r.restricted or listed.isdisjoint(fleet.listed(r.placement)) for r in routes):
            continue
        yield PlacementEntry(
            placement_binding=route.binding,
            policy_set=route.policy_set,
            exclusions=[ExcludedCluster(cluster_name=cluster) for cluster in sorted(route.excluded)],
        ).model_copy(update=placement_fields(route.placement, fleet))


def _propagated(
    root: Key, fleet: Fleet, entries: list[ClusterCompliance], outcomes: Mapping[str, Outcome], brake: Brake | None
) -> Condition:
    def failed(reason: str, message: str) -> Condition:
        return Condition(type="Propagated", status="False", reason=reason, message=message)

    if brake and brake.held:
        return failed(AWAITING_APPROVAL, hold_message(root, brake))
    if held := {cluster: o.problem for cluster, o in outcomes.items() if isinstance(o, RemovalHeld)}:
        return failed("RemovalHeld", f"Not removed from {some_of(held)}: {held[min(held)]}")
    if undelivered := {e.clustername: e.message for e in entries if e.reason == _NOT_DELIVERED}:
        return failed(_NOT_DELIVERED, f"Not delivered to {some_of(undelivered)}: {undelivered[min(undelivered)]}")
    for route in fleet.routes(root):
        if question := fleet.open_question(route):
            return failed("PlacementUndecided", f"Its clusters are not all known: {question}.")
    if any(entry.reason == _DELIVERING for entry in entries):
        return failed(_DELIVERING, "The replicas are being written.")
    staging = fleet.revisions.staging.get(root)
    if staging and staging.current != staging.last_good:
        return failed("RolloutIncomplete", f"This revision is not rolled out yet; see the {ROLLED_OUT} condition.")
    placed = count_of(sum(entry.reason != EXCLUDED for entry in entries), "cluster")
    return Condition(type="Propagated", status="True", reason="Propagated", message=f"Up to date for {placed}.")
