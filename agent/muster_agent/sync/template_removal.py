"""Deletes the delivered objects that no Policy wants, after a wait in which another Policy can take them over."""

from datetime import datetime, timedelta
from typing import NamedTuple

import structlog

from muster_agent.sync import templates
from muster_agent.sync.caches import Caches
from muster_agent.sync.cleanup import delivered, owned_kinds, unowned_kinds
from muster_agent.sync.prune_delay import PruneDelay, Timers
from muster_common import clock
from muster_common.api import names, policy_contents
from muster_common.api.base import Metadata
from muster_common.api.configuration import ConfigurationPolicy
from muster_common.kube import Client, WorkQueue
from muster_common.objects import Key, Object, Resource, key_of
from muster_common.tasks import run_all

log = structlog.get_logger()

# Long enough for one `kubectl apply`. It is short because an admission rule refuses requests until it is deleted.
_SHORT_WAIT = timedelta(seconds=5)


class _Unwanted(NamedTuple):
    resource: Resource
    key: Key


class TemplateRemover:
    """The controller of the objects that are annotated as unwanted. The annotation outlasts a restart."""

    def __init__(self, client: Client, caches: Caches, delay: PruneDelay) -> None:
        self._client = client
        self._caches = caches
        self._delay = delay
        self._timers: dict[_Unwanted, Timers] = {}
        self._queue: WorkQueue[_Unwanted] = WorkQueue("template-removal", self._reconcile, workers=4)
        self._search: WorkQueue[None] = WorkQueue("unwanted-templates", self._find_unwanted, workers=1)

    async def run(self) -> None:
        await self._caches.local_synced()
        self._search.add(None)
        await run_all(self._queue, self._search)

    async def remove(self, resource: Resource, obj: Object, *, keep_objects: bool) -> None:
        """Annotates an object as unwanted, and takes it from its owner, so that it outlives that.

        With `keep_objects`, a ConfigurationPolicy is set to inform, so that it hands over but does not prune.
        """
        key, uid = key_of(obj), obj["metadata"]["uid"]
        if self._caches.uninstalling:  # No Policy will come, and the agent will not be there to finish.
            await self._client.delete(resource, key, uid=uid)
            return
        if not templates.is_unwanted(obj):
            # The version keeps us from marking an object that another Policy has just taken over.
            metadata = {"resourceVersion": obj["metadata"]["resourceVersion"], "ownerReferences": None}
            patch: Object = {"metadata": metadata | {"annotations": {names.UNWANTED: "true"}}}
            if keep_objects and resource.kind == ConfigurationPolicy.resource.kind:
                patch["spec"] = {"remediationAction": "inform"}
            await self._client.patch(resource, key, patch)
            self._timers.pop(_Unwanted(resource, key), None)
        self._queue.add(_Unwanted(resource, key))

    async def _find_unwanted(self, _: None) -> None:
        for resource in [*owned_kinds(self._caches), *await unowned_kinds(self._client, self._caches)]:
            for obj in await delivered(self._client, resource, self._caches.namespace, names.PARENT_POLICY):
                if templates.is_unwanted(obj) and templates.parent_of(obj, self._caches.namespace):
                    self._queue.add(_Unwanted(resource, key_of(obj)))

    async def _reconcile(self, item: _Unwanted) -> datetime | None:
        obj = await self._client.get(*item)
        # The ConfigurationPolicy engine deletes a policy that prunes, once it has done so.
        if obj and templates.is_unwanted(obj) and names.PRUNE_FINALIZER not in obj["metadata"].get("finalizers", ()):
            if recheck_at := await self._wait(obj, self._timers.setdefault(item, {})):
                return recheck_at
            await self._client.delete(*item, version=obj["metadata"]["resourceVersion"])
            log.info("template removed", kind=item.resource.kind, template=item.key.name)
        self._timers.pop(item, None)
        return None

    async def _wait(self, obj: Object, timers: Timers) -> datetime | None:
        """When to look at the object again, if it may not be deleted yet."""
        now, uid = clock.now(), obj["metadata"]["uid"]
        if not templates.deletion_prunes(obj):
            until = timers.setdefault(uid, now) + min(_SHORT_WAIT, self._delay.length)
            return until if now < until else None
        ids = policy_contents.ids_of(obj["kind"], "", key_of(obj).name)
        incoming = await self._delay.read_incoming(timers, ask_hub=True)
        wait = self._delay.wait(timers, Metadata.read(obj["metadata"]), ids, incoming)
        # It looks again during the delay too, to notice a reason for the delay to begin again.
        return wait and min(filter(None, (wait.until, now + _SHORT_WAIT)))
