"""Computes the status of a root Policy from its replicas."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from operator import attrgetter

from muster_common.api.base import Condition, stamp_conditions
from muster_common.api.cluster import NEVER_SEEN
from muster_common.api.policy import (
    DELIVERING,
    EXCLUDED,
    INPUTS_UNAVAILABLE,
    NOT_DELIVERED,
    PLACEMENT_UNDECIDED,
    PROPAGATED,
    REMOVAL_HELD,
    ROLLOUT_INCOMPLETE,
    ClusterCompliance,
    Compliance,
    ExcludedCluster,
    PlacementEntry,
    Policy,
    PolicyStatus,
    is_explained_by_replica,
)
from muster_common.api.rollout import STOPPED, Brake
from muster_common.objects import Key, Object
from muster_common.text import count_of, some_of
from muster_hub.fleet.causes import SharedCause
from muster_hub.fleet.cluster_status import cluster_entry
from muster_hub.fleet.fleet import Fleet
from muster_hub.fleet.replica import DeliveryResult, RemovalHeld, Replica
from muster_hub.fleet.routes import PlacementKey
from muster_hub.rollout.events import AWAITING_APPROVAL, ROLLED_OUT, ROLLOUT_FAILED, hold_message, rollout_condition
from muster_hub.rollout.step import RolloutDecision
from muster_hub.status.cause_groups import CauseGroups, authored_bytes, room_for_causes
from muster_hub.status.summary import overall_verdict, summarise, unknown_condition, with_compliant_as_unknown

# Every entry has its reason. With a message each as well, a large fleet would outgrow etcd's limit for an object.
_MAX_MESSAGES = 200


class RootStatusBuilder:
    """Builds the status of one root Policy incrementally.

    After the first `status` for a generation, it recomputes only the entries of the clusters passed to `touch`.
    """

    def __init__(self) -> None:
        self._generation: tuple[str, int] | None = None
        """The UID and generation of the root that the entries describe."""
        self._touched: set[str] = set()
        self._names: list[str] = []
        self._name_bytes = 0
        self._entries: list[ClusterCompliance] = []
        self._by_state: defaultdict[Compliance, list[str]] = defaultdict(list)
        self._by_reason: defaultdict[str, set[str]] = defaultdict(set)
        self._messages: dict[str, str] = {}
        self._held: dict[str, str] = {}
        self._braked: set[str] = set()
        self._worse: dict[str, Compliance | None] = {}
        self._causes = CauseGroups()
        self._authored_bytes = 0

    @property
    def any_cluster_got_worse(self) -> bool:
        """Whether, in the last `status`, a cluster has stopped complying or begun to violate since the stored one."""
        return bool(self._worse)

    def touch(self, cluster: str) -> None:
        """Marks a cluster's entry as out of date."""
        self._touched.add(cluster)

    def status(
        self,
        root: Policy,
        fleet: Fleet,
        replica_on: Callable[[str], Replica | None],
        results: Mapping[str, DeliveryResult],
        *,
        now: datetime,
        last_seen: Callable[[str], str] = lambda _: NEVER_SEEN,
        decision: RolloutDecision = RolloutDecision(),  # noqa: B008 - a NamedTuple is immutable.
    ) -> PolicyStatus:
        """The root's whole status, which includes the `decision` as it is given."""
        generation, stored = root.metadata.generation, None
        rollout, brake = decision.rollout, decision.brake
        braked = set(brake.held if brake else ())
        self._touched |= braked ^ self._braked
        self._braked = braked
        if self._generation != (current := (root.metadata.uid, generation)):
            self._generation, self._authored_bytes = current, authored_bytes(root)
            self._touched.update(self._names, self._held, results, fleet.candidates(root.key), fleet.in_outage)
            stored = {e.clustername: e for e in root.status.status if root.status.observed_generation == generation}
        for cluster in sorted(self._touched):
            in_memory, result = self._pop(cluster), results.get(cluster)
            if isinstance(result, RemovalHeld):
                self._held[cluster] = result.problem
            previous = in_memory if stored is None else stored.get(cluster)
            entry, replica = None, replica_on(cluster)
            if not root.spec.disabled and cluster not in braked:
                self._put(entry := cluster_entry(root, cluster, fleet, replica, result, previous, last_seen))
            self._causes.put(cluster, _cause_of(entry, replica))
        self._touched.clear()
        self._worse = {cluster: state for cluster, state in self._worse.items() if _is_worse(root, cluster, state)}

        undecided = (fleet.undecided_reason(route) for route in fleet.routes(root.key) if not route.restricted)
        verdict, compliant = overall_verdict(self._by_state, next(filter(None, undecided), None), fleet.unreachable)
        if root.spec.disabled:
            compliant = unknown_condition("Disabled", "The policy is disabled.")
        elif verdict != "NonCompliant" and rollout and rollout.phase in STOPPED:
            # No verdict will come until someone acts. Argo CD's built-in check takes an absent one for Progressing.
            verdict, compliant = "Pending", unknown_condition(ROLLOUT_FAILED, f"See the {ROLLED_OUT} condition.")
        conditions = [compliant, self._propagated_condition(root.key, fleet, brake)]
        conditions += [rollout_condition(rollout)] if rollout else []
        room = room_for_causes(self._authored_bytes, len(self._names), self._name_bytes)
        causes, omitted = self._causes.published(room)
        status = PolicyStatus(
            compliant=verdict,
            observed_generation=generation,
            conditions=stamp_conditions(conditions, root.status.conditions, generation=generation, now=now),
            summary=summarise(self._by_state, excluded=len(self._by_reason[EXCLUDED])),
            placement=list(_placements(root.key, fleet)),
            causes=causes,
            clusters_with_omitted_cause=omitted,
            rollout=rollout,
            brake=brake,
            last_selection=decision.last_selection,
        )
        # Set by a copy, so that each entry is not validated again.
        return status.model_copy(update={"status": self._entries_to_write()})

    def _pop(self, cluster: str) -> ClusterCompliance | None:
        self._held.pop(cluster, None)
        self._worse.pop(cluster, None)
        position = bisect_left(self._names, cluster)
        if self._names[position : position + 1] != [cluster]:
            return None
        del self._names[position]
        self._name_bytes -= len(cluster)
        entry = self._entries.pop(position)
        if entry.reason != EXCLUDED:
            in_state = self._by_state[entry.compliant or "Unknown"]
            del in_state[bisect_left(in_state, cluster)]
        self._by_reason[entry.reason].discard(cluster)
        if not self._by_reason[entry.reason]:  # Agents choose some reasons, so empty sets would pile up.
            del self._by_reason[entry.reason]
        self._messages.pop(cluster, None)
        return entry

    def _put(self, entry: ClusterCompliance | None) -> None:
        if entry is None:
            return
        cluster = entry.clustername
        position = bisect_left(self._names, cluster)
        self._names.insert(position, cluster)
        self._name_bytes += len(cluster)
        self._entries.insert(position, entry)
        self._by_reason[entry.reason].add(cluster)
        if entry.reason != EXCLUDED:
            insort(self._by_state[entry.compliant or "Unknown"], cluster)
        if entry.compliant != "Compliant":
            self._worse[cluster] = entry.compliant  # Until `status` has compared it with the stored entry.
        if entry.message:
            self._messages[cluster] = entry.message

    def _entries_to_write(self) -> list[ClusterCompliance]:
        entries = self._entries.copy()
        for cluster in sorted(self._messages)[_MAX_MESSAGES:]:
            position = bisect_left(self._names, cluster)
            entries[position] = entries[position].model_copy(update={"message": ""})
        return entries

    def _propagated_condition(self, root: Key, fleet: Fleet, brake: Brake | None) -> Condition:
        def failed(reason: str, message: str) -> Condition:
            return Condition(type=PROPAGATED, status="False", reason=reason, message=message)

        if brake and brake.held:
            return failed(AWAITING_APPROVAL, hold_message(root, brake))
        if held := self._held:
            return failed(REMOVAL_HELD, f"Not removed from {some_of(held)}: {held[min(held)]}")
        if undelivered := self._by_reason[NOT_DELIVERED]:
            why = self._messages.get(min(undelivered), "")
            return failed(NOT_DELIVERED, f"Not delivered to {some_of(undelivered)}: {why}")
        for route in fleet.routes(root):
            if reason := fleet.undecided_reason(route):
                return failed(PLACEMENT_UNDECIDED, f"Its clusters are not all known: {reason}.")
        if self._by_reason[DELIVERING]:
            return failed(DELIVERING, "The replicas are being written.")
        pins = fleet.revisions.pins.get(root)
        if pins and pins.current != pins.last_good:
            return failed(ROLLOUT_INCOMPLETE, f"This revision is not rolled out yet; see the {ROLLED_OUT} condition.")
        placed = count_of(sum(map(len, self._by_state.values())), "cluster")
        return Condition(type=PROPAGATED, status="True", reason=PROPAGATED, message=f"Up to date for {placed}.")


