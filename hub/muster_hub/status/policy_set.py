"""Computes the status of a PolicySet from that of its member Policies."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from datetime import datetime

from muster_common.api.base import stamp_conditions
from muster_common.api.policy import Compliance, Policy, worst
from muster_common.api.policy_set import Exclusion, ExclusionStatus, PolicySet, PolicySetStatus, SetPlacement
from muster_common.api.rollout import STOPPED
from muster_common.clock import rfc3339
from muster_common.objects import Key
from muster_common.text import some_of
from muster_hub.fleet.fleet import Fleet
from muster_hub.fleet.routes import Route, placement_of
from muster_hub.rollout.events import ROLLOUT_FAILED, Event
from muster_hub.status.root import placement_fields
from muster_hub.status.summary import overall_verdict, summarise, unknown_condition, with_compliant_as_unknown

_MESSAGE_PREFIXES = {
    "Pending": "Policies awaiting pending dependencies",
    "Disabled": "Disabled policies",
    "Unknown": "No status provided while awaiting policy status",
    "Missing": "Deleted policies",
}


def policy_set_status(
    policy_set: PolicySet, fleet: Fleet, *, unreadable: Container[Key] = (), now: datetime
) -> PolicySetStatus:
    """The status of a PolicySet: the worst state of its members on the clusters of its own bindings.

    Missing and disabled members do not count. A member that is in `unreadable` counts as Unknown.
    """
    spec, bindings = policy_set.spec, fleet.bindings_of_set(policy_set.key)
    selected = fleet.members & set().union(*(fleet.listed(placement_of(b)) for b in bindings if not b.sub_filter))
    selected -= fleet.detaching_with_prune
    by_cluster: defaultdict[str, list[Compliance]] = defaultdict(list)
    by_member: dict[str, str] = {}
    excluded: set[str] = set()
    failed_rollouts: list[str] = []
    for name in spec.members:
        key = Key(policy_set.metadata.namespace, name)
        member = None if key in unreadable else fleet.roots.get(key)
        if key not in unreadable and (member is None or member.spec.disabled):
            by_member[name] = "Disabled" if member else "Missing"
            continue
        removed = spec.excluded_clusters(name, fleet.now)
        excluded |= selected & removed
        kept = _kept_through_outage(member, fleet) if member and bindings else set()
        states = _member_states(member, (selected | kept) - removed, fleet.unreachable)
        if states or not selected:
            by_member[name] = worst(states.values())
        if states and member and _has_failed_rollout(member):
            failed_rollouts.append(name)
        for cluster, state in states.items():
            by_cluster[cluster].append(state)
    by_state: defaultdict[Compliance, list[str]] = defaultdict(list)
    for cluster in sorted(by_cluster):
        by_state[worst(by_cluster[cluster])].append(cluster)
    generation = policy_set.metadata.generation
    undecided = (fleet.undecided_reason(Route(b.metadata.name, placement_of(b))) for b in bindings if not b.sub_filter)
    verdict, compliant = overall_verdict(by_state, next(filter(None, undecided), None), fleet.unreachable)
    if failed_rollouts and verdict != "NonCompliant":
        message = f"The rollout of {some_of(failed_rollouts)} was halted or rolled back."
        verdict, compliant = "Pending", unknown_condition(ROLLOUT_FAILED, message)
    in_force = _exclusion_statuses(e for e in spec.exclusions if not e.has_expired(fleet.now))
    return PolicySetStatus(
        compliant=verdict,
        status_message=_message(by_member, has_exclusions=bool(in_force)) if spec.members else "",
        observed_generation=generation,
        conditions=stamp_conditions([compliant], policy_set.status.conditions, generation=generation, now=now),
        summary=summarise(by_state, excluded=len(excluded - by_cluster.keys())),
        placement=[
            SetPlacement(placement_binding=b.metadata.name, **placement_fields(placement_of(b), fleet))
            for b in bindings
        ],
        exclusions=in_force,
        expired_exclusions=_exclusion_statuses(e for e in spec.exclusions if e.has_expired(fleet.now)),
    )


def policy_set_events(old: PolicySetStatus, new: PolicySetStatus) -> Iterator[Event]:
    """An Event for each exclusion that has expired between two statuses of a set."""
    for exclusion in new.expired_exclusions:
        if exclusion not in old.expired_exclusions and exclusion.expires:
            owner = f" (owner: {exclusion.owner})" if exclusion.owner else ""
            yield Event(
                "ExclusionExpired",
                f"The exclusion of {exclusion.policy_name} on {some_of(exclusion.clusters)}{owner} "
                f"expired at {rfc3339(exclusion.expires)}, and no longer applies.",
            )


def _exclusion_statuses(exclusions: Iterable[Exclusion]) -> list[ExclusionStatus]:
    entries = (
        ExclusionStatus(
            policy_name=e.policy_name,
            clusters=sorted(set(e.cluster_names)),
            mode=e.mode,
            expires=e.expires,
            owner=e.owner,
        )
        for e in exclusions
    )
    return sorted(entries, key=lambda entry: (entry.policy_name, entry.clusters))


def _has_failed_rollout(member: Policy) -> bool:
    rollout, is_current = member.status.rollout, member.status.observed_generation == member.metadata.generation
    return is_current and rollout is not None and rollout.phase in STOPPED


def _kept_through_outage(member: Policy, fleet: Fleet) -> set[str]:
    """The clusters that a member's status lists although no placement does. It lists a Compliant one only by lag."""
    entries = (e for e in member.status.status if e.compliant != "Compliant" or e.clustername in fleet.in_outage)
    unsettled = {entry.clustername for entry in entries} & fleet.members
    return unsettled - fleet.candidates(member.key) if unsettled else unsettled


def _member_states(member: Policy | None, clusters: set[str], unreachable: Container[str]) -> dict[str, Compliance]:
    """A member's compliance on each of the clusters. `member` is None if it cannot be read."""
    reported = {}
    if member and member.status.observed_generation == member.metadata.generation:
        # After an outage a set may be reconciled before its members, whose entries are then out of date.
        inputs_unavailable = any(condition.reason == "InputsUnavailable" for condition in member.status.conditions)
        reported = {
            e.clustername: e.compliant
            for e in member.status.status
            if not (e.compliant == "Compliant" and (inputs_unavailable or e.clustername in unreachable))
        }
    return {cluster: reported.get(cluster) or "Unknown" for cluster in clusters}


def _message(by_member: dict[str, str], *, has_exclusions: bool) -> str:
    parts = [
        f"{prefix}: {', '.join(members)}"
        for state, prefix in _MESSAGE_PREFIXES.items()
        if (members := [name for name in by_member if by_member[name] == state])
    ] or ["All policies are reporting status"]
    if has_exclusions:
        parts.append("One or more policies were excluded. For details, see status.exclusions.")
    return "; ".join(parts)


def set_status_without_inputs(policy_set: PolicySet, problem: str, *, now: datetime) -> PolicySetStatus:
    """A set's status while the hub's watches fail. A violation stands, and Compliant becomes Unknown."""
    status = policy_set.status.model_copy(update={"summary": with_compliant_as_unknown(policy_set.status.summary)})
    if status.compliant == "NonCompliant":
        return status
    condition = unknown_condition("InputsUnavailable", problem)
    conditions = stamp_conditions([condition], status.conditions, generation=policy_set.metadata.generation, now=now)
    return status.model_copy(update={"compliant": None, "conditions": conditions})
