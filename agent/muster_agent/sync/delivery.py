"""Applies the objects for a Policy's templates, as their adapters plan them, and finds each template's state."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

import structlog

from muster_agent import metrics
from muster_agent.sync import dependencies, engine_status, object_writes, status, templates
from muster_agent.sync.adapters.interface import DeliveryPlan, EngineAdapter, ObjectRef, TemplateError
from muster_agent.sync.adapters.registry import AdapterRegistry, has_adapter
from muster_agent.sync.caches import TEMPLATE_CRDS, Caches
from muster_agent.sync.cleanup import is_owned
from muster_agent.sync.dependencies import DependencyState
from muster_agent.sync.evidence import Evidence, Expiry
from muster_agent.sync.evidence_monitor import EvidenceMonitor
from muster_agent.sync.object_writes import ApplyCache, ManagedObject
from muster_agent.sync.reports import Report, ReportWatermark
from muster_agent.sync.status import TemplateResult, TemplateState
from muster_agent.sync.templates import ObjectId, Template
from muster_agent.sync.watched_cluster import WatchedCluster
from muster_common import clock
from muster_common.api import names, policy_contents
from muster_common.api.configuration import ConfigurationPolicy
from muster_common.api.policy import Dependency, Policy
from muster_common.errors import ApiError, KubeError, UnknownKind
from muster_common.kube import Reader, Watches
from muster_common.objects import Key, Object, Resource, group_of, key_of

log = structlog.get_logger()

ApplyCaches = defaultdict[tuple[str, str], ApplyCache]
"""By the template's name and the object's kind."""

_RETRY_SECONDS = 2


class MappingNotFound(TemplateError):
    """The cluster does not serve the template's kind."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"Mapping not found, {cause}")


class NameInUse(TemplateError):
    """The template's object belongs to another Policy, or to none."""