def _is_worse(root: Policy, cluster: str, state: Compliance | None) -> bool:
    """Whether this state is worse than the cluster's in the root's stored status, which is in name order."""
    stored = root.status.status
    position = bisect_left(stored, cluster, key=attrgetter("clustername"))
    was = stored[position].compliant if position < len(stored) and stored[position].clustername == cluster else None
    return was != state and (was == "Compliant" or state == "NonCompliant")


def _cause_of(entry: ClusterCompliance | None, replica: Replica | None) -> SharedCause | None:
    if entry and replica and replica.report and is_explained_by_replica(entry.compliant, entry.reason, entry.message):
        return replica.report.cause
    return None


def status_without_inputs(root: Policy, problem: str, *, now: datetime) -> PolicyStatus:
    """A root's status while the hub's watches fail. A violation stands, and Compliant becomes Unknown."""
    violation_stands = (
        root.status.compliant == "NonCompliant" and root.status.observed_generation == root.metadata.generation
    )
    message = f"The hub removes nothing until this clears: {problem}"
    conditions = [
        *(c for c in root.status.conditions if c.type == "Compliant" and violation_stands),
        *([] if violation_stands else [unknown_condition(INPUTS_UNAVAILABLE, message)]),
        Condition(type=PROPAGATED, status="False", reason=INPUTS_UNAVAILABLE, message=message),
        *(c for c in root.status.conditions if c.type == ROLLED_OUT),
    ]
    conditions = stamp_conditions(conditions, root.status.conditions, generation=root.metadata.generation, now=now)
    unknown = {"compliant": "Unknown", "reason": INPUTS_UNAVAILABLE}
    return root.status.model_copy(
        update={
            "compliant": "NonCompliant" if violation_stands else None,
            "conditions": conditions,
            "summary": with_compliant_as_unknown(root.status.summary),
            "status": [e.model_copy(update=unknown) if e.compliant == "Compliant" else e for e in root.status.status],
        }
    )


