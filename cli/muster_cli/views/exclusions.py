"""A policy's exclusions, judged by the present time and not by what the hub last wrote."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from muster_common.api.base import Model, Timestamp
from muster_common.api.policy_set import ExclusionMode, PolicySet
from muster_common.clock import rfc3339
from muster_common.wording import some_of


class ExclusionState(Model):
    policy_set: str
    clusters: list[str]
    mode: ExclusionMode
    reason: str
    owner: str
    expires: Timestamp | None = None
    expired: bool

    def terms(self) -> str:
        end = f"{'expired at' if self.expired else 'until'} {rfc3339(self.expires)}" if self.expires else "no expiry"
        return f"mode {self.mode}, {f'owner {self.owner}' if self.owner else 'no owner'}, {end}"

    def line(self) -> str:
        what = "Expired exclusion" if self.expired else "Exclusion"
        reason = f" ({self.reason})" if self.reason else ""
        return f"{what} of {some_of(self.clusters, 3)} in PolicySet {self.policy_set}{reason}: {self.terms()}"


def exclusions_of(
    policy: str, sets: Iterable[PolicySet], now: datetime, only: Sequence[str] = ()
) -> list[ExclusionState]:
    """`sets` are those that the policy is bound through, and `only` narrows it to some clusters."""
    return [
        ExclusionState(
            policy_set=found.metadata.name,
            clusters=clusters,
            mode=exclusion.mode,
            reason=exclusion.reason,
            owner=exclusion.owner,
            expires=exclusion.expires,
            expired=exclusion.has_expired(now),
        )
        for found in sets
        for exclusion in found.spec.exclusions
        if exclusion.policy_name == policy
        and (clusters := sorted({name for name in exclusion.cluster_names if not only or name in only}))
    ]


def lapsed(exclusions: Sequence[ExclusionState], mode: ExclusionMode) -> set[str]:
    """The clusters whose exclusions of this mode have all expired."""

    def clusters(*, expired: bool) -> set[str]:
        return {cluster for e in exclusions if (e.mode, e.expired) == (mode, expired) for cluster in e.clusters}

    return clusters(expired=True) - clusters(expired=False)
