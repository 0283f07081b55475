"""Updates each AdmissionPolicy's PolicyReports and status as objects change, and probes the webhook for its rules."""

from dataclasses import dataclass
from datetime import datetime

import orjson

from muster_agent.admission import analysis, exemptions
from muster_agent.admission.evaluation import load_rule_set
from muster_agent.admission.exception_cache import ExceptionCache
from muster_agent.admission.filters import Filters
from muster_agent.admission.last_valid import LastValid, StoredRevisions
from muster_agent.admission.lookups import LookupCache
from muster_agent.admission.revisions import ADMISSION_POLICIES, FILTERS, SETTINGS, Revision, last_valid
from muster_agent.admission.rule_set import RuleSet
from muster_agent.admission.targets import undiscovered_groups
from muster_agent.engines import probing
from muster_agent.engines.audit import reports
from muster_agent.engines.audit.probe import is_served
from muster_agent.engines.audit.publisher import ReportPublisher
from muster_agent.engines.audit.result_cache import ResultCache
from muster_agent.engines.audit.scope import Scope, scope_of
from muster_agent.engines.controller import EngineController, Result
from muster_agent.engines.status import Verdict
from muster_common import clock
from muster_common.api.admission import AdmissionPolicy, AdmissionPolicyStatus
from muster_common.api.base import Unreadable
from muster_common.api.excepted import Excepted
from muster_common.api.names import PARENT_POLICY
from muster_common.errors import KubeError
from muster_common.kube import Client, Informer
from muster_common.kube.discovery import DiscoveryCache
from muster_common.kube.informer_pool import InformerPool
from muster_common.objects import Key, Object, Resource, key_of, labels_of
from muster_common.tasks import Runnable
from muster_common.text import some_of

_DEBOUNCE_SECONDS = 0.5  # A burst of changes becomes one write.


@dataclass
class _Audit:
    """What the controller keeps in memory for one revision of a policy."""

    result_cache: ResultCache
    probe_at: datetime
    """When to probe the webhook again. Until then it counts as working, as the last probe passed."""
    has_new_exceptions: bool = False
    """Whether the policy's exceptions have changed, and the webhook has not confirmed them yet."""
    excepted: Excepted | None = None
    published: dict[str, Object] | None = None
    scope: Scope | None = None
    scope_is_current: bool = False
    skipped: exemptions.Skipped = exemptions.Skipped()  # noqa: RUF009 - it is immutable.
    skipped_with: object = None
    """The filters and kinds that `skipped` was worked out for."""