def unreadable_status(fault: str) -> Object:
    """A merge patch for the status of a root that cannot be parsed.

    It holds no timestamp, so that repeating it changes nothing.
    """
    condition = unknown_condition(INPUTS_UNAVAILABLE, f"The hub cannot read this Policy: {fault}")
    cleared = dict.fromkeys(("compliant", "summary", "status", "causes", "clustersWithOmittedCause"))
    return cleared | {"conditions": [condition.dump_compact()]}


def placement_fields(placement: PlacementKey, fleet: Fleet) -> dict[str, str]:
    """The `placement` or `placementRule` field of a status entry. Neither is set if the placement is missing."""
    field = "placement" if placement.kind == "Placement" else "placement_rule"
    return {field: placement.name} if fleet.exists(placement) else {}


def _placements(root: Key, fleet: Fleet) -> Iterator[PlacementEntry]:
    routes = fleet.routes(root)
    for route in routes:
        listed = fleet.listed(route.placement)
        # A restricted binding is shown only if it overrides some cluster that another binding places.
        if route.restricted and all(r.restricted or listed.isdisjoint(fleet.listed(r.placement)) for r in routes):
            continue
        yield PlacementEntry(
            placement_binding=route.binding,
            policy_set=route.policy_set,
            exclusions=[ExcludedCluster(cluster_name=cluster) for cluster in sorted(route.excluded)],
        ).model_copy(update=placement_fields(route.placement, fleet))
