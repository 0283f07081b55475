"""Lists a namespace's ConfigurationPolicies for the pruner. Policies that prune at about the same time share a list."""

import asyncio
import time
from collections.abc import Mapping
from typing import NamedTuple

from muster_agent.engines.configuration.prune_decisions import Claims
from muster_common.api.base import Unreadable
from muster_common.api.configuration import ConfigurationPolicy
from muster_common.errors import KubeError
from muster_common.kube import Client

RECENT_SECONDS = 1
"""How long a list is kept for those who accept an earlier one."""


class _Listed(NamedTuple):
    started: float
    outcome: Mapping[str, Claims] | KubeError | Unreadable
    """A failure is shared too, or each caller in turn would wait for it."""


class PolicyLister:
    """Lists from the API server, one list at a time. Those who ask meanwhile share the next."""

    def __init__(self, client: Client, namespace: str) -> None:
        self._client = client
        self._namespace = namespace
        self._lock = asyncio.Lock()
        self._latest: _Listed | None = None

    async def claims(self, *, since: float) -> Mapping[str, Claims]:
        """Each policy's claims by its UID, from a list that started at the monotonic time `since` or later."""
        async with self._lock:
            if self._latest is None or self._latest.started < since:
                started = time.monotonic()
                self._latest = _Listed(started, await self._list())
                asyncio.get_running_loop().call_later(RECENT_SECONDS, self._forget, started)
            if isinstance(outcome := self._latest.outcome, Exception):
                raise outcome.with_traceback(None)
            return outcome

    async def _list(self) -> Mapping[str, Claims] | KubeError | Unreadable:
        try:
            listed = await self._client.list(ConfigurationPolicy.resource, self._namespace)
            return {policy.metadata.uid: Claims(policy) for policy in map(ConfigurationPolicy.read, listed)}
        except (KubeError, Unreadable) as error:
            return error

    def _forget(self, started: float) -> None:
        if self._latest and self._latest.started == started:
            self._latest = None
