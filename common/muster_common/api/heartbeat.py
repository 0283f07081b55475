"""The annotations with which a Lease says which verdicts its holder cannot vouch for, and how far the hub is behind.

A renewal without them vouches for everything. An agent writes them for the hub to read, and the hub for the CLI and
the agents.
"""

import re
from collections import Counter
from datetime import datetime, timedelta
from typing import Self

import orjson

from muster_common import clock
from muster_common.api.base import Model, Unreadable
from muster_common.digest import digest
from muster_common.objects import Key, Object, Resource, annotations_of
from muster_common.text import truncate

UNVERIFIED_ANNOTATION = "muster.dev/unverified"
REPLICA_LAG_ANNOTATION = "muster.dev/replica-lag"
LEASE_SECONDS = 15
MAX_NAMED = 100
MAX_CAUSE_BYTES = 300


class Unverified(Model):
    """The verdicts that may be out of date, with the causes."""

    all: str = ""
    """The cause that affects every verdict, if there is one."""
    named: dict[str, str] = {}
    """The causes that affect only some. An agent names replicas, and the hub uses `opaque_name`.

    Either begins with a tenant and a dot, and `TENANT.*` stands for all of that tenant's.
    """
    starting: bool = False
    """The cause in `all` is that the process has just started."""

    @classmethod
    def on_lease(cls, lease: Object) -> Self | None:
        """Reads a Lease's annotation, if it has one. A cluster may have written anything there."""
        if not (text := annotations_of(lease).get(UNVERIFIED_ANNOTATION)):
            return None
        try:
            found = cls.read(orjson.loads(text))
        except (orjson.JSONDecodeError, Unreadable):
            return cls(all=f"the annotation {UNVERIFIED_ANNOTATION} on its Lease cannot be read")
        return cls.of(found.all, found.named, starting=found.starting)

    @classmethod
    def of(cls, for_all: str, named: dict[str, str], *, starting: bool = False) -> Self | None:
        """Builds one of bounded size, in which too many names stand for their tenant. None if there is no cause."""
        named = _folded(named)
        if len(named) > MAX_NAMED:
            for_all = for_all or f"more than {MAX_NAMED} verdicts are overdue; see the log"
        kept = {name: truncate(named[name], MAX_CAUSE_BYTES) for name in sorted(named)[:MAX_NAMED]}
        return cls(all=truncate(for_all, MAX_CAUSE_BYTES), named=kept, starting=starting) if for_all or kept else None

    def cause_for(self, name: str) -> str:
        return next(filter(None, map(self.named.get, covering_names(name))), self.all)


def covering_names(name: str) -> tuple[str, str]:
    """The keys of `Unverified.named` that affect a name: itself, and that of its whole tenant."""
    return name, _whole_tenant(name)


def _whole_tenant(name: str) -> str:
    return f"{name.partition('.')[0]}.*"


def _folded(named: dict[str, str]) -> dict[str, str]:
    """The causes, with a single one for each of the tenants that have most, until they fit."""
    counts = Counter(map(_whole_tenant, named))
    excess, folded = len(named) - MAX_NAMED, {}
    for tenant, count in sorted(counts.items(), key=lambda item: (-item[1], item[0])):
        if excess <= 0 or count == 1:
            break
        folded[tenant] = "too many verdicts of the same namespace are overdue to name each; see the log"
        excess -= count - 1
    return {name: cause for name, cause in named.items() if _whole_tenant(name) not in folded} | folded


def with_unverified(lease: Object, unverified: Unverified | None) -> Object:
    """A copy of the Lease whose annotation says this."""
    text = orjson.dumps(unverified.dump_compact()).decode() if unverified else ""
    return _with_annotation(lease, UNVERIFIED_ANNOTATION, text)


def with_replica_lag(lease: Object, seconds: float) -> Object:
    """A copy of the hub's Lease which says how far the hub is behind with its replicas."""
    return _with_annotation(lease, REPLICA_LAG_ANNOTATION, str(int(seconds)) if seconds >= 1 else "")


def replica_lag(lease: Object) -> timedelta:
    text = annotations_of(lease).get(REPLICA_LAG_ANNOTATION, "")
    return timedelta(seconds=int(text) if re.fullmatch("[0-9]{1,9}", text) else 0)


def _with_annotation(lease: Object, name: str, text: str) -> Object:
    annotations = {key: value for key, value in annotations_of(lease).items() if key != name}
    if text:
        annotations[name] = text
    return lease | {"metadata": lease["metadata"] | {"annotations": annotations}}


def last_renewal(lease: Object) -> datetime | None:
    """When a Lease was last renewed. The API server's time is preferred, as the holder's clock may be wrong."""
    writes = lease.get("metadata", {}).get("managedFields", ())
    times = [write.get("time") for write in writes if "f:renewTime" in write.get("fieldsV1", {}).get("f:spec", {})]
    times.append(lease.get("spec", {}).get("renewTime"))
    return next((datetime.fromisoformat(time.upper()) for time in times if time and clock.is_timestamp(time)), None)


def opaque_name(resource: Resource, key: Key) -> str:
    """What the hub's Lease calls a root Policy, a set or a cluster. Every user may read it, so it shows no names."""
    return f"{digest(key.namespace)}.{digest([resource.kind, *key])}"
