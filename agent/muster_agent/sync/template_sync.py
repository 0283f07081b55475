"""Delivers each local Policy's templates to the engines, and writes its status from their reports."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime

import structlog

from muster_agent import metrics
from muster_agent.sync import local_copy, removal, status
from muster_agent.sync.adapters.registry import AdapterRegistry, has_adapter
from muster_agent.sync.caches import Caches
from muster_agent.sync.cleanup import FINALIZER, may_have_unwanted, owned_kinds, unowned_kinds, unwanted
from muster_agent.sync.delivery import ApplyCaches, Delivery
from muster_agent.sync.evidence_monitor import EvidenceMonitor
from muster_agent.sync.object_writes import ApplyCache
from muster_agent.sync.orders import RemovalOrders
from muster_agent.sync.prune_delay import PruneDelay
from muster_agent.sync.reports import EventReport, Report
from muster_agent.sync.status import TemplateResult
from muster_agent.sync.status_backoff import DifferenceBackoff, only_differences_changed
from muster_agent.sync.template_removal import TemplateRemover
from muster_agent.sync.templates import ObjectId, Template, templates_of
from muster_common import clock
from muster_common.api.policy import Policy
from muster_common.backlog import Unfinished
from muster_common.errors import KubeError
from muster_common.kube import Client, Watches, WorkQueue
from muster_common.kube.status import write_status
from muster_common.objects import Key, Resource, group_of, key_of
from muster_common.tasks import run_all

_TRANSIENT_SECONDS = 5  # How long an engine has to answer before its silence is worth a status write.
_EVERY_POLICY = ""  # Owns the watches that all policies share, and whose changes wake none of them.

log = structlog.get_logger()


@dataclass
class _PolicyProgress:
    """What is remembered about one Policy between reconciles."""

    uid: str
    generation: int = 0
    apply_caches: ApplyCaches = field(default_factory=lambda: defaultdict(ApplyCache))
    cleaned_up_for: object = None
    """The wanted objects and the template kinds at the last clean-up. It runs again when they change."""
    interrupted: bool = False
    """A write may have landed without an answer, so the next clean-up lists objects and trusts no watch."""
    write_by: float | None = None
    """The monotonic time at which a transient status is written at the latest."""
    backoff: DifferenceBackoff = field(default_factory=DifferenceBackoff)


class TemplateSync:
    """The controller of the Policies on this cluster. It works without the hub."""

    def __init__(
        self, local: Client, caches: Caches, engines: AdapterRegistry, orders: RemovalOrders, delay: PruneDelay
    ) -> None:
        self._orders = orders
        self._delay = delay
        self._remover = TemplateRemover(local, caches, delay)
        self._engines = engines
        self._client = local
        self._caches = caches
        self._queue: WorkQueue[str] = WorkQueue("template-sync", self._reconcile, workers=8)
        self._watches: Watches[str] = Watches(local, self._wake)
        self._monitor = EvidenceMonitor(local, self._queue.add)
        self._progress: dict[str, _PolicyProgress] = {}
        self._deleted: dict[str, str] = {}
        """The UID of each Policy that we have deleted, until the cache shows that."""
        self._events_about = caches.events.index(lambda event: [event.policy_uid] if event else [])
        caches.events.on_change(self._event_changed)
        caches.policies.on_change(lambda key, *_: self._queue.add(key.name))
        orders.on_change(self._order_changed)
        caches.template_kinds.on_change(lambda *_: self._enqueue_all())

    async def run(self) -> None:
        await self._caches.local_synced()
        await run_all(self._queue, self._watches, self._monitor, self._remover)

    def unfinished(self) -> Iterator[Unfinished]:
        for name, since, error in self._queue.unfinished():
            yield Unfinished(name, since, f"the agent has not reconciled the policy: {error or 'it is busy'}")

    def _wake(self, name: str) -> None:
        if name != _EVERY_POLICY:
            self._queue.add(name)

    def _order_changed(self, name: str) -> None:
        if self._orders.removes(name):
            self._queue.add(name)

    def _event_changed(self, _: Key, __: EventReport | None, event: EventReport | None) -> None:
        if event:
            self._queue.add(event.policy)

    def _enqueue_all(self) -> None:
        for key in self._caches.policies.items:
            self._queue.add(key.name)

    async def _reconcile(self, name: str) -> datetime | None:
        policy = self._caches.policy(name)
        # Its order is gone too, so its templates would be taken back and then kept for ever.
        if policy and policy.metadata.uid == self._deleted.get(name) and not policy.metadata.deletion_timestamp:
            return None
        self._deleted.pop(name, None)
        if policy is None or policy.metadata.deletion_timestamp or self._orders.removes(name):
            self._watches.forget(name)
            self._monitor.follow(name, {})
            self._progress.pop(name, None)
            self._delay.set_undelivered(name, frozenset())
            metrics.forget_policy(name)
            await self._finalize(name, policy)
            return None
        if policy.key in self._caches.policies.unreadable:
            return None

        templates = templates_of(policy)
        progress = self._progress_of(policy, templates)
        if self._has_unowned(templates):
            await self._set_finalizer(policy, present=True)
        with self._watches.reader(name) as reader:
            delivery = Delivery(
                self._watches, reader, self._caches, self._engines, self._monitor, policy, progress.apply_caches
            )
            events = self._events(policy)
            results = [await delivery.deliver(template, events[template.name]) for template in templates]
        self._monitor.follow(name, delivery.evidence)
        self._delay.set_undelivered(name, delivery.undelivered)
        differences_due = await self._report(policy, results, progress)
        # A template that failed or is waiting may be the successor of an object that looks unwanted.
        if delivery.incomplete:
            progress.cleaned_up_for, progress.interrupted = None, True
        else:
            await self._clean_up(policy, templates, delivery.wanted, progress)
        return min(filter(None, [differences_due, *delivery.retries]), default=None)

    async def _finalize(self, name: str, policy: Policy | None) -> None:
        """Deals with a Policy that is gone or going. One from the hub keeps its objects, unless that was meant."""
        orders = self._orders.of(name) if self._orders.removes(name) else []
        has_finalizer = policy is not None and FINALIZER in policy.metadata.finalizers
        is_meant = bool(orders) or self._caches.uninstalling
        if is_meant or (policy and has_finalizer and not local_copy.is_from_hub(policy)):
            kinds = owned_kinds(self._caches) if is_meant else []
            if has_finalizer or policy is None:
                kinds += await unowned_kinds(self._client, self._caches)
            templates = templates_of(policy) if policy else []
            kept = removal.keep_objects_of(policy, orders)
            await self._remove_unwanted(Key(self._caches.namespace, name), kinds, templates, frozenset(), kept)
        if policy:
            await self._set_finalizer(policy, present=False)
        # The replica may have come back meanwhile.
        if policy and orders and self._orders.removes(name):
            await self._client.delete(Policy.resource, policy.key, uid=policy.metadata.uid)
            self._deleted[name] = policy.metadata.uid
            log.info("policy removed", policy=name, reason=orders[-1].spec.reason)
        await self._orders.delete(orders)

    def _progress_of(self, policy: Policy, templates: Sequence[Template]) -> _PolicyProgress:
        metadata = policy.metadata
        progress = self._progress.get(metadata.name)
        if progress is None or progress.uid != metadata.uid:
            progress = self._progress[metadata.name] = _PolicyProgress(metadata.uid)
        if progress.generation != metadata.generation:
            progress.generation, progress.write_by = metadata.generation, None
            names = {template.name for template in templates}
            kept = {(name, kind): cache for (name, kind), cache in progress.apply_caches.items() if name in names}
            progress.apply_caches = defaultdict(ApplyCache, kept)
        return progress

    def _events(self, policy: Policy) -> defaultdict[str, list[Report]]:
        by_template = defaultdict(list)
        for key in self._events_about[policy.metadata.uid]:
            if event := self._caches.events.get(key):
                by_template[event.template].append(event.report)
        return by_template

    async def _report(
        self, policy: Policy, results: Sequence[TemplateResult], progress: _PolicyProgress
    ) -> datetime | None:
        """Writes the Policy's status, or puts that off. If only its differences wait, it returns when they are due."""
        now = clock.now()
        new = status.policy_status(policy, results, now)
        stored, wanted = policy.status.dump_compact(), new.dump_compact()
        if not any(result.current.is_transient for result in results):
            progress.write_by = None
        elif progress.write_by is None:
            progress.write_by = time.monotonic() + _TRANSIENT_SECONDS
        if wanted == stored:
            return None
        if (
            progress.write_by
            and (left := progress.write_by - time.monotonic()) > 0
            and status.can_wait(policy, results)
        ):
            self._queue.postpone(policy.metadata.name, seconds=left)
            return None
        if only_differences_changed(policy.status, new) and (due := progress.backoff.defer_until(now)):
            return due
        await write_status(self._caches.policies, policy.key, uid=policy.metadata.uid, stored=stored, wanted=wanted)
        return None

    async def _clean_up(
        self, policy: Policy, templates: Sequence[Template], keep: set[ObjectId], progress: _PolicyProgress
    ) -> None:
        inputs = (keep, set(self._caches.template_kinds.items.values()))
        if progress.cleaned_up_for != inputs:
            kinds = owned_kinds(self._caches)
            if not progress.interrupted:
                with self._watches.reader(_EVERY_POLICY) as reader:
                    kinds = [kind for kind in kinds if await may_have_unwanted(reader, policy.key, kind, keep)]
            if FINALIZER in policy.metadata.finalizers or self._has_unowned(templates):
                kinds += await unowned_kinds(self._client, self._caches)
            await self._remove_unwanted(policy.key, kinds, templates, keep)
            progress.cleaned_up_for, progress.interrupted = inputs, False
        if not self._has_unowned(templates):
            await self._set_finalizer(policy, present=False)

    async def _remove_unwanted(
        self,
        policy: Key,
        kinds: Sequence[Resource],
        templates: Sequence[Template],
        keep: Set[ObjectId],
        keep_objects_of: Set[str] = frozenset(),
    ) -> None:
        """Removes the Policy's objects of these kinds that are not in `keep`. A kind that fails stops no other."""
        in_use = {(group_of(t.api_version), t.kind) for t in templates if not t.error}
        failure = None
        for kind in kinds:
            try:
                for obj in await unwanted(self._client, policy, kind, keep, in_use=(kind.group, kind.kind) in in_use):
                    await self._remover.remove(kind, obj, keep_objects=key_of(obj).name in keep_objects_of)
            except KubeError as error:
                failure = error
        if failure:
            raise failure

    def _has_unowned(self, templates: Sequence[Template]) -> bool:
        """Whether any template stands for an object that the Policy cannot own, and so needs the finalizer."""
        cluster_scoped = {(r.group, r.kind) for r in self._caches.template_kinds.items.values() if not r.namespaced}
        return any(
            has_adapter(t.api_version, t.kind) or (group_of(t.api_version), t.kind) in cluster_scoped
            for t in templates
            if not t.error
        )

    async def _set_finalizer(self, policy: Policy, *, present: bool) -> None:
        metadata = policy.metadata
        if (FINALIZER in metadata.finalizers) != present:
            finalizers = [other for other in metadata.finalizers if other != FINALIZER] + [FINALIZER] * present
            patch = {"metadata": {"resourceVersion": metadata.resource_version, "finalizers": finalizers}}
            written = await self._client.patch(Policy.resource, policy.key, patch)
            if not metadata.deletion_timestamp:
                self._caches.policies.remember(written)