class AuditController(EngineController):
    """Audits existing objects against each AdmissionPolicy, and tests that the webhook serves its rules."""

    name = "audit"
    resource = AdmissionPolicy.resource
    workers = 64  # They take turns at the worker processes, so a slow policy holds up no other.

    def __init__(
        self, client: Client, own_namespace: str, discovery: DiscoveryCache, exceptions: ExceptionCache
    ) -> None:
        super().__init__(client)
        self._own_namespace = own_namespace
        self._exceptions = exceptions
        exceptions.on_change(self._enqueue_all)
        self._filters = LastValid(client, FILTERS, own_namespace)
        self._filters.on_change(self._enqueue_all)
        self._revisions = StoredRevisions(client, ADMISSION_POLICIES, own_namespace)
        self._revisions.on_change_of(lambda name: self.queue.add(Key("", name)))
        self._revisions.on_health(self._enqueue_all)
        self._discovery = discovery
        discovery.on_change(self._kinds_changed)
        self._audited_objects: InformerPool[Resource, bytes] = InformerPool(self._new_informer)
        """One informer for each kind that some policy audits."""
        self._lookups = LookupCache(client, self._lookup_changed)
        self._publisher = ReportPublisher(self.watches)
        self._grace_period = probing.GracePeriod()
        self._audits: dict[Key, _Audit] = {}

    def background_tasks(self) -> list[Runnable]:
        return [self._audited_objects, self._lookups, self._filters, self._revisions]

    def _enqueue_all(self) -> None:
        for key in self.policies.items:
            self.queue.add(key)

    def _new_informer(self, resource: Resource) -> Informer[bytes]:
        informer = Informer(self.client, resource, _as_bytes)
        informer.on_change(lambda key, *_: self._object_changed(resource, key))
        informer.on_health(lambda: self._object_changed(resource, None))
        return informer

    def _kinds_changed(self) -> None:
        for key, audit in self._audits.items():
            audit.scope_is_current = False
            self.queue.add(key)

    def _object_changed(self, resource: Resource, changed: Key | None) -> None:
        """Queues the policies that audit a kind. `changed` is None if the informer's health changed."""
        for key, audit in self._audits.items():
            if resource in audit.result_cache.resources:
                if changed:
                    audit.result_cache.object_changed(resource, changed)
                self.queue.add(key, delay=_DEBOUNCE_SECONDS if changed else 0)

    def _lookup_changed(self, resource: Resource, changed: Key) -> None:
        for key, audit in self._audits.items():
            if audit.result_cache.lookup_changed(resource, changed):
                self.queue.add(key, delay=_DEBOUNCE_SECONDS)

    def on_watched_change(self, key: Key) -> None:
        """One of the policy's PolicyReports has changed, so they are all compared again."""
        if audit := self._audits.get(key):
            audit.published = None
            self.queue.add(key, delay=_DEBOUNCE_SECONDS)

    async def forget(self, key: Key) -> None:
        if audit := self._drop(key):
            await self._publisher.delete_reports(audit.result_cache.uid)

    async def evaluate(self, key: Key, policy: Object) -> Result:
        try:
            rule_set = await load_rule_set(policy)
        except Unreadable as error:
            return await self._evaluate_invalid(key, policy, str(error))
        return await self._evaluate_rules(key, policy, rule_set)

    async def save(self, policy: Object, result: Result) -> datetime | None:
        """Adds to a verdict's status what exceptions have lifted."""
        audit = self._audits.get(key_of(policy))
        if isinstance(result.status, Verdict) and audit and audit.excepted:
            status = self.status_for(policy, result.status)
            result = result._replace(status=AdmissionPolicyStatus(**dict(status), excepted=audit.excepted))
        return await super().save(policy, result)

    async def _evaluate_invalid(self, key: Key, policy: Object, problem: str) -> Result:
        """Reports an invalid policy, and goes on with its last valid rules as the webhook does."""
        if not self._revisions.tried.is_set():
            return self.postpone(key, seconds=probing.GRACE_RETRY_SECONDS)
        edited = Revision.of(ADMISSION_POLICIES, policy)
        revision, rule_set = await last_valid(ADMISSION_POLICIES, edited, self._revisions.of(key.name).values())
        if not (revision and rule_set):
            self._drop(key)
            if self._revisions.problem:
                return Result(reports.invalid_rules(problem, self._revisions.problem))
            return Result(reports.invalid_rules(problem))
        result = await self._evaluate_rules(key, policy, rule_set)
        if not isinstance(result.status, Verdict):
            return result
        return result._replace(status=reports.invalid_edit(problem, rule_set, revision.generation, result.status))

    async def _evaluate_rules(self, key: Key, policy: Object, rule_set: RuleSet) -> Result:
        uid = policy["metadata"]["uid"]
        rule_set = await self._exceptions.apply(rule_set)
        audit = self._audits.get(key)
        if not audit or (audit.result_cache.rule_set, audit.result_cache.uid) != (rule_set, uid):
            self._grace_period.reset(key)
            is_new = audit is not None and audit.result_cache.rule_set.exceptions != rule_set.exceptions
            audit = self._audits[key] = _Audit(ResultCache(rule_set, uid, clock.now()), clock.now(), is_new)
        if not self._discovery.resources:  # Discovery queues the policy once it has finished.
            return self.postpone(key, seconds=probing.PROBE_INTERVAL.total_seconds())
        return await self._audit(key, policy, audit)

    async def _audit(self, key: Key, policy: Object, audit: _Audit) -> Result:
        """Evaluates the objects that have changed, writes the reports, probes the webhook and gives the verdict."""
        result_cache = audit.result_cache
        gaps = self._discovery_failures(audit) + await self._update_scope(audit)
        informers = [self._audited_objects.informers[resource] for resource in result_cache.resources]
        if not (self._filters.is_tried and all(informer.tried.is_set() for informer in informers)):
            return self.postpone(key, seconds=probing.PROBE_INTERVAL.total_seconds())
        # Read before evaluating: a list that completes meanwhile may bring objects that we have not evaluated.
        gaps += [informer.problem for informer in informers if informer.problem]
        gaps += [
            f"{informer.resource.kind} {name} cannot be read" for informer in informers for name in informer.unreadable
        ]
        await result_cache.evaluate_pending(self._audited_objects.informers, self._lookups, clock.now())
        notes = await self._publish(key, audit, prune=not gaps)
        notes += self._unused_exceptions(result_cache.rule_set)
        if problem := self._exceptions.problem:
            # Only an exception that should be gone could hide a violation.
            (gaps if result_cache.rule_set.exceptions else notes).append(f"its exceptions are not known: {problem}")
        if result_cache.rule_set.compiled.background_rules and PARENT_POLICY not in labels_of(policy):
            gaps.append("rules that generate objects or mutate targets run only in a Policy; make this its template")
        if audit.scope and audit.scope.absent:
            message = f"the cluster has no kind {some_of(audit.scope.absent)}"
            if audit.scope.all_absent:
                gaps.append(message)
            else:
                notes.append(message)
        if result_cache.rule_set.is_served:
            await self._update_skipped(audit)
            if self._filters.problem:
                gaps.append(f"the webhook's filters are not known: {self._filters.problem}")
            elif problem := self._filters.invalid.get(SETTINGS):
                kept = "the last valid filters apply" if self._filters.items else "no filter applies"
                notes.append(f"{kept}, as the ConfigMap {SETTINGS} is invalid: {problem}")
        try:
            unserved = not await self._is_served(audit)
        except KubeError as error:
            unserved = False
            gaps.append(f"the webhook could not be tested: {error}")
        if not unserved:
            self._grace_period.reset(key)
        elif self._grace_period.is_active(key, policy, clock.now(), has_changed=audit.has_new_exceptions):
            return self.postpone(key, seconds=probing.GRACE_RETRY_SECONDS)
        audit.excepted = reports.excepted(result_cache.results()) if result_cache.rule_set.exceptions else None
        verdict = reports.verdict(
            result_cache.rule_set,
            result_cache.results(),
            audited=bool(informers),
            gaps=gaps,
            unserved=unserved,
            notes=notes,
            skipped=audit.skipped,
            lifted=audit.excepted,
        )
        if result_cache.is_refreshing:
            return Result(verdict, requeue_at=clock.now())
        return Result(verdict, requeue_at=max(audit.probe_at, clock.now() + probing.RETRY_INTERVAL))

    def _unused_exceptions(self, rule_set: RuleSet) -> list[str]:
        invalid = {
            each.name: cause for each, cause in self._exceptions.invalid.items() if rule_set.policy in each.policies
        }
        return [f"the exception {name} cannot be used: {invalid[name]}" for name in sorted(invalid)[:3]]

    def _discovery_failures(self, audit: _Audit) -> list[str]:
        compiled, failures = audit.result_cache.rule_set.compiled, self._discovery.failures
        groups = undiscovered_groups([*compiled.validates, *compiled.mutates], self._discovery.resources, failures)
        return [f"discovery of the API group {group or 'core'} failed: {failures[group]}" for group in groups]

    async def _update_scope(self, audit: _Audit) -> list[str]:
        """Works out which kinds the policy audits, and starts and stops informers to match. Returns any errors."""
        if audit.scope_is_current:
            return []
        audit.scope_is_current = True
        try:
            audit.scope = await scope_of(audit.result_cache.rule_set, self._discovery.resources, self.client.resolve)
        except KubeError as error:
            audit.scope_is_current = False
            return [f"discovery failed: {error}"]
        self._audited_objects.keep_only(self._audited_resources() | audit.scope.audited)
        audit.result_cache.set_resources(audit.scope.audited, self._audited_objects.informers)
        self._audited_objects.keep_only(self._audited_resources())
        return []

    async def _update_skipped(self, audit: _Audit) -> None:
        """Works out what the webhook skips of the policy's rules."""
        filters, served = self._filters.items.get(SETTINGS, Filters()), self._discovery.resources
        rule_set, audited = audit.result_cache.rule_set, list(audit.result_cache.resources)
        if audit.skipped_with != (filters, served, audited):
            audit.skipped = await analysis.skipped(
                rule_set, filters, self._own_namespace, served=served, audited=audited
            )
            audit.skipped_with = filters, served, audited
            audit.probe_at = clock.now()  # The last probe says nothing about the webhook with these filters.

    async def _publish(self, key: Key, audit: _Audit, *, prune: bool) -> list[str]:
        """Writes the reports if they have changed. Returns any errors, which do not affect the verdict."""
        if audit.published != audit.result_cache.reports:
            wanted = dict(audit.result_cache.reports)
            audit.published = wanted if prune else None
            try:
                await self._publisher.publish(key, audit.result_cache.uid, wanted, prune=prune)
            except KubeError as error:
                audit.published = None
                return [f"its PolicyReports could not be written: {error}"]
        return []

    async def _is_served(self, audit: _Audit) -> bool:
        """Whether the webhook answers a probe for this revision of the rules."""
        if clock.now() < audit.probe_at:
            return True
        if not await is_served(self.client, self._own_namespace, audit.result_cache.rule_set):
            return False
        audit.probe_at, audit.has_new_exceptions = clock.now() + probing.PROBE_INTERVAL, False
        return True

    def _drop(self, key: Key) -> _Audit | None:
        audit = self._audits.pop(key, None)
        self._grace_period.reset(key)
        self._audited_objects.keep_only(self._audited_resources())
        return audit

    def _audited_resources(self) -> set[Resource]:
        return {resource for audit in self._audits.values() for resource in audit.result_cache.resources}


def _as_bytes(obj: Object) -> bytes:
    """An object as JSON without its managedFields, which takes less memory than the parsed object."""
    metadata = {name: value for name, value in obj["metadata"].items() if name != "managedFields"}
    return orjson.dumps(obj | {"metadata": metadata})