class Delivery:
    """The delivery of one Policy's templates in one reconcile. It collects what the clean-up and retries need."""

    def __init__(
        self,
        watches: Watches[str],
        reader: Reader,
        caches: Caches,
        engines: AdapterRegistry,
        monitor: EvidenceMonitor,
        policy: Policy,
        apply_caches: ApplyCaches,
    ) -> None:
        self.retries: list[datetime] = []
        """The times at which something that failed is worth another try."""
        self.wanted: set[ObjectId] = set()
        """The objects that the templates stand for."""
        self.undelivered: set[str] = set()
        """The `policy_contents` ids of the templates that were not applied. Nothing that they name is pruned."""
        self.incomplete = False
        """Some template was not delivered because of an error or a wait, so `wanted` may lack objects."""
        self.evidence: dict[Evidence, Expiry | None] = {}
        """What the states rest on, each with its expiry if that has come."""
        self._monitor = monitor
        self._watches = watches
        self._reader = reader
        self._cluster = WatchedCluster(reader)
        self._caches = caches
        self._engines = engines
        self._policy = policy
        self._apply_caches = apply_caches
        self._read_errors: dict[Dependency, str] = {}
        self._applied: set[str] = set()

    async def deliver(self, template: Template, events: Sequence[Report]) -> TemplateResult:
        """Applies one template if its dependencies allow, and returns its state. `events` are its Events' reports."""
        name = self._policy.metadata.name
        reports = [*status.stored_reports(self._policy, template.name), *events]
        objects: list[ManagedObject] = []
        try:
            engine, plan = await self._plan(template)
            objects = [await self._managed_object(template, obj) for obj in plan.objects]
            from_status = engine_status.reports_of_template([obj.live for obj in objects if obj.live], name)
            reports += [report.with_engine_name(plan.engine) for report in (*events, *from_status)]
            current, objects = await self._apply_and_judge(template, engine, plan, objects, reports)
        except TemplateError as error:
            self.incomplete = True
            if isinstance(error, object_writes.WriteRefused):
                self.retries.append(error.until)
            kind = "crd-error" if isinstance(error, MappingNotFound) else "format-error"
            metrics.USER_ERRORS.labels(name, template.name, kind).inc()
            # In a rename, the other Policy is about to give the name up.
            current = status.template_error(str(error), is_transient=isinstance(error, NameInUse))
        except KubeError as error:
            self.incomplete = True
            self._retry_after(error)
            metrics.SYSTEM_ERRORS.labels(name, template.name, "client-error").inc()
            current = status.check_failed(f"the agent could not sync {template.kind} {template.name}: {error}")
        # The version that failed on the hub may want the same names in more namespaces than the last good one.
        if template.name not in self._applied or template.is_last_good:
            self.undelivered |= policy_contents.ids_in(template.definition)
        reporting_object = objects[-1].live if objects else None
        watermark = templates.watermark_of(reporting_object) if reporting_object else ReportWatermark()
        excepted = engine_status.excepted_of(objects[0].live) if objects and objects[0].live else None
        return TemplateResult(template.name, current, reports, watermark, excepted)

    async def _plan(self, template: Template) -> tuple[EngineAdapter, DeliveryPlan]:
        if template.error:
            raise TemplateError(template.error)
        engine = self._engines.of(template.api_version, template.kind)
        plan = await engine.plan(template.document, self._policy.spec.remediation_action, self._cluster)
        return engine, replace(plan, supersedes=list(map(self._located, plan.supersedes)))

    def _located(self, ref: ObjectRef) -> ObjectRef:
        """A reference with the Policy's namespace, which an adapter does not know, if its kind lives there."""
        is_beside = ref.kind == ConfigurationPolicy.resource.kind
        return ref._replace(key=Key(self._policy.key.namespace, ref.key.name)) if is_beside else ref

    async def _managed_object(self, template: Template, obj: Object) -> ManagedObject:
        resource = await self._resource(obj["apiVersion"], obj["kind"])
        wanted = templates.render(obj, self._policy, self._caches.cluster_name, owned=is_owned(resource))
        if not resource.namespaced:
            wanted["metadata"].pop("namespace", None)
        key = key_of(wanted)
        self.wanted.add(ObjectId(resource.group, resource.kind, key))
        try:
            live = await self._reader.get(resource, key)
        except UnknownKind as error:
            self.retries.append(clock.after(_RETRY_SECONDS))  # The plan assumed that the kind is served.
            raise MappingNotFound(str(error)) from None
        if (
            live
            and (parent := self._parent_of(live)) != self._policy.metadata.name
            and not (parent and (templates.is_unwanted(live) or await self._has_dropped(parent, template)))
        ):
            where = f"in policy {parent}" if parent else "outside of a Policy"
            raise NameInUse(
                f"Template name must be unique. Template with kind: {resource.kind} and name: {key.name} "
                f"already exists {where}"
            )
        return ManagedObject(resource, wanted, live, self._apply_caches[template.name, resource.kind])

    async def _has_dropped(self, parent: str, template: Template) -> bool:
        """Whether another Policy no longer has a template of this name.

        It releases nothing while one of its own templates fails, so two that swap templates would wait for ever.
        """
        ref = ObjectRef(Policy.resource.api_version, Policy.resource.kind, Key(self._policy.key.namespace, parent))
        found = await self._cluster.get(ref, templates.template_names)
        return found is not None and template.name not in found["templates"]

    async def _resource(self, api_version: str, kind: str) -> Resource:
        try:
            resource = await self._reader.resolve(api_version, kind)
        except UnknownKind as error:
            raise MappingNotFound(str(error)) from None
        except ApiError as error:
            if error.code != 400:
                raise
            raise MappingNotFound(f"the apiVersion is malformed: {error}") from None
        if not (has_adapter(api_version, kind) or self._caches.template_kinds.get(Key("", str(resource)))):
            raise TemplateError(
                f"policy-template kind is not supported: {kind}; wrap the object in a ConfigurationPolicy, "
                f"or, if a policy engine serves the kind, label its CRD {TEMPLATE_CRDS}"
            )
        return resource

    async def _apply_and_judge(
        self,
        template: Template,
        engine: EngineAdapter,
        plan: DeliveryPlan,
        objects: list[ManagedObject],
        reports: Sequence[Report],
    ) -> tuple[TemplateState, list[ManagedObject]]:
        """Applies, keeps or stops the objects, as the dependencies say. Returns the state and the live objects."""
        summary = dependencies.summarise({d: await self._dependency_state(d) for d in template.dependencies})
        waiting = status.waiting_for_dependencies(summary, ignore_pending=template.ignore_pending)
        read_errors = [self._read_errors[d] for d in template.dependencies if d in self._read_errors]
        if summary.state is DependencyState.UNKNOWN and read_errors:
            waiting = status.check_failed(f"a dependency could not be read: {min(read_errors)}")
        if summary.state is DependencyState.UNMET:
            for managed in objects:
                await self._stop(managed)
            await self._withdraw(plan.supersedes)
            return waiting, objects
        if summary.state is DependencyState.UNKNOWN:
            if any(managed.live is None or managed.is_terminating for managed in objects):
                self.incomplete = True
                return waiting, objects
            if any(templates.is_stopped(managed.live or {}) for managed in objects):
                return waiting, objects
            if not all(templates.same_template(managed.live or {}, managed.wanted) for managed in objects):
                return status.with_held_for(waiting, summary), objects
        if template.hub_error and not template.is_last_good:
            raise TemplateError(template.hub_error)
        objects = [await self._apply(engine, managed, ReportWatermark.of(reports)) for managed in objects]
        live = [managed.live for managed in objects if managed.live and not managed.is_terminating]
        if len(live) < len(objects):
            self.incomplete |= bool(plan.supersedes)
            return status.not_judged(f"the {template.kind} is being deleted, and will be made again"), objects
        if engine.can_supersede(plan, live):
            await self._withdraw(plan.supersedes)
        else:
            self.wanted |= {ObjectId(group_of(ref.api_version), ref.kind, ref.key) for ref in plan.supersedes}
        self._applied.add(template.name)
        if template.hub_error:
            return status.template_error(f"{template.hub_error}; the last good version keeps running"), objects
        current = await engine.judge(plan, live, reports, self._cluster)
        current = status.unless_expired(current, await self._first_expired(current.evidence))
        return status.with_held_for(current.with_engine_name(plan.engine, plan.note), summary), objects

    async def _first_expired(self, evidence: Sequence[Evidence]) -> Expiry | None:
        for each in evidence:
            if each not in self.evidence:
                self.evidence[each] = await self._monitor.expired(each)
            if expiry := self.evidence[each]:
                return expiry
        return None

    async def _apply(self, engine: EngineAdapter, managed: ManagedObject, watermark: ReportWatermark) -> ManagedObject:
        if managed.is_terminating:
            return managed
        must_replace = managed.live is not None and engine.must_replace(managed.live, managed.wanted)
        return managed._replace(live=await object_writes.apply(self._watches, managed, watermark, replace=must_replace))

    async def _stop(self, managed: ManagedObject) -> None:
        """Stops an object from being enforced. If deleting it would prune, it is suspended instead."""
        live = managed.live
        if live is None or not templates.deletion_prunes(live):
            await self._withdraw([ObjectRef.to(managed.wanted)])
        elif not (templates.is_stopped(live) or managed.is_terminating):
            patch = {"metadata": {"uid": live["metadata"]["uid"], "annotations": {names.SUSPENDED: "true"}}}
            self._watches.remember(
                managed.resource, await self._watches.client.patch(managed.resource, key_of(live), patch)
            )
            log.info("template suspended", policy=self._policy.metadata.name, template=key_of(live).name)

    async def _withdraw(self, refs: Sequence[ObjectRef]) -> None:
        """Deletes those of the objects that exist and belong to this Policy. That prunes nothing."""
        name, client = self._policy.metadata.name, self._watches.client
        for ref in refs:
            obj = await self._cluster.get(ref, templates.ownership)
            if obj and self._parent_of(obj) == name and "deletionTimestamp" not in obj["metadata"]:
                resource = await client.resolve(ref.api_version, ref.kind)
                if resource == ConfigurationPolicy.resource:
                    await client.patch(resource, ref.key, {"spec": {"remediationAction": "inform"}})
                await client.delete(resource, ref.key, uid=obj["metadata"]["uid"])
                log.info("template withdrawn", policy=name, kind=ref.kind, template=ref.key.name)

    async def _dependency_state(self, dependency: Dependency) -> DependencyState:
        key = dependencies.locate(dependency, self._policy.metadata.namespace)
        ref = ObjectRef(dependency.api_version, dependency.kind, key)
        engine = self._engines.of(dependency.api_version, dependency.kind)
        try:
            found = await self._cluster.get(ref, engine.dependency_fields)
            evidence = await engine.dependency_evidence(found, self._cluster) if found else ()
        except KubeError as error:
            self._read_errors[dependency] = str(error)
            log.warning("dependency not read", kind=dependency.kind, name=dependency.name, error=error)
            self._retry_after(error)
            return DependencyState.UNKNOWN
        if await self._first_expired(evidence):
            return DependencyState.UNKNOWN
        return engine.dependency_state(dependency, found)

    def _parent_of(self, obj: Object) -> str | None:
        return templates.parent_of(obj, self._policy.metadata.namespace)

    def _retry_after(self, error: KubeError) -> None:
        seconds = object_writes.REFUSED_SECONDS if object_writes.is_refusal(error) else _RETRY_SECONDS
        self.retries.append(clock.after(seconds))
