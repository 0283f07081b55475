"""What exclusions do at the time of the report, which the hub's status may not have reached."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from muster_cli.report.model import Effect, Exclusion
from muster_common.api import policy_set as api
from muster_common.api.policy import ClusterCompliance, Policy
from muster_common.clock import rfc3339
from muster_common.objects import Key
from muster_hub.status.root import EXCLUDED

_LAPSED = {
    "compliant": "Unknown",
    "reason": "ExclusionExpired",
    "message": "its exclusion has expired, and the hub has not acted on that yet",
}


def without_expired_exclusions(root: Policy, sets: Sequence[api.PolicySet], now: datetime) -> Policy:
    """A cluster that the hub still excuses, by an exclusion that has ended, is Unknown. A violation stands."""
    removed, informed = _lapsed(root, sets, "Remove", now), _lapsed(root, sets, "Inform", now)

    def is_outdated(entry: ClusterCompliance) -> bool:
        if entry.reason == EXCLUDED:
            return entry.clustername in removed
        return entry.inform_only and entry.compliant == "Compliant" and entry.clustername in informed

    entries = [entry.model_copy(update=_LAPSED) if is_outdated(entry) else entry for entry in root.status.status]
    return root.model_copy(update={"status": root.status.model_copy(update={"status": entries})})


def _lapsed(root: Policy, sets: Sequence[api.PolicySet], mode: api.ExclusionMode, now: datetime) -> set[str]:
    name = root.metadata.name
    specs = {s.metadata.name: s.spec for s in sets if s.metadata.namespace == root.metadata.namespace}
    in_force = {cluster for spec in specs.values() for cluster in spec.excluded_clusters(name, now, mode)}
    lapsed: set[str] = set()
    for set_name, spec in specs.items():
        named = {c for e in spec.exclusions if (e.policy_name, e.mode) == (name, mode) for c in e.cluster_names}
        ended = named - spec.excluded_clusters(name, now, mode)
        # An exclusion closes only its own route, so another set's is no cover for one that the hub still counts.
        counted = {e.cluster_name for p in root.status.placement if p.policy_set == set_name for e in p.exclusions}
        lapsed |= (ended - in_force) | (ended & counted)
    return lapsed


def exclusions_of(sets: Sequence[api.PolicySet], roots: Sequence[Policy], now: datetime) -> Iterator[Exclusion]:
    entries = {root.key: {entry.clustername: entry for entry in root.status.status} for root in roots}
    for policy_set in sorted(sets, key=lambda policy_set: policy_set.key):
        for exclusion in policy_set.spec.exclusions:
            policy = Key(policy_set.metadata.namespace, exclusion.policy_name)
            by_effect: dict[Effect, list[str]] = {}
            for cluster in sorted(set(exclusion.cluster_names)):
                by_effect.setdefault(_effect(exclusion, entries.get(policy, {}).get(cluster), now), []).append(cluster)
            for effect, clusters in sorted(by_effect.items(), key=lambda item: (item[0] == "NotSelected", item[0])):
                yield Exclusion(
                    policy=str(policy),
                    policy_set=policy_set.metadata.name,
                    reason=exclusion.reason,
                    effect=effect,
                    clusters=clusters,
                    mode=exclusion.mode,
                    owner=exclusion.owner,
                    expires=rfc3339(exclusion.expires) if exclusion.expires else "",
                )


def _effect(exclusion: api.Exclusion, entry: ClusterCompliance | None, now: datetime) -> Effect:
    if exclusion.has_expired(now):
        return "Expired"
    if entry is None:
        return "NotSelected"
    if entry.reason == EXCLUDED:
        return "Excluded"
    return "InformOnly" if exclusion.mode == "Inform" and entry.inform_only else "StillPlaced"
