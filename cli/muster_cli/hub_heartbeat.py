"""Reads the hub's Lease for a command."""

import asyncio

from muster_common import clock
from muster_common.api.heartbeat import Unverified
from muster_common.kube import Client
from muster_common.kube.hub_lease import read_hub_lease

HEARTBEAT_SECONDS = 3
"""How often a command that watches reads the Lease."""
_WAIT_FOR_START_SECONDS = 8
_POLL_SECONDS = 0.4


async def read_hub_heartbeat(client: Client) -> Unverified | None:
    """The statuses that the hub does not vouch for. A hub that has just started is given a moment."""
    give_up_at = clock.after(_WAIT_FOR_START_SECONDS)
    while True:
        found = (await read_hub_lease(client)).unverified
        if not (found and found.starting and clock.now() < give_up_at):
            return found
        await asyncio.sleep(_POLL_SECONDS)
