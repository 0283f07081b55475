"""Reads the hub's Lease, which tells the CLI and the agents whether the hub is working."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import NamedTuple

import orjson

from muster_common import clock
from muster_common.api.heartbeat import LEASE_SECONDS, Unverified, last_renewal, replica_lag
from muster_common.api.membership import HUB_LEASE, HUB_NAMESPACE
from muster_common.errors import Forbidden
from muster_common.kube.client import Client
from muster_common.objects import LEASES, Object, key_of

_FIX = f"see `kubectl get pods -n {HUB_NAMESPACE}`"


class HubState(NamedTuple):
    """What the hub's Lease says."""

    unverified: Unverified | None
    """What the hub does not vouch for. While it is down, that is everything."""
    replica_lag: timedelta = timedelta()


async def read_hub_lease(client: Client) -> HubState:
    path, only = f"/apis/{LEASES.api_version}/{LEASES.plural}", {"fieldSelector": f"metadata.name={HUB_LEASE}"}
    try:
        async with client.transport.open("GET", path, params=only) as response:
            leases, date = orjson.loads(await response.read())["items"], response.headers.get("Date")
    except Forbidden:
        cause = "you may not read the hub's Lease, so it may be down; ask for the ClusterRole muster:hub-heartbeat"
        return HubState(Unverified(all=cause))
    # The API server's clock also dates the renewals, so no other clock has to be right.
    return hub_state(leases, parsedate_to_datetime(date) if date else clock.now())


def hub_state(leases: Sequence[Object], now: datetime) -> HubState:
    """The hub's state at `now`, given the Leases of its name in all namespaces."""
    # Anyone may have a Lease of this name in a namespace of their own.
    leases = [lease for lease in leases if key_of(lease).namespace == HUB_NAMESPACE] or leases
    renewals = [(renewed_at, lease) for lease in leases if (renewed_at := last_renewal(lease))]
    if not renewals:
        return HubState(Unverified(all=f"the hub is down: it has no Lease; {_FIX}"))
    renewed_at, lease = max(renewals, key=lambda renewal: renewal[0])
    if now > renewed_at + timedelta(seconds=LEASE_SECONDS) or not lease["spec"].get("holderIdentity"):
        return HubState(Unverified(all=f"the hub is down: it was last seen at {clock.rfc3339(renewed_at)}; {_FIX}"))
    lag = replica_lag(lease)
    return HubState(Unverified.on_lease(lease), lag and lag + max(now - renewed_at, timedelta()))
