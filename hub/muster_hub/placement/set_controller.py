"""The controller for ManagedClusterSets and ManagedClusterSetBindings."""

from contextlib import suppress
from typing import Any

from muster_common import clock
from muster_common.api.base import Condition, stamp_conditions
from muster_common.api.cluster import ConditionsStatus, ManagedCluster, ManagedClusterSet, ManagedClusterSetBinding
from muster_common.errors import Conflict
from muster_common.kube import Client, Informer, WorkQueue
from muster_common.kube.status import write_status
from muster_common.objects import Key
from muster_common.selectors import BadSelector
from muster_common.tasks import run_all
from muster_hub.caches import Caches
from muster_hub.placement import status
from muster_hub.placement.cluster_sets import BUILT_IN_SETS, SetMembership

_DEBOUNCE_SECONDS = 0.5


class SetController:
    """Keeps the conditions of sets and their bindings up to date, and creates the built-in sets."""

    def __init__(self, client: Client, caches: Caches) -> None:
        self._client = client
        self._clusters = caches.clusters
        self._sets = caches.cluster_sets
        self._bindings = caches.set_bindings
        self._set_queue = WorkQueue("cluster-set", self._reconcile_set, workers=1)
        self._binding_queue = WorkQueue("cluster-set-binding", self._reconcile_binding, workers=2)
        self._memberships: dict[Key, SetMembership] = {}
        self._bindings_of = self._bindings.index(lambda binding: [binding.spec.cluster_set])
        self._bindings.on_change(lambda key, *_: self._binding_queue.add(key))
        self._sets.on_change(self._set_changed)
        self._clusters.on_change(self._cluster_changed)

    async def run(self) -> None:
        for informer in (self._clusters, self._sets, self._bindings):
            await informer.synced.wait()
        for name in BUILT_IN_SETS:
            self._set_queue.add(Key("", name))
        await run_all(self._set_queue, self._binding_queue)

    def _set_changed(self, key: Key, old: ManagedClusterSet | None, new: ManagedClusterSet | None) -> None:
        self._memberships.pop(key, None)
        if new:
            with suppress(BadSelector):  # Its status will say so.
                self._memberships[key] = SetMembership.of(new)
        # While clusters join, each write of the status would otherwise cause the next at once.
        self._set_queue.add(key, delay=_DEBOUNCE_SECONDS if old and new and old.spec == new.spec else 0)
        if not (old and new):
            for binding in self._bindings_of[key.name]:
                self._binding_queue.add(binding)

    def _cluster_changed(self, _: Key, old: ManagedCluster | None, new: ManagedCluster | None) -> None:
        for key, membership in self._memberships.items():
            was_in, is_in = (bool(c and membership.includes(c.metadata.labels)) for c in (old, new))
            if was_in != is_in:
                self._set_queue.add(key, delay=_DEBOUNCE_SECONDS)

    async def _reconcile_set(self, key: Key) -> None:
        if key in self._sets.unreadable:
            return
        if cluster_set := self._sets.get(key):
            condition = status.empty_condition(cluster_set, self._clusters.items.values())
            await self._write_condition(self._sets, cluster_set, condition)
        elif key.name in BUILT_IN_SETS:
            with suppress(Conflict):
                await self._client.create(ManagedClusterSet.resource, BUILT_IN_SETS[key.name].dump())

    async def _reconcile_binding(self, key: Key) -> None:
        if binding := self._bindings.get(key):
            set_key = Key("", binding.spec.cluster_set)
            exists = set_key.name in BUILT_IN_SETS or set_key in self._sets.items or set_key in self._sets.unreadable
            condition = status.bound_condition(set_key.name, set_exists=exists)
            await self._write_condition(self._bindings, binding, condition)

    async def _write_condition(
        self, informer: Informer[Any], subject: ManagedClusterSet | ManagedClusterSetBinding, condition: Condition
    ) -> None:
        metadata = subject.metadata
        conditions = stamp_conditions(
            [condition], subject.status.conditions, generation=metadata.generation, now=clock.now()
        )
        wanted = ConditionsStatus(conditions=conditions).dump()
        await write_status(informer, subject.key, uid=metadata.uid, stored=subject.status.dump(), wanted=wanted)
