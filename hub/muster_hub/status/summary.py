"""Reduces the compliance of many clusters to one verdict, condition and summary."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence

from muster_common.api.base import Condition
from muster_common.api.policy import UNREACHABLE, Compliance, Summary, Verdict, worst
from muster_common.text import count_of, join_with_rest

ByState = Mapping[Compliance, Sequence[str]]
"""The clusters that are in each state, in name order."""

_NAMED_CLUSTERS = 5


def overall_verdict(
    states: ByState, undecided_reason: str | None, unreachable: Container[str] = ()
) -> tuple[Verdict | None, Condition]:
    """The worst state of the clusters (None for Unknown), and the Compliant condition that explains it.

    With an `undecided_reason` there may be more clusters than these, so the verdict is never Compliant.
    """
    state, total = worst(state for state in states if states[state]), sum(map(len, states.values()))
    if undecided_reason and (state == "Compliant" or not total):
        return None, unknown_condition("PlacementUndecided", f"Its clusters are not all known: {undecided_reason}.")
    return None if state == "Unknown" else state, _compliant_condition(state, states.get(state, ()), total, unreachable)


def summarise(states: ByState, *, excluded: int) -> Summary:
    """Counts the clusters in each state."""
    counts = Counter({state: len(clusters) for state, clusters in states.items()})
    return Summary(
        clusters=counts.total(),
        compliant=counts["Compliant"],
        non_compliant=counts["NonCompliant"],
        pending=counts["Pending"],
        unknown=counts["Unknown"],
        excluded=excluded,
        ratio=f"{counts['Compliant']}/{counts.total()}",
    )


def with_compliant_as_unknown(summary: Summary | None) -> Summary | None:
    """The summary with its Compliant clusters counted as Unknown."""
    if summary is None:
        return None
    moved = {"compliant": 0, "unknown": summary.unknown + summary.compliant, "ratio": f"0/{summary.clusters}"}
    return summary.model_copy(update=moved)


def _compliant_condition(
    state: Compliance, clusters: Sequence[str], total: int, unreachable: Container[str]
) -> Condition:
    share = f"{len(clusters)} of {count_of(total, 'cluster')}"
    names = join_with_rest(clusters[:_NAMED_CLUSTERS], len(clusters))
    if not total:
        return unknown_condition("NoClusters", "It is placed on no cluster. `muster explain` says why.")
    if state == "Compliant":
        return Condition(type="Compliant", status="True", reason="Compliant", message=f"Compliant on {share}.")
    if state == "NonCompliant":
        message = f"Violated on {share}: {names}."
        return Condition(type="Compliant", status="False", reason="NonCompliant", message=message)
    if state == "Pending":
        return unknown_condition("Pending", f"Awaiting dependencies on {share}: {names}.")
    if all(cluster in unreachable for cluster in clusters):
        return unknown_condition(UNREACHABLE, f"Nothing is heard from {share}: {names}.")
    return unknown_condition("AwaitingReports", f"No current verdict from {share}: {names}.")


def unknown_condition(reason: str, message: str) -> Condition:
    """A Compliant condition whose status is Unknown."""
    return Condition(type="Compliant", status="Unknown", reason=reason, message=message)
